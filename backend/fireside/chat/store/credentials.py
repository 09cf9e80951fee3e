"""Signed-in devices, API keys, invitations and reset links. Each is known by the hash of its secret alone."""

from typing import Literal

import msgspec

from fireside.chat.store.people import Person, PersonRole
from fireside.chat.store.transaction import Transaction

CredentialKind = Literal["device", "key", "invitation", "reset"]


class Credential(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    kind: CredentialKind
    person: str  # who holds it, who gave an invitation, or whose password a link resets
    name: str  # of a reset link, that of who made it
    created: float
    used: float | None = None
    expires: float | None = None
    places: int | None = None  # how many more may join by an invitation
    role: PersonRole | None = None  # which they then have


def listed(db: Transaction) -> list[Credential]:
    return [Credential(**row) for row in db.execute("SELECT * FROM credentials ORDER BY created")]


def add(db: Transaction, new: Credential) -> None:
    db.execute("INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(new))


def record_use(db: Transaction, id: str, used: float, expires: float | None) -> None:
    db.execute("UPDATE credentials SET used = ?, expires = ? WHERE id = ?", (used, expires, id))


def take_place(db: Transaction, invitation: str) -> bool:
    sql = "UPDATE credentials SET places = places - 1 WHERE id = ? AND places > 0"
    return db.execute(sql, (invitation,)).rowcount > 0


def revoke(db: Transaction, id: str) -> None:
    db.execute("DELETE FROM credentials WHERE id = ?", (id,))


def revoke_all(db: Transaction, kind: CredentialKind, person: str, *, but: str | None = None) -> None:
    db.execute("DELETE FROM credentials WHERE kind = ? AND person = ? AND id IS NOT ?", (kind, person, but))


def revoke_links_made_by(db: Transaction, maker: Person) -> None:
    revoke_all(db, "invitation", maker.id)
    db.execute("DELETE FROM credentials WHERE kind = 'reset' AND name = ?", (maker.name,))


def delete_expired(db: Transaction, now: float) -> None:
    db.execute("DELETE FROM credentials WHERE expires < ? OR places = 0", (now,))
