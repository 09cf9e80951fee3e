"""Deleted messages, which can be brought back until the trash is emptied."""

from fireside.chat.store import conversations, memory
from fireside.chat.store.transaction import Transaction

# The person's own wherever they are, and everyone's in the person's conversations.
_DELETED = f"""
    deleted AND (call != 'null' OR content != '' OR reasoning != '' OR direction != '' OR attachments != '[]')
    AND (author = ?1 OR (SELECT owner FROM conversations c WHERE c.id = conversation) = ?1)
    AND {conversations.NOT_STAGED} AND conversation NOT IN unfinished
"""
_ERASE = """
    UPDATE messages SET content = '', reasoning = '', attachments = '[]', variables = '{}', search_text = NULL,
    direction = '', call = 'null', sources = '[]', probabilities = 0, seq = ? WHERE key = ?
"""


def count_messages(db: Transaction, person: str) -> int:
    return int(db.one(f"SELECT count(*) FROM messages INDEXED BY deleted_messages WHERE {_DELETED}", person))


def erase_messages(db: Transaction, person: str) -> None:
    """Their rows stay, emptied, as the links of what follows them."""
    sql = f"SELECT key, conversation FROM messages INDEXED BY deleted_messages WHERE {_DELETED}"
    deleted = db.execute(sql, (person,)).fetchall()
    for conversation in {conversation for _, conversation in deleted}:
        memory.erase_traces(db, conversation, {key for key, _ in deleted})
    for key, conversation in deleted:
        db.execute(_ERASE, (conversations.touch(db, conversation), key))
        db.execute("DELETE FROM tokens WHERE message = ?", (key,))
        db.execute("INSERT OR IGNORE INTO forgotten VALUES (?)", (conversation,))
        db.execute("INSERT OR IGNORE INTO pending_erasure VALUES (1)")
