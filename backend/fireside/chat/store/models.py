"""What is remembered of each model: its options, its settings, and who may name it."""

import time
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from fireside.chat.records import Id
from fireside.chat.store.transaction import AMONG, Transaction, to_json
from fireside.options import ModelOptions
from fireside.worker.choice import ModelSettings


class ModelUsers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Beside the administrators. Everyone may use the current model."""

    everyone: bool = False
    people: Annotated[tuple[Id, ...], Meta(max_length=1000)] = ()


def options(db: Transaction) -> dict[str, ModelOptions]:
    """The one that was last the current model comes first."""
    rows = db.execute("SELECT model, options FROM models ORDER BY used DESC")
    return {model: msgspec.json.decode(saved, type=ModelOptions) for model, saved in rows}


def save_options(db: Transaction, model: str, saved: ModelOptions) -> None:
    _update(db, model, "options", to_json(saved))


def mark_current(db: Transaction, model: str) -> None:
    _update(db, model, "used", time.time())


def settings(db: Transaction) -> dict[str, ModelSettings]:
    rows = db.execute("SELECT model, settings FROM models")
    return {model: msgspec.json.decode(saved, type=ModelSettings) for model, saved in rows}


def save_settings(db: Transaction, model: str, saved: ModelSettings) -> None:
    _update(db, model, "settings", to_json(saved))


def users(db: Transaction, model: str) -> ModelUsers:
    people = db.column("SELECT person FROM model_users WHERE model = ? ORDER BY person", model)
    return ModelUsers(bool(db.one("SELECT for_everyone FROM models WHERE model = ?", model)), tuple(people))


def save_users(db: Transaction, model: str, saved: ModelUsers) -> None:
    """Anyone who has been removed meanwhile is left out."""
    _update(db, model, "for_everyone", saved.everyone)
    db.execute("DELETE FROM model_users WHERE model = ?", (model,))
    sql = f"INSERT INTO model_users SELECT ?, id FROM people WHERE id {AMONG}"
    db.execute(sql, (model, to_json(saved.people)))


def granted(db: Transaction, person: str) -> set[str]:
    sql = "SELECT model FROM models WHERE for_everyone UNION SELECT model FROM model_users WHERE person = ?"
    return set(db.column(sql, person))


def named_for(db: Transaction, person: str) -> set[str]:
    """Those granted to the person by name. For a managed account, these are the chosen models."""
    return set(db.column("SELECT model FROM model_users WHERE person = ?", person))


def set_named_for(db: Transaction, person: str, chosen: Iterable[str]) -> None:
    db.execute("DELETE FROM model_users WHERE person = ?", (person,))
    for model in chosen:
        _add(db, model)
        db.execute("INSERT OR IGNORE INTO model_users VALUES (?, ?)", (model, person))


def _add(db: Transaction, model: str) -> None:
    db.execute("INSERT OR IGNORE INTO models (model, options, used) VALUES (?, '{}', 0)", (model,))


def _update(db: Transaction, model: str, column: str, value: object) -> None:
    _add(db, model)
    db.execute(f"UPDATE models SET {column} = ? WHERE model = ?", (value, model))
