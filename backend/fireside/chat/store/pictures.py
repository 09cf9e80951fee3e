"""The bytes of attached pictures. `uploads` says who may see them, and for how long they are kept."""

from fireside.chat.errors import NotFoundError
from fireside.chat.ids import stable_id
from fireside.chat.records import AttachedPicture
from fireside.chat.store import uploads
from fireside.chat.store.transaction import Transaction
from fireside.picture import Picture


def add(db: Transaction, person: str, picture: Picture) -> AttachedPicture:
    """Its id is of the person's own, so it tells them nothing of what others have."""
    id = stable_id(person, "picture", picture.digest)
    uploads.add(db, person, id)
    db.execute(
        "INSERT OR IGNORE INTO pictures VALUES (?, ?, ?, ?)", (id, picture.width, picture.height, picture.read())
    )
    return AttachedPicture(id, picture.width, picture.height)


def read(db: Transaction, id: str) -> bytes:
    if data := db.one("SELECT data FROM pictures WHERE id = ?", id):
        return bytes(data)
    raise NotFoundError("There is no such picture.")
