"""Temporary scenes have databases of their own, which a change to the stored library does not reach."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fireside.chat.errors import NotFoundError
from fireside.chat.roleplay.house_items import Borrowed, replace_in_scene
from fireside.chat.store import conversations, library
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction


@contextmanager
def withdrawing(stored: Database, temporary: Sequence[tuple[str, Database]]) -> Iterator[tuple[Transaction, Borrowed]]:
    """A write that withdraws or deletes things. The temporary chats, by id, then take their copies or go without."""
    uses = []
    for conversation, database in temporary:
        with suppress(NotFoundError), database.read() as db:  # it may have ended
            if scene := (state := conversations.state(db, conversation)).scene:
                uses += [(database, state, id) for id in (*scene.characters, *scene.lorebooks)]
    borrowed = {(state.owner, id): id for _, state, id in uses}
    with stored.write() as db:
        yield db, borrowed
    for database, state, id in uses:
        with suppress(NotFoundError), database.write() as db:
            new = borrowed[state.owner, id]
            if new != id or not library.find(db, id):
                replace_in_scene(db, state.id, id, None if new == id else new)
