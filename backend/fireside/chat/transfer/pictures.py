"""The pictures of an archived conversation, on their way out of the database and into it."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from fireside.chat.errors import NotFoundError
from fireside.chat.records import AttachedPicture, Attachment
from fireside.chat.store import pictures
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.archive import Archived
from fireside.errors import PictureError
from fireside.picture import Picture, read_picture

_LOST = "(A picture, which was lost.)"


def with_bytes(db: Transaction, archived: Archived) -> Archived:
    found = {}
    for attachment in _attachments(archived):
        if attachment.picture:
            with suppress(NotFoundError):  # as after a restore from a damaged file
                found[attachment.picture.id] = pictures.read(db, attachment.picture.id)
    return replace(archived, pictures=found)


def cleaned(archived: Archived, skip: Callable[[str], None]) -> Archived:
    """Each is read like any upload, and named by its digest. One that is missing or cannot be read leaves a note."""
    ids, read = {each.picture.id for each in _attachments(archived) if each.picture}, {}
    if not ids:
        return replace(archived, pictures={})
    for id in ids:
        try:
            read[id] = read_picture(archived.pictures.get(id, b""))
        except PictureError:
            skip("A picture that is missing, damaged or too large")

    def renamed(attachment: Attachment) -> Attachment:
        if not attachment.picture:
            return attachment
        if not (new := read.get(attachment.picture.id)):
            return Attachment(attachment.name, _LOST)
        return replace(attachment, picture=AttachedPicture(new.digest, new.width, new.height))

    return replace(
        archived,
        draft=replace(archived.draft, attachments=tuple(map(renamed, archived.draft.attachments))),
        messages=tuple(replace(each, attachments=tuple(map(renamed, each.attachments))) for each in archived.messages),
        pictures={each.digest: each.read() for each in read.values()},
    )


def stored(db: Transaction, person: str, archived: Archived, attachment: Attachment) -> Attachment:
    """Stores its picture, if it has one, as the person's own. `archived` is its conversation, `cleaned`."""
    if not (old := attachment.picture):
        return attachment
    picture = Picture(old.id, old.width, old.height, lambda: archived.pictures[old.id])
    return replace(attachment, picture=pictures.add(db, person, picture))


def _attachments(archived: Archived) -> list[Attachment]:
    return [*archived.draft.attachments, *(each for message in archived.messages for each in message.attachments)]
