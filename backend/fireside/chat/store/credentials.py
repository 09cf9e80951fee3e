"""Signed-in devices, API keys and invitations. Each is known by the hash of its secret, which is not kept."""

from typing import Literal

import msgspec

from fireside.chat.store.transaction import Transaction

CredentialKind = Literal["device", "key", "invitation"]


class Credential(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    kind: CredentialKind
    person: str  # who holds it, or who gave an invitation
    name: str
    created: float
    used: float | None = None
    expires: float | None = None
    places: int | None = None  # how many more may join by an invitation


def listed(db: Transaction) -> list[Credential]:
    return [Credential(**row) for row in db.execute("SELECT * FROM credentials ORDER BY created")]


def add(db: Transaction, new: Credential) -> None:
    db.execute("INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(new))


def record_use(db: Transaction, id: str, used: float, expires: float | None) -> None:
    db.execute("UPDATE credentials SET used = ?, expires = ? WHERE id = ?", (used, expires, id))


def take_place(db: Transaction, invitation: str) -> bool:
    sql = "UPDATE credentials SET places = places - 1 WHERE id = ? AND places > 0"
    return db.execute(sql, (invitation,)).rowcount > 0


def revoke(db: Transaction, id: str) -> None:
    db.execute("DELETE FROM credentials WHERE id = ?", (id,))


def sign_out_everywhere(db: Transaction, person: str, *, but: str | None) -> None:
    db.execute("DELETE FROM credentials WHERE person = ? AND kind = 'device' AND id IS NOT ?", (person, but))


def delete_expired(db: Transaction, now: float) -> None:
    db.execute("DELETE FROM credentials WHERE expires < ? OR places = 0", (now,))
