"""Keeps the search indexes in step with the text.

An index is written out after every statement that has touched it, and merging many small parts takes longer the more
there are. So triggers only note what has changed, and each transaction indexes its messages at its end. A notepad is
saved whole twice a second while it is written in, so it is indexed only before a search.

While an erasure is due, deleted messages stay in the index until that rebuilds it, and searches pass over their keys.
Taking them out would stall every writer: FTS5 limits a merge by the pages that it writes, and where deletions cancel
insertions it writes none.
"""

from fireside.chat.store.transaction import Transaction

# For a new message. A deleted one's key is not given again while the index has its words.
NEXT_KEY = """
    1 + max(coalesce((SELECT max(key) FROM messages), 0), coalesce((SELECT max(id) FROM message_words_docsize), 0))
"""
# In the order of the keys, since going back to a lower one also writes the index out.
_MESSAGES = (
    """
    INSERT INTO message_words (message_words, rowid, text)
    SELECT 'delete', key, indexed FROM unindexed
    WHERE indexed IS NOT NULL AND (key IN (SELECT key FROM messages) OR 1 NOT IN pending_erasure) ORDER BY key
    """,
    """
    INSERT INTO message_words (rowid, text)
    SELECT key, coalesce(search_text, content) FROM unindexed CROSS JOIN messages USING (key)
    WHERE status != 'writing' ORDER BY key
    """,
    "DELETE FROM unindexed",
)
# A deleted notepad's key may still be in the queue when a chat is given it.
_NOTEPADS = (
    """
    INSERT OR REPLACE INTO notepad_words (rowid, text)
    SELECT key, index_text(coalesce(json_extract(draft, '$.content'), ''))
    FROM unindexed_notepads JOIN conversations c USING (key) JOIN members ON conversation = c.id
    WHERE kind = 'notepad' AND json_valid(draft)
    """,
    "DELETE FROM unindexed_notepads",
)
# Not FTS5's `optimize`: in older SQLite (3.37 and 3.40 were tried) the thousandth one leaves the index unreadable.
# Nor its `secure-delete`, which needs 3.42 and writes a format that earlier versions cannot read.
_REBUILD = (
    "INSERT INTO message_words (message_words) VALUES ('delete-all')",
    "DELETE FROM unindexed",
    """
    INSERT INTO message_words (rowid, text)
    SELECT key, coalesce(search_text, content) FROM messages WHERE status != 'writing' ORDER BY key
    """,
    "INSERT INTO title_words (title_words) VALUES ('rebuild')",
    *_NOTEPADS,
    "INSERT INTO notepad_words (notepad_words) VALUES ('rebuild')",
    "INSERT INTO passage_words (passage_words) VALUES ('delete-all')",
    "INSERT INTO passage_words (rowid, text) SELECT key, index_text(text) FROM passages ORDER BY key",
)


def index_messages(db: Transaction) -> None:
    if db.one("SELECT EXISTS (SELECT 1 FROM unindexed)"):
        db.run(_MESSAGES)


def has_unindexed_notepads(db: Transaction) -> bool:
    return bool(db.one("SELECT EXISTS (SELECT 1 FROM unindexed_notepads)"))


def index_notepads(db: Transaction) -> None:
    db.run(_NOTEPADS)


def rebuild(db: Transaction) -> None:
    """Leaves out the words of what has been deleted."""
    db.run(_REBUILD)
