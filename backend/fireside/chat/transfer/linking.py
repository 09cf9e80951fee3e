"""Ties imported conversations to the library, whether their cards and lorebooks come before them or after."""

import secrets
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from fireside.chat import presets
from fireside.chat.library_items import Item, Persona
from fireside.chat.records import MAX_CAST, MAX_LOREBOOKS, Audience, CastMember, Scene, Settings
from fireside.chat.roleplay import library, scenes
from fireside.chat.roleplay.fields import one_line
from fireside.chat.roleplay.library import own_id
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


def with_own_ids(db: Transaction, person: str, archived: Archived) -> Archived:
    """The person's copies of what it names by id may have other ids."""
    ids = {message.speaker for message in archived.messages if message.speaker}
    own = {id: own_id(db, person, "character", id) or own_id(db, person, "persona", id) or id for id in ids}
    own_audience = cache(partial(scenes.own_audience, db, person))
    return replace(
        archived,
        messages=tuple(
            replace(each, speaker=each.speaker and own[each.speaker], audience=own_audience(each.audience))
            for each in archived.messages
        ),
        away=own_audience(Audience(absent=archived.away)).absent,
        persona=archived.persona and own_id(db, person, "persona", archived.persona),
        scene=archived.scene and scenes.owned_part(db, person, archived.scene),
    )


def link_by_name(db: Transaction, person: str, id: str, archived: Archived, links: Links) -> Item | None:
    """Notes the cards and the lorebook that conversation `id` wants. Returns the persona, if one had to be made."""
    unknown = (each for each in archived.messages if each.role == "assistant" and not (each.hidden or each.speaker))
    for name in dict.fromkeys(each.name for each in unknown):
        pending_links.add(db, id, "character", name)
    _take_default_preset(db, person, id)
    pending_links.add(db, id, "lorebook", one_line(links.lorebook or ""))
    player = one_line(links.player or "")
    if not (persona := rows.named(db, person, "persona", player)) and player in ("", _UNNAMED_PLAYER):
        return None
    made = None
    if not persona:
        library.edit(db, person, "persona", persona := secrets.token_urlsafe(12), Persona(name=player))
        made = rows.item(db, person, "persona", persona)
    rows.set_persona(db, person, id, persona)
    pending_links.set_speaker(db, id, "user", player, persona)
    return made


def resolve(db: Transaction, person: str) -> None:
    """Gives each conversation what it has been waiting for and the library now has."""
    for conversation, kind, name, item in pending_links.take_resolved(db, person):
        scene = conversations.state(db, conversation).scene or Scene()
        if kind == "lorebook":
            scene = replace(scene, lorebooks=tuple(dict.fromkeys((*scene.lorebooks, item)))[:MAX_LOREBOOKS])
        elif item not in scene.characters and len(scene.cast) < MAX_CAST:
            pending_links.set_speaker(db, conversation, "assistant", name, item)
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
