"""Copying and withdrawing whatever is offered to the household."""

import secrets

from msgspec.structs import replace

from fireside.chat import presets
from fireside.chat.roleplay import house_items
from fireside.chat.store import offers, people, preferences
from fireside.chat.store.offers import Offer
from fireside.chat.store.transaction import Transaction


def copy(db: Transaction, person: str, offer: Offer) -> str:
    """Returns the id of the person's own copy."""
    if offer.kind == "preset":
        (preset,) = (each for each in preferences.presets(db, offer.owner) if each.id == offer.id)
        preferences.save_preset(db, person, replace(preset, id=(id := secrets.token_urlsafe(12))))
        return id
    return house_items.copy(db, person, offer.id)


def withdraw(db: Transaction, offer: Offer) -> None:
    if offer.kind == "preset":
        withdraw_preset(db, offer.owner, offer.id)
    else:
        house_items.withdraw(db, offer.id)


def withdraw_preset(db: Transaction, owner: str, id: str) -> None:
    """If it is offered. A conversation holds a preset's values, so only those whose default it is need a copy."""
    chosen = {each.id: presets.defaults(db, each.id) for each in people.everyone(db) if each.id != owner}
    users = (person for person, each in chosen.items() if id in (each.chat, each.scene, *each.characters.values()))
    copies = {person: presets.available(db, person)[id] for person in users if id != presets.STORY.id}
    if offers.remove(db, owner, "preset", id):
        for person, preset in copies.items():
            preferences.save_preset(db, person, preset)


def withdraw_all(db: Transaction, person: str) -> None:
    for offer in offers.listed(db, person):
        if offer.owner == person:
            withdraw(db, offer)
