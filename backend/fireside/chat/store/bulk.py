"""Large jobs. They are committed in parts, so that other people's changes get a turn.

A job claims the conversations that it works on. Whatever is `unfinished` and not claimed was cut short, and is deleted.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from fireside.chat.errors import StorageError
from fireside.chat.store import conversations, unfinished
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import AMONG, Transaction, to_json

# Work is counted in the characters of text that take as long to store and index.
PART_SIZE = 100_000
MESSAGE_SIZE, CONVERSATION_SIZE = 700, 5000  # besides their text
BYTES_PER_CHARACTER = 10  # of what is not indexed, such as a picture

_SIZE = f"""
    {MESSAGE_SIZE} + length(content) + (
        length(reasoning) + length(attachments) + coalesce((SELECT length(details) FROM tokens WHERE message = key), 0)
    ) / {BYTES_PER_CHARACTER}
"""
_VECTOR_SIZE = f"{MESSAGE_SIZE // 4} + length(vectors) / {BYTES_PER_CHARACTER}"

T = TypeVar("T")


def in_parts(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """In order. One that is larger than a part is alone in its own."""
    part: list[T] = []
    room = PART_SIZE
    for item in items:
        if (needed := size(item)) > room and part:
            yield part
            part, room = [], PART_SIZE
        part.append(item)
        room -= needed
    if part:
        yield part


def keys_in_parts(sizes: dict[T, int]) -> Iterator[list[T]]:
    return in_parts(sizes, sizes.__getitem__)


def sizes_of_messages(db: Transaction, conversation: str, condition: str = "true") -> dict[str, int]:
    """By id, the last first, since SQLite fills the freed pages from the file's end."""
    sql = f"SELECT id, {_SIZE} FROM messages WHERE conversation = ? AND {condition} ORDER BY key DESC"
    return dict(db.execute(sql, (conversation,)))


def sizes_of_vectors(db: Transaction, conversation: str) -> dict[int, int]:
    sql = f"SELECT message, {_VECTOR_SIZE} FROM message_vectors WHERE conversation = ?"
    return dict(db.execute(sql, (conversation,)))


@contextmanager
def working_on(database: Database, ids: Collection[str]) -> Iterator[None]:
    """Waits for other jobs on these conversations. What the block leaves unfinished is deleted."""
    with database.claims.held(ids):
        _discard(database, ids)
        try:
            yield
        finally:
            with suppress(StorageError):  # or the eraser does it
                _discard(database, ids)


def discard_abandoned(database: Database) -> None:
    with database.read() as db:
        ids = db.column(unfinished.CONVERSATIONS)
    for id in ids:
        if id not in database.claims:
            with database.claims.held([id]):
                _discard(database, [id])


def delete(database: Database, id: str) -> None:
    _delete(database, "id = ?", id)


def delete_owned(database: Database, owner: str, *, only_trashed: bool) -> list[str]:
    """Returns those that went. One that enters or leaves the trash meanwhile stays."""
    return _delete(database, "owner = ? AND trashed >= ?", owner, only_trashed)


def _delete(database: Database, condition: str, *values: object) -> list[str]:
    sql = f"""
        SELECT id, {CONVERSATION_SIZE} + (SELECT total({_SIZE}) FROM messages WHERE conversation = c.id)
        + (SELECT total({_VECTOR_SIZE}) FROM message_vectors WHERE conversation = c.id)
        FROM conversations c WHERE {condition} ORDER BY key DESC
    """
    with database.read() as db:
        sizes: dict[str, int] = dict(db.execute(sql, values))
    gone = []
    for part in keys_in_parts(sizes):
        with working_on(database, part), database.write() as db:
            for id in part:
                if db.one(f"SELECT 1 FROM conversations WHERE {condition} AND id = ?", *values, id):
                    (unfinished.hide if sizes[id] > PART_SIZE else conversations.delete)(db, id)
                    db.execute("INSERT OR IGNORE INTO forgotten VALUES (?)", (id,))
                    gone.append(id)
    return gone


def _discard(database: Database, ids: Collection[str]) -> None:
    with database.read() as db:
        sql = f"SELECT conversation FROM ({unfinished.CONVERSATIONS}) WHERE conversation {AMONG}"
        found = {id: unfinished.is_hidden(db, id) for id in db.column(sql, to_json(list(ids)))}
    for id, is_hidden in found.items():
        with database.read() as db:
            doomed = sizes_of_messages(db, id, "true" if is_hidden else "key IN (SELECT message FROM staged)")
            vectors = sizes_of_vectors(db, id)
        for messages in keys_in_parts(doomed):
            with database.write() as db:
                if is_hidden:  # a half-made fork has a leaf, which must not outlive its message
                    db.execute("UPDATE conversations SET leaf = NULL WHERE id = ?", (id,))
                db.execute(f"DELETE FROM messages WHERE conversation = ? AND id {AMONG}", (id, to_json(messages)))
                db.execute("INSERT OR IGNORE INTO pending_erasure VALUES (1)")
        if is_hidden:
            for digests in keys_in_parts(vectors):
                with database.write() as db:
                    sql = f"DELETE FROM message_vectors WHERE conversation = ? AND message {AMONG}"
                    db.execute(sql, (id, to_json(digests)))
            with database.write() as db:
                if unfinished.is_hidden(db, id):  # unless it has gone with its owner
                    conversations.delete(db, id)
