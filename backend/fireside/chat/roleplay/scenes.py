"""Changes to a conversation's scene: its cast, its personas, its greetings and what is typed into it."""

import time

import msgspec
from msgspec.structs import replace

from fireside.chat import supervision
from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.library_items import ItemKind
from fireside.chat.records import MAX_NAME, PLAYER, Audience, CastMember, Message, Scene, as_witness
from fireside.chat.roleplay import greetings, house_items
from fireside.chat.roleplay.cast import LoadedScene, Speaker
from fireside.chat.roleplay.library import own_id
from fireside.chat.roleplay.message_macros import expand_message
from fireside.chat.store import conversations, messages, people, witnesses
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction

COLOURS = (
    *("#d9822b", "#3f8fd2", "#4fa36b", "#c75b9b", "#8a6fd6", "#2fa5a5", "#d4554f", "#a59a2e"),
    *("#6b7fd7", "#b5714a", "#7fae3c", "#e07a8c", "#5d93a8", "#b05fc4", "#c9a227", "#8b8b8b"),
)


class Participant(msgspec.Struct, frozen=True):
    id: str
    kind: ItemKind
    name: str
    portrait: str | None


def set_scene(db: Transaction, person: str, conversation: str, scene: Scene | None) -> None:
    """What is added must be the person's to use. What others have brought may stay."""
    state = conversations.state(db, conversation)
    old = state.scene or Scene(began=time.time())
    if scene:
        if state.kind != "chat":
            raise ConflictError("A notepad cannot have a scene. Start a chat for it.")
        for id in set(scene.characters) - set(old.characters):
            rows.usable(db, person, "character", id)
        for id in set(scene.lorebooks) - set(old.lorebooks):
            rows.usable(db, person, "lorebook", id)
        scene = replace(scene, cast=with_colours(scene.cast), began=old.began, variables=old.variables)
        scene = replace(scene, imported_until=old.imported_until)
    conversations.change(db, conversation, scene=scene)
    witnesses.set_away(db, conversation, state.away)
    if scene and not set(scene.characters).isdisjoint(old.characters):  # a whole new cast takes the story over
        _mark_latecomers(db, conversation, old)
    if scene and not {*scene.characters, *scene.lorebooks} <= {*old.characters, *old.lorebooks}:
        supervision.require_chosen(db, conversations.state(db, conversation))
    if scene and scene.cast and not old.cast:
        loaded = LoadedScene.load(db, conversations.state(db, conversation))
        if not state.title:
            conversations.change(db, conversation, title=", ".join(char.name for char in loaded.cast)[:MAX_NAME])
        if not state.leaf:
            greetings.add(db, conversation, loaded)


def _mark_latecomers(db: Transaction, conversation: str, old: Scene) -> None:
    """Whoever is added before anyone has answered the greeting is in time."""
    state = conversations.state(db, conversation)
    if state.leaf and messages.get(db, conversation, state.leaf).depth:
        for char in LoadedScene.load(db, state).cast:
            if char.id and char.id not in old.characters:
                witnesses.join_late(db, conversation, char.id, char.name)


def set_persona(db: Transaction, person: str, conversation: str, persona: str | None) -> None:
    """The greetings take the new name, unless the story has already gone on under another persona's."""
    before = greetings.scene_at_start(db, conversation)
    rows.set_persona(db, person, conversation, persona and rows.item(db, person, "persona", persona).id)
    conversations.touch(db, conversation)
    after, leaf = greetings.scene_at_start(db, conversation), conversations.state(db, conversation).leaf
    if after.host != before.host and leaf and not (before.host.id and messages.get(db, conversation, leaf).depth):
        greetings.readdress(db, conversation, before, after)


def copy_scene(db: Transaction, person: str, source: str, target: str) -> None:
    """For a fork. What others brought stays behind, since a fork would outlast their leave to use it."""
    original = conversations.get(db, person, source)
    rows.set_persona(db, person, target, original.persona)
    conversations.change(db, target, scene=original.scene and owned_part(db, person, original.scene))
    witnesses.set_away(db, target, own_audience(db, person, Audience(absent=original.away)).absent)


def own_audience(db: Transaction, person: str, audience: Audience) -> Audience:
    """For a person's own copy of what they witnessed, where the characters may have other ids."""

    def renamed(ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(own_id(db, person, "character", id) or id for id in ids)

    return Audience(renamed(audience.whisper), renamed(audience.absent)).including(as_witness(person))


def owned_part(db: Transaction, person: str, scene: Scene) -> Scene:
    """The scene with the person's own copies of what it names, or else the house library's, and without the rest."""

    def usable_id(kind: ItemKind, id: str) -> str | None:
        return own_id(db, person, kind, id) or (id if rows.is_usable(db, person, kind, id) else None)

    owned = {usable_id("character", member.character): member for member in scene.cast}
    cast = tuple(replace(member, character=id) for id, member in owned.items() if id)
    lorebooks = tuple(filter(None, (usable_id("lorebook", id) for id in scene.lorebooks)))
    background = scene.background and (own_id(db, person, "background", scene.background) or scene.background)
    return replace(scene, cast=with_colours(cast), lorebooks=lorebooks, background=background)


def delete_item(db: Transaction, id: str, borrowed: house_items.Borrowed) -> None:
    """Delete something of the library. No scene may go on naming it, since anyone could take its id."""
    house_items.withdraw(db, id, borrowed)
    for conversation in rows.conversations_naming(db, id):
        house_items.replace_in_scene(db, conversation, id, None)
    rows.delete(db, id)


def players(db: Transaction, conversation: str) -> list[Participant]:
    loaded = LoadedScene.load(db, conversations.state(db, conversation))
    listed = []
    for speaker in (*loaded.cast, *loaded.players.values()):
        if stored := rows.find(db, speaker.id):
            address = f"/api/conversations/{conversation}/players/{stored.id}/portrait?v={stored.portrait}"
            listed.append(Participant(stored.id, stored.kind, speaker.name, address if stored.portrait else None))
    return listed


def portrait(db: Transaction, conversation: str, id: str) -> bytes:
    if id not in (player.id for player in players(db, conversation)):
        raise NotFoundError("There is no such portrait.")
    return rows.thumbnail(db, id)


def with_speaker(message: Message, speaker: Speaker) -> Message:
    return replace(message, role=speaker.role, name=speaker.name, speaker=speaker.id)


def prepare_message(
    db: Transaction, person: str, conversation: str, message: Message, speaker_id: str | None
) -> Message:
    """A message that a person has written, under its speaker's name and with its macros expanded."""
    state = conversations.state(db, conversation)
    loaded = LoadedScene.load(db, state, (as_witness(person),))
    if speaker_id or (message.role == "user" and not message.name):
        message = with_speaker(message, loaded.speaker(person, speaker_id or PLAYER))
    reader = witnesses.Reader(db, person, conversation)
    last = reader.shown(messages.get(db, conversation, state.leaf)).content if state.leaf else ""
    expanded = expand_message(loaded, message, loaded.player(person), last)
    # A card may read a variable into the system prompt.
    return replace(expanded, variables=message.variables) if people.is_managed(db, person) else expanded


def with_colours(cast: tuple[CastMember, ...]) -> tuple[CastMember, ...]:
    free = (colour for colour in COLOURS if all(colour != member.colour for member in cast))
    return tuple(replace(member, colour=member.colour or next(free)) for member in cast)
