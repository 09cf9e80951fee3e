"""The names of cards and lorebooks that imported conversations are waiting for."""

from collections.abc import Collection

from fireside.chat.store import conversations
from fireside.chat.store.transaction import AMONG, Transaction, to_json


def add(db: Transaction, conversation: str, kind: str, name: str | None) -> None:
    if name:
        db.execute("INSERT OR IGNORE INTO pending_links VALUES (?, ?, ?)", (conversation, kind, name))


def take_resolved(db: Transaction, person: str) -> list[tuple[str, str, str, str]]:
    """Each one's conversation, kind and name, with the id of the oldest item of that name. They are then forgotten."""
    sql = """
        SELECT p.conversation, p.kind, p.name, l.id, min(l.rowid) FROM pending_links p
        JOIN conversations c ON c.id = p.conversation
        JOIN library l ON (l.owner, l.kind, l.name) = (c.owner, p.kind, p.name)
        WHERE c.owner = ? GROUP BY p.rowid
    """
    found = [tuple(row)[:4] for row in db.execute(sql, (person,))]
    db.executemany("DELETE FROM pending_links WHERE (conversation, kind, name) = (?, ?, ?)", (row[:3] for row in found))
    return found


def waiting(db: Transaction, ids: Collection[str]) -> list[tuple[str, str]]:
    """The kinds and names that these conversations still lack."""
    sql = f"SELECT DISTINCT kind, name FROM pending_links WHERE conversation {AMONG}"
    return [tuple(row) for row in db.execute(sql, (to_json(list(ids)),))]


def set_speaker(db: Transaction, conversation: str, name: str, speaker: str) -> None:
    sql = "UPDATE messages SET speaker = ?, seq = ? WHERE (conversation, role, name) = (?, ?, ?) AND speaker IS NULL"
    db.execute(sql, (speaker, conversations.touch(db, conversation), conversation, "assistant", name))


def speakers(db: Transaction, conversation: str) -> list[str]:
    """In the order in which they first spoke."""
    sql = "SELECT speaker FROM messages WHERE conversation = ? AND speaker NOT NULL GROUP BY speaker ORDER BY min(key)"
    return db.column(sql, conversation)
