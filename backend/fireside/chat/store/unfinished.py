"""Hides what takes many transactions to add or delete, so that it comes or goes with a single one."""

from fireside.chat.store import conversations
from fireside.chat.store.transaction import Transaction

CONVERSATIONS = "SELECT conversation FROM unfinished UNION SELECT conversation FROM staged"


def hide(db: Transaction, id: str) -> None:
    """Every list, search, export and check of access goes through `members`."""
    conversations.change(db, id, leaf=None, scene=None)
    db.execute("DELETE FROM members WHERE conversation = ?", (id,))
    db.execute("INSERT OR IGNORE INTO unfinished VALUES (?)", (id,))


def is_hidden(db: Transaction, id: str) -> bool:
    return bool(db.one("SELECT 1 FROM unfinished WHERE conversation = ?", id))


def stage(db: Transaction, conversation: str, ids: list[str]) -> None:
    """Hide messages that have just been inserted."""
    sql = "INSERT INTO staged SELECT key, conversation FROM messages WHERE conversation = ? AND id = ?"
    db.executemany(sql, ((conversation, id) for id in ids))


def publish(db: Transaction, person: str, id: str) -> None:
    db.execute("DELETE FROM staged WHERE conversation = ?", (id,))
    if db.execute("DELETE FROM unfinished WHERE conversation = ?", (id,)).rowcount:
        conversations.set_access(db, id, person, "own")


def discard_all(db: Transaction) -> None:
    """At once, in a copy that nobody waits for. Foreign keys must be on."""
    if db.execute("DELETE FROM messages WHERE key IN (SELECT message FROM staged)").rowcount:
        db.execute("INSERT OR IGNORE INTO pending_erasure VALUES (1)")
    db.execute("DELETE FROM conversations WHERE id IN unfinished")
