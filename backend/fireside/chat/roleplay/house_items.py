"""Copying and withdrawing the characters and lorebooks of the house library."""

import secrets

from msgspec.structs import replace

from fireside.chat.roleplay import library
from fireside.chat.store import catalogue, conversations, default_presets, managed, offers, recasting
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction


def copy(db: Transaction, person: str, id: str) -> str:
    """A character comes with its lorebooks. One that the person has already is not copied again."""
    stored, record = rows.find(db, id), rows.take(db, id)
    assert stored
    if stored.kind == "lorebook" and (same := rows.find_duplicate(db, person, record)):
        return same
    lorebooks = tuple(dict.fromkeys(copy(db, person, book) for book in record.lorebooks))
    record = replace(record, id=secrets.token_urlsafe(12), lorebooks=lorebooks)
    thumbnail = rows.thumbnail(db, id) if stored.portrait else None
    library.add(db, person, library.ValidRecord(record, library.parsed(stored).content, thumbnail, keeps_id=True))
    return record.id


def withdraw(db: Transaction, id: str) -> None:
    """If it is offered. Whoever uses it goes on with a copy of their own, so its owner's later edits are private."""
    if (stored := rows.find(db, id)) and offers.remove(db, stored.owner, stored.kind, id):
        users = {conversations.state(db, each).owner for each in rows.conversations_naming(db, id)}
        users |= {each.owner for each in rows.characters_with(db, id)}
        for person in users - {stored.owner}:
            _hand_over(db, person, id)
        guests = [each for room in rows.conversations_naming(db, id) for each in managed.members(db, room)]
        managed.unchoose(db, stored.kind, id, but=guests)  # who go on in its owner's rooms


def _hand_over(db: Transaction, person: str, id: str) -> None:
    own = copy(db, person, id)
    if preset := default_presets.by_character(db, person).get(id):
        default_presets.set_for_character(db, person, own, preset)
    if id in catalogue.favourites(db, person):
        catalogue.set_favourite(db, person, [own], favourite=True)

    def renamed(ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(own if each == id else each for each in ids))

    for conversation in rows.conversations_naming(db, id):
        state = conversations.state(db, conversation)
        if state.owner == person and (scene := state.scene):
            cast = tuple(replace(each, character=own) if each.character == id else each for each in scene.cast)
            conversations.change(db, conversation, scene=replace(scene, cast=cast, lorebooks=renamed(scene.lorebooks)))
            recasting.recast(db, conversation, id, own)
            for member in managed.members(db, conversation):
                managed.choose_copy(db, member, id, own)
    for character in rows.characters_with(db, id):
        if character.owner == person:
            rows.set_lorebooks(db, character.id, renamed(character.lorebooks))
