"""People, and the hashes of their passwords."""

import sqlite3
import unicodedata
from typing import Literal

import msgspec

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.store import conversations
from fireside.chat.store.transaction import Transaction
from fireside.engine_api.messages import API_PREFIX

NO_PASSWORD = "!"  # which is no password's hash

PersonRole = Literal["administrator", "member", "managed"]


class Person(msgspec.Struct, frozen=True):
    id: str
    name: str  # empty for an owner who has never shared the server
    role: PersonRole = "member"


def everyone(db: Transaction) -> list[Person]:
    return [Person(*row) for row in db.execute("SELECT id, name, role FROM people ORDER BY plain_name")]


def get(db: Transaction, id: str) -> Person:
    row = db.execute("SELECT id, name, role FROM people WHERE id = ?", (id,)).fetchone()
    if not row:
        raise NotFoundError("There is no such person.")
    return Person(*row)


def is_administrator(db: Transaction, id: str) -> bool:
    return bool(db.one("SELECT role = 'administrator' FROM people WHERE id = ?", id))


def is_managed(db: Transaction, id: str) -> bool:
    return bool(db.one("SELECT role = 'managed' FROM people WHERE id = ?", id))


def set_role(db: Transaction, id: str, role: PersonRole) -> None:
    db.execute("UPDATE people SET role = ? WHERE id = ?", (role, id))


def plain(name: str) -> str:
    """What is left of a name once case, spacing and the ways to type one letter are set aside."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def named(db: Transaction, name: str) -> str | None:
    id: str | None = db.one("SELECT id FROM people WHERE plain_name = ? AND password IS NOT NULL", plain(name))
    return id


def save(db: Transaction, person: Person, password_hash: str) -> None:
    try:
        db.execute(
            "INSERT INTO people (id, name, plain_name, password, role) VALUES (?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT (id) DO UPDATE SET name = ?2, plain_name = ?3, password = ?4",
            (person.id, person.name, plain(person.name), password_hash, person.role),
        )
    except sqlite3.IntegrityError:
        raise ConflictError("Someone here has that name. Choose another.") from None


def password_hash(db: Transaction, id: str | None) -> str | None:
    stored: str | None = db.one("SELECT password FROM people WHERE id = ?", id)
    return stored


def password_hashes(db: Transaction) -> dict[str, str]:
    return dict(db.execute("SELECT id, password FROM people WHERE password IS NOT NULL"))


def roles(db: Transaction) -> dict[str, PersonRole]:
    return dict(db.execute("SELECT id, role FROM people"))


def lock_out(db: Transaction, id: str) -> None:
    db.execute("UPDATE people SET password = ? WHERE id = ?", (NO_PASSWORD, id))
    db.execute("DELETE FROM credentials WHERE person = ?", (id,))


def remove(db: Transaction, id: str) -> None:
    """With all that is theirs; what they said in others' rooms stays."""
    for conversation in db.column("SELECT conversation FROM members WHERE person = ?", id):
        conversations.touch(db, conversation)
    for conversation in db.column("SELECT id FROM conversations WHERE owner = ?", id):
        conversations.delete(db, conversation)
    db.execute("INSERT OR IGNORE INTO forgotten VALUES (?)", (API_PREFIX + id,))  # the pages of their API calls
    db.execute("DELETE FROM people WHERE id = ?", (id,))
