"""Ties imported conversations to the library, whether their cards and lorebooks come before them or after."""

from typing import NamedTuple

from msgspec.structs import replace

from fireside.chat import presets
from fireside.chat.ids import new_id
from fireside.chat.library_items import Item, Persona
from fireside.chat.records import MAX_CAST, MAX_LOREBOOKS, CastMember, Scene, Settings
from fireside.chat.roleplay import library, scenes
from fireside.chat.roleplay.fields import one_line
from fireside.chat.store import conversations, pending_links
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.archive import Archived

_UNNAMED_PLAYER = "User"


class Links(NamedTuple):
    """What a conversation knows only by name, besides the speakers of its replies."""

    player: str | None = None
    lorebook: str | None = None
    # Addresses in SillyTavern, which only its user folder can resolve.
    portrait: str | None = None
    background: str | None = None


def unknown_speakers(archived: Archived) -> list[str]:
    """Their names, in the order in which they first spoke."""
    unknown = (each for each in archived.messages if each.role == "assistant" and not (each.hidden or each.speaker))
    return list(dict.fromkeys(each.name for each in unknown if each.name))


def make_persona(db: Transaction, person: str, links: Links) -> Item | None:
    """For the player, unless there is one of that name."""
    if (player := one_line(links.player or "")) in ("", _UNNAMED_PLAYER) or rows.named(db, person, "persona", player):
        return None
    library.edit(db, person, "persona", id := new_id(), Persona(name=player))
    return rows.item(db, person, "persona", id)


def speakers(
    db: Transaction, person: str, archived: Archived, names: list[str], links: Links
) -> dict[tuple[str, str | None], str]:
    """By role and name, those whom the library has. Set as the messages are stored, they spare `resolve` a rewrite."""
    room = MAX_CAST - len(archived.scene.cast if archived.scene else ())
    cards = [(name, id) for name in names if (id := rows.named(db, person, "character", name))]
    found: dict[tuple[str, str | None], str] = {("assistant", name): id for name, id in cards[:room]}
    if persona := rows.named(db, person, "persona", player := one_line(links.player or "")):
        found["user", player] = persona
    return found


def link_by_name(db: Transaction, person: str, id: str, names: list[str], links: Links) -> None:
    """Notes the cards and the lorebook that conversation `id` wants."""
    for name in names:
        pending_links.add(db, id, "character", name)
    _take_default_preset(db, person, id)
    pending_links.add(db, id, "lorebook", one_line(links.lorebook or ""))
    if persona := rows.named(db, person, "persona", one_line(links.player or "")):
        rows.set_persona(db, person, id, persona)


def resolve(db: Transaction, person: str) -> None:
    """Gives each conversation what it has been waiting for and the library now has."""
    for conversation, kind, name, item in pending_links.take_resolved(db, person):
        scene = conversations.state(db, conversation).scene or Scene()
        if kind == "lorebook":
            scene = replace(scene, lorebooks=tuple(dict.fromkeys((*scene.lorebooks, item)))[:MAX_LOREBOOKS])
        elif item not in scene.characters and len(scene.cast) < MAX_CAST:
            pending_links.set_speaker(db, conversation, name, item)
            order = {speaker: place for place, speaker in enumerate(pending_links.speakers(db, conversation))}
            cast = sorted((*scene.cast, CastMember(item)), key=lambda member: order.get(member.character, len(order)))
            scene = replace(scene, cast=scenes.with_colours(tuple(cast)))
        conversations.change(db, conversation, scene=scene)
        _take_default_preset(db, person, conversation)


def _take_default_preset(db: Transaction, person: str, conversation: str) -> None:
    """Such a file holds no settings but a system prompt, so once it has a cast it goes on as a new scene would."""
    state = conversations.state(db, conversation)
    if state.scene and state.scene.cast and replace(state.settings, system_prompt="") == Settings():
        default = presets.starting_settings(db, person, state.scene)
        system_prompt = state.settings.system_prompt or default.system_prompt
        conversations.change(db, conversation, settings=replace(default, system_prompt=system_prompt))
