"""Copying and withdrawing the characters and lorebooks of the house library."""

from msgspec.structs import replace

from fireside.chat.ids import new_id
from fireside.chat.roleplay import library
from fireside.chat.store import catalogue, conversations, default_presets, managed, offers, recasting
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction

# What temporary scenes use, by their owner and its id, and the id that each is to go on with.
Borrowed = dict[tuple[str, str], str]


def copy(db: Transaction, person: str, id: str) -> str:
    """A character comes with its lorebooks. One that the person has already is not copied again."""
    stored, record = rows.find(db, id), rows.take(db, id)
    assert stored
    if stored.kind == "lorebook" and (same := rows.find_duplicate(db, person, record)):
        return same
    lorebooks = tuple(dict.fromkeys(copy(db, person, book) for book in record.lorebooks))
    record = replace(record, id=new_id(), lorebooks=lorebooks)
    thumbnail = rows.thumbnail(db, id) if stored.portrait else None
    library.add(db, person, library.ValidRecord(record, library.parsed(stored).content, thumbnail, keeps_id=True))
    return record.id


def withdraw(db: Transaction, id: str, borrowed: Borrowed) -> None:
    """If it is offered. Whoever uses it goes on with a copy of their own, so its owner's later edits are private."""
    if (stored := rows.find(db, id)) and offers.remove(db, stored.owner, stored.kind, id):
        users = {conversations.state(db, each).owner for each in rows.conversations_naming(db, id)}
        users |= {each.owner for each in rows.characters_with(db, id)}
        users |= {person for person, used in borrowed if used == id}
        for person in users - {stored.owner}:
            own = _hand_over(db, person, id)
            if (person, id) in borrowed:
                borrowed[person, id] = own
                managed.choose_copy(db, person, id, own)
        guests = [each for room in rows.conversations_naming(db, id) for each in managed.members(db, room)]
        managed.unchoose(db, stored.kind, id, but=guests)  # who go on in its owner's rooms


def replace_in_scene(db: Transaction, conversation: str, id: str, new: str | None) -> None:
    """With no `new`, the scene goes on without it."""
    if scene := conversations.state(db, conversation).scene:
        members = (each if each.character != id else new and replace(each, character=new) for each in scene.cast)
        scene = replace(scene, cast=tuple(filter(None, members)), lorebooks=_renamed(scene.lorebooks, id, new))
    conversations.change(db, conversation, scene=scene)
    if new:
        recasting.recast(db, conversation, id, new)


def _hand_over(db: Transaction, person: str, id: str) -> str:
    own = copy(db, person, id)
    if preset := default_presets.by_character(db, person).get(id):
        default_presets.set_for_character(db, person, own, preset)
    if id in catalogue.favourites(db, person):
        catalogue.set_favourite(db, person, [own], favourite=True)
    for conversation in rows.conversations_naming(db, id):
        if conversations.state(db, conversation).owner == person:
            replace_in_scene(db, conversation, id, own)
            for member in managed.members(db, conversation):
                managed.choose_copy(db, member, id, own)
    for character in rows.characters_with(db, id):
        if character.owner == person:
            rows.set_lorebooks(db, character.id, _renamed(character.lorebooks, id, own))
    return own


def _renamed(ids: tuple[str, ...], old: str, new: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (new if each == old else each for each in ids))))
