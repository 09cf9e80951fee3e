"""Puts attached pictures in a prompt."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from fireside.chat.records import Attachment
from fireside.chat.store import pictures
from fireside.chat.store.database import Database
from fireside.picture import Picture
from fireside.text.messages import Message
from fireside.worker.remote import RemoteModel


def with_pictures(database: Database, model: RemoteModel, message: Message, files: Sequence[Attachment]) -> Message:
    """A model that cannot see is told of them, so that a conversation can go on after a switch."""
    shown = [each.picture for each in files if each.picture]
    if not shown:
        return message
    if not model.info.vision:
        notes = [f"({each.name} is attached. It is a picture, which you cannot see.)" for each in files if each.picture]
        return replace(message, content="\n".join([*notes, message.content]).rstrip())
    stored = [Picture(each.id, each.width, each.height, partial(_read, database, each.id)) for each in shown]
    return replace(message, pictures=stored)


def _read(database: Database, id: str) -> bytes:
    with database.read() as db:
        return pictures.read(db, id)
