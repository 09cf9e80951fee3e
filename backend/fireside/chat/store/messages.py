"""Messages as rows: reading paths and changes, and writing one at a time. `tree` decides where they go."""

from collections.abc import Container, Sequence

import msgspec

from fireside.chat.errors import NotFoundError
from fireside.chat.records import Message, Token, generated_ids
from fireside.chat.store import conversations
from fireside.chat.store.indexing import NEXT_KEY
from fireside.chat.store.transaction import Transaction, decoded, to_json
from fireside.chat.store.words import index_text

PAGE = 50
_COLUMNS = (*(name for name in Message.__struct_fields__ if name != "siblings"), "search_text")
_JSON = ("attachments", "audience", "call", "usage", "prompt", "sources", "lore", "variables")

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
    changed = _select(db, "conversation = ? AND seq > ? LIMIT ?", conversation, seq, limit)
    return with_siblings(db, conversation, changed)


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
        f"INSERT INTO messages (key, {', '.join(names)}) VALUES ({NEXT_KEY}, :{', :'.join(names)})",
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
    encoded = {name: to_json(getattr(message, name)) for name in _JSON}
    return msgspec.structs.asdict(message) | encoded | {"search_text": None if words == message.content else words}


def _select(db: Transaction, condition: str, *values: object) -> list[Message]:
    rows = db.execute(f"SELECT * FROM messages WHERE {conversations.NOT_STAGED} AND {condition}", values)
    return [msgspec.convert(decoded(row, *_JSON), Message, strict=False) for row in rows]
