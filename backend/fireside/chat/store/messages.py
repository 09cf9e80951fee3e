"""Messages as rows: reading paths and changes, and writing one at a time. `tree` decides where they go."""

import sqlite3
from collections.abc import Container, Sequence

import msgspec

from fireside.chat.errors import NotFoundError
from fireside.chat.records import (
    Attachment,
    Audience,
    Message,
    PromptDigest,
    Source,
    Token,
    ToolCall,
    generated_ids,
)
from fireside.chat.store import conversations
from fireside.chat.store.transaction import Transaction, to_json
from fireside.chat.store.words import index_text
from fireside.engine_api.messages import Usage

PAGE = 50
_COLUMNS = (*(name for name in Message.__struct_fields__ if name != "siblings"), "search_text")

# The keys of message ?2 of conversation ?1 and of its ancestors, up to depth ?3.
ANCESTRY = """
    WITH RECURSIVE ancestry (key, parent, depth) AS (
        SELECT key, parent, depth FROM messages WHERE conversation = ?1 AND id = ?2
        UNION ALL
        SELECT m.key, m.parent, m.depth FROM ancestry a JOIN messages m ON m.conversation = ?1 AND m.id = a.parent
        WHERE a.depth > ?3
    )
    SELECT key FROM ancestry
"""


def find(db: Transaction, conversation: str, id: str) -> Message | None:
    found = _select(db, "conversation = ? AND id = ?", conversation, id)
    return found[0] if found else None


def get(db: Transaction, conversation: str, id: str) -> Message:
    if message := find(db, conversation, id):
        return message
    raise NotFoundError("There is no such message.")


def path(db: Transaction, conversation: str, until: str | None, *, start: int = 0) -> list[Message]:
    """The messages from depth `start` down to `until`."""
    return _select(db, f"key IN ({ANCESTRY}) AND depth >= ?3 ORDER BY depth", conversation, until, start)


def page(db: Transaction, conversation: str, until: str | None, limit: int = PAGE) -> list[Message]:
    if until is None:
        return []
    start = get(db, conversation, until).depth - limit + 1
    return with_siblings(db, conversation, path(db, conversation, until, start=start))


def everything(db: Transaction, conversation: str) -> list[Message]:
    """Every branch, in the order written, so that parents come before their children."""
    return _select(db, "conversation = ? ORDER BY key", conversation)


def first_messages(db: Transaction, conversation: str) -> list[Message]:
    return _select(db, "conversation = ? AND parent IS NULL", conversation)


def changed_since(db: Transaction, conversation: str, seq: int, limit: int) -> list[Message]:
    return with_siblings(
        db, conversation, _select(db, "conversation = ? AND seq > ? LIMIT ?", conversation, seq, limit)
    )


def being_written(db: Transaction, conversation: str) -> list[Message]:
    return with_siblings(db, conversation, _select(db, "conversation = ? AND status = 'writing'", conversation))


def with_siblings(db: Transaction, conversation: str, found: Sequence[Message]) -> list[Message]:
    sql = "SELECT id FROM messages WHERE conversation = ? AND parent IS ? AND pruned = 0 ORDER BY key"
    siblings = {parent: tuple(db.column(sql, conversation, parent)) for parent in {each.parent for each in found}}
    return [msgspec.structs.replace(message, siblings=siblings[message.parent]) for message in found]


def insert(db: Transaction, conversation: str, new: Sequence[Message], pruned: Container[str] = ()) -> None:
    place = {"conversation": conversation, "seq": conversations.touch(db, conversation)}
    names = (*place, "pruned", *_COLUMNS)
    db.executemany(
        f"INSERT INTO messages ({', '.join(names)}) VALUES (:{', :'.join(names)})",
        (_columns(message) | place | {"pruned": message.id in pruned} for message in new),
    )


def save_reply(db: Transaction, conversation: str, reply: Message, *, announce: bool) -> None:
    """Store what writing changes in a reply. Mere growth is not announced: watchers get that from memory."""
    written: tuple[str, ...] = ("content", "search_text", "status", "error", "model", "usage", "probabilities")
    written += ("name", "sources", "speaker", "lore", "variables", "prompt", "reasoning", "reasoning_seconds")
    columns = {name: value for name, value in _columns(reply).items() if name in written}
    if announce:
        columns["seq"] = conversations.touch(db, conversation)
    db.execute(
        f"UPDATE messages SET {', '.join(f'{name} = ?' for name in columns)} WHERE conversation = ? AND id = ?",
        (*columns.values(), conversation, reply.id),
    )


