"""The house library: what people have offered to each other. Each thing stays its owner's, in its own table."""

from typing import Literal

import msgspec

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.store.transaction import Transaction

OfferKind = Literal["character", "lorebook", "preset", "collection"]

_OFFERABLE = """(
    SELECT kind, id, owner, name FROM library WHERE kind IN ('character', 'lorebook')
    UNION ALL SELECT 'preset', id, owner, name FROM presets
    UNION ALL SELECT 'collection', id, owner, name FROM collections
)"""


class Offer(msgspec.Struct, frozen=True):
    kind: OfferKind
    id: str
    name: str
    owner: str
    owner_name: str


def usable(table: str, kind: str, person: str = "?1") -> str:
    """The SQL condition that a person may use a row of `table`. `kind` and `person` are SQL expressions.

    A managed account uses only what is chosen for it, and of its own things those that do not instruct the model.
    """
    return f"""(
        (
            {table}.owner = {person}
            OR ({kind}, {table}.id, {table}.owner) IN (SELECT o.kind, o.id, o.owner FROM offers o)
        )
        AND (
            (SELECT p.role != 'managed' FROM people p WHERE p.id = {person})
            OR ({table}.owner = {person} AND {kind} NOT IN ('character', 'lorebook'))
            OR ({person}, {kind}, {table}.id) IN (SELECT c.person, c.kind, c.id FROM choices c)
        )
    )"""


def listed(db: Transaction, person: str) -> list[Offer]:
    """Those that the person may use, and their own."""
    sql = f"""
        SELECT kind, offers.id, things.name, owner, people.name FROM offers
        JOIN {_OFFERABLE} things USING (kind, id, owner) JOIN people ON people.id = owner
        WHERE owner = ?1 OR {usable("offers", "offers.kind")} ORDER BY things.name COLLATE NOCASE
    """
    return [Offer(*row) for row in db.execute(sql, (person,))]


def get(db: Transaction, person: str, kind: OfferKind, id: str) -> Offer:
    for offer in listed(db, person):
        if (offer.kind, offer.id) == (kind, id):
            return offer
    raise NotFoundError(f"The house library has no such {kind}.")


def add(db: Transaction, person: str, kind: OfferKind, id: str) -> None:
    if not db.one(f"SELECT 1 FROM {_OFFERABLE} WHERE kind = ? AND id = ? AND owner = ?", kind, id, person):
        raise NotFoundError(f"You have no such {kind}.")
    # Two people's presets have one id if they came from one file.
    if db.one("SELECT 1 FROM offers WHERE kind = ? AND id = ? AND owner != ?", kind, id, person):
        raise ConflictError(f"Someone else has offered this {kind} already. Save yours under a new name first.")
    db.execute("INSERT OR IGNORE INTO offers VALUES (?, ?, ?)", (kind, id, person))


def remove(db: Transaction, owner: str, kind: str, id: str) -> bool:
    """False if it was not offered."""
    return db.execute("DELETE FROM offers WHERE (owner, kind, id) = (?, ?, ?)", (owner, kind, id)).rowcount > 0
