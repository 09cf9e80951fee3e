"""Jobs on many conversations. They are committed in parts, so that other people's changes get a turn."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from fireside.chat.store import conversations
from fireside.chat.store.database import Database

MESSAGES_PER_COMMIT = 2000

T = TypeVar("T")


def in_parts(pending: list[T], count_messages: Callable[[T], int]) -> Iterator[list[T]]:
    """Whole conversations, in order. `pending` is emptied, so that the memory of each part is freed after it."""
    pending.reverse()
    while pending:
        part, room = [], MESSAGES_PER_COMMIT
        while pending and room > 0:
            part.append(pending.pop())
            room -= count_messages(part[-1]) + 1
        yield part


def delete_owned(database: Database, owner: str, *, only_trashed: bool) -> list[str]:
    """Returns those that went. One that enters or leaves the trash meanwhile stays."""
    chosen = "FROM conversations c WHERE owner = ? AND trashed >= ?"
    with database.read() as db:
        # The last first, since SQLite fills the freed pages from the file's end.
        sql = f"SELECT id, (SELECT count(*) FROM messages WHERE conversation = c.id) {chosen} ORDER BY key DESC"
        sizes: dict[str, int] = dict(db.execute(sql, (owner, only_trashed)).fetchall())
    gone = []
    for part in in_parts(list(sizes), sizes.__getitem__):
        with database.write() as db:
            for id in part:
                if db.one(f"SELECT 1 {chosen} AND id = ?", owner, only_trashed, id):
                    conversations.delete(db, id)
                    gone.append(id)
    return gone
