"""Presets."""

import msgspec

from fireside.chat.records import Preset, Settings
from fireside.chat.store.transaction import Transaction, to_json


def presets(db: Transaction, person: str) -> list[Preset]:
    rows = db.execute("SELECT id, name, settings FROM presets WHERE owner = ? ORDER BY name COLLATE NOCASE", (person,))
    return [Preset(id, name, msgspec.json.decode(settings, type=Settings)) for id, name, settings in rows]


def save_preset(db: Transaction, person: str, preset: Preset) -> None:
    values = (person, preset.id, preset.name, to_json(preset.settings))
    db.execute("INSERT OR REPLACE INTO presets VALUES (?, ?, ?, ?)", values)


def delete_preset(db: Transaction, person: str, id: str) -> None:
    db.execute("DELETE FROM presets WHERE owner = ? AND id = ?", (person, id))
