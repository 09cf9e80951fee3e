"""Copying and withdrawing whatever is offered to the household."""

from msgspec.structs import replace

from fireside.chat import presets
from fireside.chat.ids import new_id
from fireside.chat.roleplay import house_items
from fireside.chat.store import collections, offers, people, preferences, projects
from fireside.chat.store.collections import Collection
from fireside.chat.store.offers import Offer
from fireside.chat.store.transaction import Transaction


def copy(db: Transaction, person: str, offer: Offer) -> str:
    """Returns the id of the person's own copy."""
    if offer.kind == "preset":
        (preset,) = (each for each in preferences.presets(db, offer.owner) if each.id == offer.id)
        preferences.save_preset(db, person, replace(preset, id=(id := new_id())))
        return id
    if offer.kind == "collection":
        return _copy_collection(db, person, collections.get(db, person, offer.id))
    return house_items.copy(db, person, offer.id)


def withdraw(db: Transaction, offer: Offer, borrowed: house_items.Borrowed) -> None:
    if offer.kind == "preset":
        withdraw_preset(db, offer.owner, offer.id)
    elif offer.kind == "collection":
        withdraw_collection(db, offer.owner, offer.id)
    else:
        house_items.withdraw(db, offer.id, borrowed)


def withdraw_preset(db: Transaction, owner: str, id: str) -> None:
    """If it is offered. A conversation holds a preset's values, so only those whose default it is need a copy."""
    chosen = {each.id: presets.defaults(db, each.id) for each in people.everyone(db) if each.id != owner}
    users = (person for person, each in chosen.items() if id in (each.chat, each.scene, *each.characters.values()))
    copies = {person: presets.available(db, person)[id] for person in users if id != presets.STORY.id}
    if offers.remove(db, owner, "preset", id):
        for person, preset in copies.items():
            preferences.save_preset(db, person, preset)


def withdraw_collection(db: Transaction, owner: str, id: str) -> None:
    """If it is offered. Other people's projects draw on copies instead."""
    collection, copies = collections.get(db, owner, id), {owner: id}
    for project_id, person in collections.drawing_on(db, id):
        if person not in copies:
            copies[person] = _copy_collection(db, person, collection)
        project = projects.get(db, person, project_id)
        drawn = [copies[person] if each == id else each for each in project.collections]
        projects.save(db, person, replace(project, collections=drawn))
    offers.remove(db, owner, "collection", id)


def withdraw_all(db: Transaction, person: str, borrowed: house_items.Borrowed) -> None:
    for offer in offers.listed(db, person):
        if offer.owner == person:
            withdraw(db, offer, borrowed)


def _copy_collection(db: Transaction, person: str, collection: Collection) -> str:
    """As a new project's. The passages are shared, so nothing is indexed again."""
    projects.create(db, person, id := new_id(), collection.name)
    collections.add_documents(db, id, collection.documents)
    return id
