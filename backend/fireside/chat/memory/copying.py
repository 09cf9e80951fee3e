"""Carries memory into forks and exports, as far as the person who asks has witnessed it."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from fireside.chat.errors import ConflictError
from fireside.chat.ids import new_id
from fireside.chat.memory_entries import SUMMARY, Entry
from fireside.chat.prompt.remembered import Remembered
from fireside.chat.records import SCENE_BREAK, Message, as_witness
from fireside.chat.store import conversations, memory, tree
from fireside.chat.store.transaction import Transaction


def for_export(db: Transaction, person: str, conversation: str) -> tuple[Entry, ...]:
    return tuple(replace(each, seq=0) for each in readable(db, person, conversation))


def store_imported(db: Transaction, conversation: str, entries: Sequence[Entry] | None, summary: str) -> None:
    """A file from before there were entries has only the `summary`."""
    if entries is None:
        entries = [Entry(id=SUMMARY, kind="chapter", text=summary, edited=True)] if summary else []
    for entry in entries:
        memory.save(db, conversation, replace(entry, seq=conversations.touch(db, conversation)))


def break_scene(db: Transaction, conversation: str) -> None:
    """From here on, the model has what went before only as memory."""
    if conversations.state(db, conversation).kind != "chat":
        raise ConflictError("A notepad has no scenes. Fork it instead.")
    id, now = new_id(), time.time()
    tree.add(
        db, conversation, Message(id=id, role="system", speaker=SCENE_BREAK, content="* * *", created=now, hidden=True)
    )


def readable(db: Transaction, person: str, conversation: str) -> list[Entry]:
    """An owner who has missed nothing may have those of every branch and view."""
    view, state = (as_witness(person),), conversations.state(db, conversation)
    if person == state.owner and conversations.first_missed(db, conversation, view) is None:
        return memory.entries(db, conversation)
    return [each.entry for each in Remembered(db, conversation, state.leaf, view).entries]
