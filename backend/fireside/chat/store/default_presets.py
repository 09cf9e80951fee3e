"""The ids of the presets that a person has chosen for new chats, for new scenes and for single characters."""

from typing import Literal

from fireside.chat.store.transaction import Transaction

Use = Literal["chat", "scene"]


def by_use(db: Transaction, person: str) -> dict[Use, str | None]:
    return dict(db.execute("SELECT kind, preset FROM default_presets WHERE owner = ?", (person,)).fetchall())


def by_character(db: Transaction, person: str) -> dict[str, str]:
    return dict(db.execute("SELECT character, preset FROM character_presets WHERE owner = ?", (person,)).fetchall())


def set_for_use(db: Transaction, person: str, use: Use, preset: str | None) -> None:
    db.execute("INSERT OR REPLACE INTO default_presets VALUES (?, ?, ?)", (person, use, preset))


def set_for_character(db: Transaction, person: str, character: str, preset: str | None) -> None:
    db.execute("DELETE FROM character_presets WHERE owner = ? AND character = ?", (person, character))
    if preset:
        db.execute("INSERT INTO character_presets VALUES (?, ?, ?)", (person, character, preset))
