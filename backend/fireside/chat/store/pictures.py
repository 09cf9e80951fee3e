"""The bytes of attached pictures. Messages and drafts name them in their attachments, so copies of those share them."""

import time
from collections.abc import Sequence

from fireside.chat.errors import NotFoundError
from fireside.chat.ids import stable_id
from fireside.chat.records import UNSENT_SECONDS, AttachedPicture, Attachment
from fireside.chat.store.transaction import Transaction
from fireside.picture import Picture

# The condition of the index messages_with_pictures. In a text these quotes would be escaped.
_HAS_PICTURES = """instr(attachments, '"picture":{')"""
_IS_SHOWN_TO = f"""
    SELECT 1 FROM members JOIN conversations c ON c.id = members.conversation AND (access = 'own' OR NOT trashed)
    WHERE person = ?1 AND (
        instr(draft, ?2) OR EXISTS (
            SELECT 1 FROM messages INDEXED BY messages_with_pictures
            WHERE conversation = c.id AND {_HAS_PICTURES} AND instr(attachments, ?2)
        )
    )
"""
_IN_USE = f"""
    SELECT json_extract(value, '$.picture.id') AS id
    FROM messages INDEXED BY messages_with_pictures, json_each(attachments) WHERE {_HAS_PICTURES}
    UNION SELECT json_extract(value, '$.picture.id') FROM members, json_each(draft, '$.attachments')
"""


def add(db: Transaction, person: str, picture: Picture) -> AttachedPicture:
    """Its id is of the person's own, so it tells them nothing of what others have."""
    id = stable_id(person, picture.digest)
    db.execute(
        "INSERT INTO pictures VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET kept_until = ?3",
        (id, person, time.time() + UNSENT_SECONDS, picture.width, picture.height, picture.read()),
    )
    return AttachedPicture(id, picture.width, picture.height)


def read(db: Transaction, id: str) -> bytes:
    if data := db.one("SELECT data FROM pictures WHERE id = ?", id):
        return bytes(data)
    raise NotFoundError("There is no such picture.")


def find(db: Transaction, person: str, id: str) -> AttachedPicture | None:
    """Only if they gave it, or may read a message that has it."""
    row = db.execute("SELECT owner, width, height FROM pictures WHERE id = ?", (id,)).fetchone()
    if row and (row["owner"] == person or db.one(_IS_SHOWN_TO, person, f'"picture":{{"id":"{id}"')):
        return AttachedPicture(id, row["width"], row["height"])
    return None


def claim(db: Transaction, person: str, attachments: Sequence[Attachment]) -> None:
    """Before they are stored, since to name a picture is to get access to it. From now on it lasts while it is used."""
    for attachment in attachments:
        if picture := attachment.picture:
            if find(db, person, picture.id) != picture:
                raise NotFoundError(f"{attachment.name} is no longer on the server. Remove it, and attach it again.")
            db.execute("UPDATE pictures SET kept_until = 0 WHERE id = ? AND kept_until", (picture.id,))


def delete_unused(db: Transaction) -> None:
    sql = f"""
        DELETE FROM pictures WHERE (kept_until < ? OR owner IS NULL)
        AND id NOT IN (SELECT id FROM ({_IN_USE}) WHERE id NOT NULL)
    """
    db.execute(sql, (time.time(),))
