"""The shape of a conversation: where a message goes, which branch is shown, and what deleting one means."""

import time
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fireside.chat.errors import ConflictError
from fireside.chat.ids import new_id
from fireside.chat.records import Audience, Message
from fireside.chat.store import conversations, messages
from fireside.chat.store.transaction import Transaction, to_json

# The tip below message ?2 (or below the roots, if that is null) that was shown last.
_LATEST_TIP = """
    WITH RECURSIVE below (id, visited, key) AS (
        SELECT id, visited, key FROM messages WHERE conversation = ?1 AND parent IS ?2 AND pruned = 0
        UNION ALL
        SELECT m.id, m.visited, m.key FROM below b
        JOIN messages m ON m.conversation = ?1 AND m.parent = b.id AND m.pruned = 0
    )
    SELECT id FROM below b
    WHERE NOT EXISTS (SELECT 1 FROM messages WHERE conversation = ?1 AND parent = b.id AND pruned = 0)
    ORDER BY visited DESC, key DESC LIMIT 1
"""


def add(db: Transaction, conversation: str, message: Message, *, beside: Message | None = None) -> Message:
    """Put `message` after the leaf, or as an alternative `beside` another, and make it the leaf.

    An alternative has the other's audience. Any other but a whisper is missed by those who are away.
    """
    if messages.find(db, conversation, message.id):
        raise ConflictError("That id is taken. Choose another.")
    state = conversations.state(db, conversation)
    parent, audience = (beside.parent, beside.audience) if beside else (state.leaf, Audience(absent=state.away))
    message = message.heard_by(message.audience if message.audience.whisper else audience)
    depth = messages.get(db, conversation, parent).depth + 1 if parent else 0
    message = replace(message, parent=parent, depth=depth)
    messages.insert(db, conversation, [message])
    _prune_upwards(db, conversation, parent)
    _touch_children(db, conversation, parent)
    _set_leaf(db, conversation, message.id)
    conversations.change(db, conversation, updated=time.time())
    return message


def append_copies(db: Transaction, source: str, copied: Iterable[Message], target: str) -> None:
    """Append copies of a run of messages, such as the rest of a path after a corrected one."""
    leaf = conversations.state(db, target).leaf
    first_depth = messages.get(db, target, leaf).depth + 1 if leaf else 0
    copies = {}
    for depth, message in enumerate(copied, start=first_depth):
        status = "stopped" if message.status in ("writing", "pending") else message.status  # or a call could run twice
        copies[message.id] = replace(message, id=new_id(), parent=leaf, depth=depth, status=status)
        leaf = copies[message.id].id
    messages.insert(db, target, list(copies.values()))
    for original, copy in copies.items():
        if not copy.deleted:
            messages.copy_tokens(db, (source, original), (target, copy.id))
    _set_leaf(db, target, leaf)


def worth_copying(run: Iterable[Message]) -> Iterator[Message]:
    """A deleted secret stays as an empty link, since memory that tells of it is kept from those who missed it."""
    links: list[Message] = []
    for each in run:
        if not each.deleted:
            yield from (*links, each)
            links.clear()
        elif each.audience != Audience():
            place = {name: getattr(each, name) for name in ("id", "role", "created", "audience")}
            links.append(Message(**place, content="", deleted=True))


def attach(db: Transaction, conversation: str, roots: Iterable[str]) -> None:
    """Bring into the tree the subtrees whose first messages were inserted as pruned."""
    for id in roots:
        _prune_upwards(db, conversation, id)


def leaf_through(db: Transaction, conversation: str, id: str | None) -> str | None:
    """Where the branch through a message was last left."""
    id = _unpruned(db, conversation, id)
    return db.one(_LATEST_TIP, conversation, id) or id


def select(db: Transaction, conversation: str, id: str | None) -> None:
    """Show the branch through a message."""
    id = _unpruned(db, conversation, id)
    depth = messages.get(db, conversation, id).depth if id else 0
    leaf = leaf_through(db, conversation, id)
    _set_leaf(db, conversation, leaf)
    if leaf:  # watchers are sent the end of the new path, so that they need not ask for it
        start = max(depth, messages.get(db, conversation, leaf).depth - messages.PAGE + 1)
        seq = conversations.touch(db, conversation)
        db.execute(f"UPDATE messages SET seq = ?4 WHERE key IN ({messages.ANCESTRY})", (conversation, leaf, start, seq))


def set_hidden(db: Transaction, conversation: str, id: str, hidden: bool) -> None:
    _set(db, conversation, id, "hidden", hidden)


def set_audience(db: Transaction, conversation: str, id: str, audience: Audience) -> None:
    _set(db, conversation, id, "audience", to_json(messages.get(db, conversation, id).heard_by(audience).audience))


def set_deleted(db: Transaction, conversation: str, id: str, deleted: bool) -> None:
    _set(db, conversation, id, "deleted", deleted)
    _prune_upwards(db, conversation, id)
    select(db, conversation, conversations.state(db, conversation).leaf if deleted else id)


def recompute(db: Transaction, conversation: str, leaf: str | None) -> None:
    """Work out what is pruned and shown, after rows were copied in."""
    sql = "SELECT id FROM messages WHERE conversation = ? AND deleted ORDER BY depth DESC"
    for id in db.column(sql, conversation):
        _prune_upwards(db, conversation, id)
    seq = conversations.touch(db, conversation)
    db.execute("UPDATE messages SET seq = ?1 WHERE conversation = ?2 AND seq < ?1", (seq, conversation))
    select(db, conversation, leaf)


def clear(db: Transaction, conversation: str) -> None:
    db.execute("DELETE FROM messages WHERE conversation = ?", (conversation,))
    _set_leaf(db, conversation, None)


def _unpruned(db: Transaction, conversation: str, id: str | None) -> str | None:
    """The message, or its nearest ancestor that is still in the tree."""
    while id and db.one("SELECT pruned FROM messages WHERE conversation = ? AND id = ?", conversation, id):
        id = messages.get(db, conversation, id).parent
    return id


def _prune_upwards(db: Transaction, conversation: str, id: str | None) -> None:
    """Keep the rule that a message is pruned exactly when it is deleted and has no unpruned child."""
    sql = """
        UPDATE messages SET pruned = NOT pruned WHERE conversation = ?1 AND id = ?2 AND pruned != (
            deleted AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation = ?1 AND parent = ?2 AND pruned = 0)
        )
    """
    while id and db.execute(sql, (conversation, id)).rowcount:
        id = messages.get(db, conversation, id).parent
        _touch_children(db, conversation, id)


def _touch_children(db: Transaction, conversation: str, parent: str | None) -> None:
    """Each message names its siblings, so they all change when one comes or goes."""
    seq = conversations.touch(db, conversation)
    db.execute("UPDATE messages SET seq = ? WHERE conversation = ? AND parent IS ?", (seq, conversation, parent))


def _set_leaf(db: Transaction, conversation: str, id: str | None) -> None:
    seq = conversations.touch(db, conversation)
    db.execute("UPDATE messages SET visited = ? WHERE conversation = ? AND id = ?", (seq, conversation, id))
    conversations.change(db, conversation, leaf=id)


def _set(db: Transaction, conversation: str, id: str, column: str, value: bool | str) -> None:
    messages.get(db, conversation, id)
    db.execute(
        f"UPDATE messages SET {column} = ?, seq = ? WHERE conversation = ? AND id = ?",
        (value, conversations.touch(db, conversation), conversation, id),
    )
