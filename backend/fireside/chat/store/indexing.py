"""Keeps the search index in step with the messages.

The index is written out after every statement that has touched it, and merging many small parts takes longer the more
there are. So triggers only note what has changed, and each transaction indexes all of that at its end.
"""

from fireside.chat.store.transaction import Transaction

# In the order of the keys, since going back to a lower one also writes the index out.
_CATCHING_UP = (
    """
    INSERT INTO message_words (message_words, rowid, text)
    SELECT 'delete', key, indexed FROM unindexed WHERE indexed IS NOT NULL ORDER BY key
    """,
    """
    INSERT INTO message_words (rowid, text)
    SELECT key, coalesce(search_text, content) FROM unindexed CROSS JOIN messages USING (key)
    WHERE status != 'writing' ORDER BY key
    """,
    "DELETE FROM unindexed",
)


def catch_up(db: Transaction) -> None:
    if db.one("SELECT EXISTS (SELECT 1 FROM unindexed)"):
        for statement in _CATCHING_UP:
            db.execute(statement)