def name_authors(db: Transaction, conversation: str, owner: str, *, since: int = 0) -> None:
    """Name what people said while there was nobody to tell them from. Imported words are the `owner`'s.

    Messages that have not changed `since` that seq are passed over.
    """
    sql = """
        UPDATE messages SET name = people.name, author = people.id, seq = ?3 FROM people
        WHERE conversation = ?1 AND seq >= ?4 AND messages.role = 'user' AND speaker IS NULL
        AND coalesce(messages.name, 'User') = 'User' AND people.id = coalesce(author, ?2) AND people.name != ''
    """
    db.execute(sql, (conversation, owner, conversations.touch(db, conversation), since))


def interrupt_all(db: Transaction) -> None:
    """Mark the replies that were being written when the server last died."""
    for conversation in set(db.column("SELECT conversation FROM messages WHERE status = 'writing'")):
        for reply in being_written(db, conversation):
            save_reply(db, conversation, msgspec.structs.replace(reply, status="interrupted"), announce=True)


def save_tokens(db: Transaction, conversation: str, id: str, tokens: Sequence[Token]) -> None:
    db.execute(
        "INSERT OR REPLACE INTO tokens SELECT key, ?, ? FROM messages WHERE conversation = ? AND id = ?",
        (msgspec.msgpack.encode(generated_ids(tokens)), msgspec.msgpack.encode(tokens), conversation, id),
    )


def copy_tokens(db: Transaction, source: tuple[str, str], target: tuple[str, str]) -> None:
    """Each is a conversation and a message of it."""
    key = "(SELECT key FROM messages WHERE conversation = ? AND id = ?)"
    db.execute(f"INSERT INTO tokens SELECT {key}, ids, details FROM tokens WHERE message = {key}", (*target, *source))


def tokens(db: Transaction, conversation: str, id: str) -> list[Token]:
    stored = _token_column(db, "details", conversation, id)
    return msgspec.msgpack.decode(stored, type=list[Token]) if stored else []


def token_ids(db: Transaction, conversation: str, id: str) -> tuple[int, ...]:
    stored = _token_column(db, "ids", conversation, id)
    return msgspec.msgpack.decode(stored, type=tuple[int, ...]) if stored else ()


def searchable(message: Message) -> str:
    return "\n".join([message.content, *(attachment.name for attachment in message.attachments)])


def _token_column(db: Transaction, column: str, conversation: str, id: str) -> bytes | None:
    sql = f"SELECT {column} FROM messages JOIN tokens ON message = key WHERE conversation = ? AND id = ?"
    stored: bytes | None = db.one(sql, conversation, id)
    return stored


def _columns(message: Message) -> dict[str, object]:
    words = index_text(searchable(message))
    return msgspec.structs.asdict(message) | {
        "attachments": to_json(message.attachments),
        "audience": to_json(message.audience),
        "call": to_json(message.call),
        "usage": to_json(message.usage),
        "prompt": to_json(message.prompt),
        "sources": to_json(message.sources),
        "lore": to_json(message.lore),
        "variables": to_json(message.variables),
        "search_text": None if words == message.content else words,
    }


def _select(db: Transaction, condition: str, *values: object) -> list[Message]:
    sql = f"SELECT * FROM messages WHERE {conversations.NOT_STAGED} AND {condition}"
    return [from_row(row) for row in db.execute(sql, values)]


def from_row(row: sqlite3.Row) -> Message:
    plain = ("id", "parent", "depth", "role", "name", "speaker", "content", "created", "status", "error", "model")
    return Message(
        **{name: row[name] for name in plain},
        author=row["author"],
        audience=msgspec.json.decode(row["audience"], type=Audience),
        direction=row["direction"],
        reasoning=row["reasoning"],
        reasoning_seconds=row["reasoning_seconds"],
        hidden=bool(row["hidden"]),
        deleted=bool(row["deleted"]),
        probabilities=bool(row["probabilities"]),
        attachments=msgspec.json.decode(row["attachments"], type=tuple[Attachment, ...]),
        sources=msgspec.json.decode(row["sources"], type=tuple[Source, ...]),
        lore=tuple(msgspec.json.decode(row["lore"])),
        variables=msgspec.json.decode(row["variables"]),
        prompt=msgspec.json.decode(row["prompt"], type=PromptDigest | None),
        call=msgspec.json.decode(row["call"], type=ToolCall | None),
        usage=msgspec.json.decode(row["usage"], type=Usage | None),
    )
