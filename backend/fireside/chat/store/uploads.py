"""Who may read a stored picture or document, and how long it lasts: while a message, draft or collection has it."""

import time
from collections.abc import Iterable

from fireside.chat.errors import NotFoundError
from fireside.chat.records import UNSENT_SECONDS, Attachment
from fireside.chat.store import collections
from fireside.chat.store.transaction import Transaction

_UNUSED = """
    FROM uploads WHERE (kept_until < ? OR owner IS NULL)
    AND id NOT IN (SELECT upload FROM uploads_in_messages) AND id NOT IN (SELECT upload FROM uploads_in_drafts)
    AND id NOT IN (SELECT upload FROM collection_documents)
"""
_IS_READABLE = """
    SELECT 1 FROM uploads WHERE id = ?1 AND (
        owner = ?2
        OR EXISTS (SELECT 1 FROM uploads_in_drafts WHERE upload = ?1 AND person = ?2)
        OR EXISTS (
            SELECT 1 FROM uploads_in_messages m WHERE upload = ?1 AND witnessed(audience, '@' || ?2) AND EXISTS (
                SELECT 1 FROM members JOIN conversations c ON c.id = conversation
                WHERE conversation = m.conversation AND person = ?2 AND (access = 'own' OR NOT trashed)
            )
        )
    )
"""


def add(db: Transaction, person: str, id: str) -> bool:
    """Whether it is new. Either way it is kept for a while, until it is attached."""
    is_known = db.one("SELECT 1 FROM uploads WHERE id = ?", id)
    sql = "INSERT INTO uploads VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET kept_until = ?3"
    db.execute(sql, (id, person, time.time() + UNSENT_SECONDS))
    return not is_known


def require_readable(db: Transaction, person: str, id: str, name: str = "That file") -> None:
    if not (db.one(_IS_READABLE, id, person) or db.one(collections.IS_READABLE, id, person)):
        raise NotFoundError(f"{name} is no longer on the server. Remove it, and attach it again.")


def claim(db: Transaction, person: str, attachments: Iterable[Attachment]) -> None:
    """Before they are stored, since to name an upload is to get access to it. From now on it lasts while it is used."""
    for attachment in attachments:
        picture = attachment.picture
        for id in filter(None, (picture.id if picture else None, attachment.document)):
            require_readable(db, person, id, attachment.name)
            db.execute("UPDATE uploads SET kept_until = 0 WHERE id = ? AND kept_until", (id,))
        sql = "SELECT 1 FROM pictures WHERE id = ? AND width = ? AND height = ?"
        if picture and not db.one(sql, picture.id, picture.width, picture.height):
            raise NotFoundError(f"{attachment.name} is not the picture that the server has. Attach it again.")


def has_unused(db: Transaction) -> bool:
    return bool(db.one(f"SELECT 1 {_UNUSED}", time.time()))


def delete_unused(db: Transaction) -> None:
    db.execute(f"DELETE {_UNUSED}", (time.time(),))
