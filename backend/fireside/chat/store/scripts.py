"""A person's own regex scripts, which act in all of their scenes."""

from collections.abc import Sequence

import msgspec

from fireside.chat.records import Script
from fireside.chat.store.transaction import Transaction, to_json


def identity(script: Script) -> bytes:
    """The same for two that do the same, since a script that is there twice would act twice."""
    return msgspec.json.encode(msgspec.structs.replace(script, name="", enabled=True, source={}))


def of_person(db: Transaction, person: str) -> list[Script]:
    return msgspec.json.decode(db.one("SELECT scripts FROM scripts WHERE owner = ?", person) or "[]", type=list[Script])


def save(db: Transaction, person: str, scripts: Sequence[Script]) -> None:
    if len(scripts) < len(of_person(db, person)):  # which has the old ones erased
        db.execute("DELETE FROM scripts WHERE owner = ?", (person,))
    db.execute("INSERT OR REPLACE INTO scripts VALUES (?, ?)", (person, to_json(scripts)))
