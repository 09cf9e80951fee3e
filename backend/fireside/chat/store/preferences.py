"""Presets."""

import msgspec

from fireside.chat.records import Preset, Settings
from fireside.chat.store import offers
from fireside.chat.store.transaction import Transaction, to_json


def presets(db: Transaction, person: str) -> list[Preset]:
    sql = "SELECT id, name, settings, kind FROM presets WHERE owner = ? ORDER BY name COLLATE NOCASE"
    rows = db.execute(sql, (person,))
    return [Preset(id, name, msgspec.json.decode(settings, type=Settings), kind) for id, name, settings, kind in rows]


def offered_presets(db: Transaction, person: str) -> list[Preset]:
    """Other people's, which the person may use."""
    offered = {(each.owner, each.id) for each in offers.listed(db, person) if each.kind == "preset"}
    owners = sorted({owner for owner, _ in offered} - {person})
    return [each for owner in owners for each in presets(db, owner) if (owner, each.id) in offered]


def save_preset(db: Transaction, person: str, preset: Preset) -> None:
    values = (person, preset.id, preset.name, to_json(preset.settings), preset.kind)
    db.execute("INSERT OR REPLACE INTO presets (owner, id, name, settings, kind) VALUES (?, ?, ?, ?, ?)", values)


def delete_preset(db: Transaction, person: str, id: str) -> None:
    db.execute("DELETE FROM presets WHERE owner = ? AND id = ?", (person, id))
