"""Chapters and pinned facts, and the vectors by which old messages are recalled."""

from collections.abc import Collection, Mapping

import msgspec

from fireside.chat.memory_entries import Entry, message_digest
from fireside.chat.store import conversations
from fireside.chat.store.transaction import AMONG, Transaction, decoded, to_json

_VECTORS = "FROM message_vectors WHERE conversation = ?"


def entries(db: Transaction, conversation: str) -> list[Entry]:
    """Of every branch and view, in the order added."""
    rows = db.execute("SELECT * FROM memory_entries WHERE conversation = ? ORDER BY rowid", (conversation,))
    return msgspec.convert([decoded(row, "span") for row in rows], list[Entry], strict=False)


def save(db: Transaction, conversation: str, entry: Entry) -> None:
    sql = """
        INSERT INTO memory_entries VALUES (:conversation, :id, :kind, :text, :span, :edited, :off, :seq)
        ON CONFLICT DO UPDATE SET (kind, text, span, edited, off, seq) = (:kind, :text, :span, :edited, :off, :seq)
    """
    conversations.touch(db, conversation)
    db.execute(sql, msgspec.structs.asdict(entry) | {"conversation": conversation, "span": to_json(entry.span)})


def delete(db: Transaction, conversation: str, ids: Collection[str]) -> None:
    conversations.touch(db, conversation)
    db.execute(f"DELETE FROM memory_entries WHERE conversation = ? AND id {AMONG}", (conversation, to_json(list(ids))))


def discard_written(db: Transaction, conversation: str) -> None:
    """Delete the chapters that the model wrote, so that it writes them again."""
    _discard(db, conversation, [each for each in entries(db, conversation) if not each.edited])


def erase_traces(db: Transaction, conversation: str, keys: Collection[int]) -> None:
    """Delete what was made from the deleted messages with these keys, before their text goes."""
    if not (known := entries(db, conversation)) and not db.one(f"SELECT 1 {_VECTORS}", conversation):
        return
    erased, living = set[int](), set[int]()
    below: dict[str | None, int] = {}  # by message, the last seq at which one above it can have been deleted
    stale_until: dict[int, int] = {}  # the same by digest
    for row in db.execute("SELECT * FROM messages WHERE conversation = ? ORDER BY depth", (conversation,)):
        digest, is_erased = message_digest(row["created"], row["role"], row["content"]), row["key"] in keys
        (erased if is_erased else living).add(digest)
        below[row["id"]] = max(below.get(row["parent"], -1), row["seq"] if is_erased else -1)
        stale_until[digest] = max(stale_until.get(digest, -1), below[row["id"]])
    gone = erased - living

    def is_trace(entry: Entry) -> bool:
        if entry.kind == "fact":
            return entry.span.last in gone
        return not entry.edited and entry.seq <= stale_until.get(entry.span.last, entry.seq)

    _discard(db, conversation, list(filter(is_trace, known)))
    sql = f"DELETE FROM message_vectors WHERE conversation = ? AND message {AMONG}"
    db.execute(sql, (conversation, to_json(list(gone))))


def vectors(db: Transaction, conversation: str) -> dict[tuple[int, int], bytes]:
    """By the message's digest and what they were made from."""
    rows = db.execute(f"SELECT message, made_from, vectors {_VECTORS}", (conversation,))
    return {(message, made_from): blob for message, made_from, blob in rows}


def save_vectors(db: Transaction, conversation: str, packed: Mapping[tuple[int, int], bytes]) -> None:
    """Unless the conversation has been deleted meanwhile."""
    sql = "INSERT OR REPLACE INTO message_vectors SELECT id, ?, ?, ? FROM conversations WHERE id = ?"
    db.executemany(sql, ((*key, blob, conversation) for key, blob in packed.items()))


def copy_vectors(db: Transaction, source: str, target: str, digests: Collection[int]) -> None:
    sql = f"INSERT INTO message_vectors SELECT ?, message, made_from, vectors {_VECTORS} AND message {AMONG}"
    db.execute(sql, (target, source, to_json(list(digests))))


def _discard(db: Transaction, conversation: str, unwanted: Collection[Entry]) -> None:
    """A chapter that was turned off stays, empty, or it would be written again. The summary is a copy of them."""
    delete(db, conversation, [each.id for each in unwanted])
    for entry in unwanted:
        if entry.off and entry.kind == "chapter":
            save(db, conversation, msgspec.structs.replace(entry, text=""))
    if unwanted:
        db.execute("UPDATE conversations SET memory = json_remove(memory, '$.summary') WHERE id = ?", (conversation,))
