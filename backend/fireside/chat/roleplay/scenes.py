"""Changes to a conversation's scene: its cast, its personas, its greetings and what is typed into it."""

import secrets
import time
from dataclasses import replace as evolve

import msgspec
from msgspec.structs import replace

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.records import MAX_CAST, MAX_NAME, PLAYER, CastMember, Message, Scene
from fireside.chat.roleplay import prompt_text
from fireside.chat.roleplay.cast import CastCharacter, LoadedScene, Player, Speaker
from fireside.chat.roleplay.items import ItemKind
from fireside.chat.roleplay.library import own_id, own_ids
from fireside.chat.store import conversations, messages, tree
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.archive import Archived

COLOURS = (
    *("#d9822b", "#3f8fd2", "#4fa36b", "#c75b9b", "#8a6fd6", "#2fa5a5", "#d4554f", "#a59a2e"),
    *("#6b7fd7", "#b5714a", "#7fae3c", "#e07a8c", "#5d93a8", "#b05fc4", "#c9a227", "#8b8b8b"),
)
MAX_GREETINGS = 100


class Participant(msgspec.Struct, frozen=True):
    id: str
    kind: ItemKind
    name: str
    portrait: str | None


def set_scene(db: Transaction, person: str, conversation: str, scene: Scene | None) -> None:
    """What is added must be the person's own. What others have brought may stay."""
    state = conversations.state(db, conversation)
    old = state.scene or Scene(began=time.time())
    if scene:
        if state.kind != "chat":
            raise ConflictError("A notepad cannot have a scene. Start a chat for it.")
        for id in set(scene.characters) - set(old.characters):
            rows.item(db, person, "character", id)
        for id in set(scene.lorebooks) - set(old.lorebooks):
            rows.item(db, person, "lorebook", id)
        scene = replace(scene, cast=_coloured(scene.cast), began=old.began, variables=old.variables)
    conversations.change(db, conversation, scene=scene)
    if scene and scene.cast and not old.cast:
        loaded = LoadedScene.load(db, conversations.state(db, conversation))
        if not state.title:
            conversations.change(db, conversation, title=", ".join(char.name for char in loaded.cast)[:MAX_NAME])
        if not state.leaf:
            _greet(db, conversation, loaded)


def set_persona(db: Transaction, person: str, conversation: str, persona: str | None) -> None:
    rows.set_persona(db, person, conversation, persona and rows.item(db, person, "persona", persona).id)
    conversations.touch(db, conversation)


def copy_scene(db: Transaction, person: str, source: str, target: str) -> None:
    """For a fork. What others brought stays behind, since a fork would outlast their leave to use it."""
    original = conversations.get(db, person, source)
    rows.set_persona(db, person, target, original.persona)
    conversations.change(db, target, scene=original.scene and owned_part(db, person, original.scene))


def owned_part(db: Transaction, person: str, scene: Scene) -> Scene:
    """The scene with the person's own copies of what it names, and without the rest."""
    owned = {own_id(db, person, "character", member.character): member for member in scene.cast}
    cast = tuple(replace(member, character=id) for id, member in owned.items() if id)
    return replace(scene, cast=_coloured(cast), lorebooks=own_ids(db, person, "lorebook", scene.lorebooks))


def link_to_library(db: Transaction, person: str, archived: Archived, *, by_name: bool) -> Archived:
    """An imported conversation, played by the person's own characters: those with its ids, or with its names."""
    ids = {message.speaker for message in archived.messages if message.speaker}
    own = {id: own_id(db, person, "character", id) or own_id(db, person, "persona", id) or id for id in ids}
    said = [replace(each, speaker=own[each.speaker]) if each.speaker else each for each in archived.messages]
    scene, persona = archived.scene, archived.persona and own_id(db, person, "persona", archived.persona)
    if by_name:
        named = {("assistant", item.name): item.id for item in rows.listed(db, person, "character")}
        named |= {("user", item.name): item.id for item in rows.listed(db, person, "persona")}
        said = [replace(each, speaker=named.get((each.role, each.name or ""))) for each in said]
        cast = {each.speaker: CastMember(each.speaker) for each in said if each.speaker and each.role == "assistant"}
        if cast:
            scene = replace(scene or Scene(began=archived.created), cast=tuple(cast.values())[:MAX_CAST])
        persona = next((each.speaker for each in reversed(said) if each.role == "user"), None)
    return replace(archived, messages=tuple(said), persona=persona, scene=scene and owned_part(db, person, scene))


def delete_item(db: Transaction, id: str) -> None:
    """Delete something of the library. No scene may go on naming it, since anyone could take its id."""
    for conversation in rows.conversations_naming(db, id):
        if scene := conversations.state(db, conversation).scene:
            cast = tuple(member for member in scene.cast if member.character != id)
            scene = replace(scene, cast=cast, lorebooks=tuple(other for other in scene.lorebooks if other != id))
        conversations.change(db, conversation, scene=scene)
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
    """A message that a person has written, under its speaker's name and with its macros settled."""
    loaded = LoadedScene.load(db, conversations.state(db, conversation))
    if speaker_id or (message.role == "user" and not message.name):
        message = with_speaker(message, loaded.speaker(person, speaker_id or PLAYER))
    char = next((char for char in loaded.cast if char.id == message.speaker), None)
    return replace(message, content=_expand_macros(db, conversation, loaded, message, char, loaded.player(person)))


def _coloured(cast: tuple[CastMember, ...]) -> tuple[CastMember, ...]:
    free = (colour for colour in COLOURS if all(colour != member.colour for member in cast))
    return tuple(replace(member, colour=member.colour or next(free)) for member in cast)


def _greet(db: Transaction, conversation: str, loaded: LoadedScene) -> None:
    """One opening message, whose alternatives are every greeting of the cast. Those written for groups come first."""
    for_groups = [(char, text) for char in loaded.cast for text in char.card.group_only_greetings]
    usual = [(char, text) for char in loaded.cast for text in (char.card.first_mes, *char.card.alternate_greetings)]
    greetings = [(char, text) for char, text in for_groups * (len(loaded.cast) > 1) + usual if text.strip()]
    first = None
    for char, text in greetings[:MAX_GREETINGS]:
        message = with_speaker(
            Message(id=secrets.token_urlsafe(12), role="assistant", content=text, created=time.time()), char
        )
        content = _expand_macros(db, conversation if not first else None, loaded, message, char, loaded.host)
        added = tree.add(db, conversation, replace(message, content=content), beside=first)
        first = first or added
    if first:
        tree.select(db, conversation, first.id)


def _expand_macros(
    db: Transaction,
    conversation: str | None,
    loaded: LoadedScene,
    message: Message,
    char: CastCharacter | None,
    user: Player,
) -> str:
    """The message's text for good. Variables that it sets are kept with the `conversation`, if one is given."""
    from_cards: dict[str, str] = {}
    prompt_text.definitions(loaded, lambda each: loaded.macros(each, from_cards))
    leaf = conversation and conversations.state(db, conversation).leaf
    last = messages.get(db, conversation, leaf).content if conversation and leaf else ""
    before = from_cards | loaded.settings.variables
    macros = loaded.macros(char, dict(before), user=user.name, lastmessage=last)
    if user is not loaded.host:  # a guest may not read the cards
        macros = evolve(macros, texts={"persona": user.description})
    text = evolve(macros, moment=message.id, time=message.created, settled={}).expand(message.content, keep="comment")
    changed = {name: value for name, value in macros.variables.items() if before.get(name) != value}
    if changed and conversation:
        conversations.change(
            db, conversation, scene=replace(loaded.settings, variables=loaded.settings.variables | changed)
        )
    return text
