"""The built-in preset, and which preset a new conversation or a character's turn gets."""

from typing import Any

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from fireside.chat.commands import Command
from fireside.chat.errors import NotFoundError
from fireside.chat.records import Id, Preset, Scene, Settings
from fireside.chat.store import conversations, default_presets, library, people, preferences
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction
from fireside.chat.supervision import open_settings

STORY = Preset("story", "Story", Settings(sampling={"dry_multiplier": 0.8, "min_p": 0.05}))
_OF_THE_CONVERSATION = ("adapter", "logprobs")  # cached pages belong to the one, and the page's switch sets the other


class Defaults(msgspec.Struct, frozen=True):
    """Ids of presets. None is the model's own defaults."""

    chat: Id | None = None
    scene: Id | None = STORY.id
    characters: dict[Id, Id] = {}


class DefaultsChange(Command, frozen=True):
    chat: Id | UnsetType | None = UNSET
    scene: Id | UnsetType | None = UNSET
    characters: dict[Id, Id | None] = {}  # only these change


def available(db: Transaction, person: str) -> dict[str, Preset]:
    """The house library's, the built-in one and the person's own. Of two with one id, the later counts."""
    listed = *preferences.offered_presets(db, person), STORY, *preferences.presets(db, person)
    if people.is_managed(db, person):
        return {each.id: replace(each, settings=open_settings(each.settings)) for each in listed}
    return {each.id: each for each in listed}


def defaults(db: Transaction, person: str) -> Defaults:
    """The choice of a deleted preset is kept but not used, so that undoing the deletion brings it back."""
    known = available(db, person)
    uses = {use: id for use, id in default_presets.by_use(db, person).items() if id is None or id in known}
    characters = {each: id for each, id in default_presets.by_character(db, person).items() if id in known}
    return Defaults(uses.get("chat"), uses.get("scene", STORY.id), characters)


def change_defaults(db: Transaction, person: str, change: DefaultsChange) -> None:
    if {change.chat, change.scene, *change.characters.values()} - {None, UNSET, *available(db, person)}:
        raise NotFoundError("There is no such preset.")
    if change.chat is not UNSET:
        default_presets.set_for_use(db, person, "chat", change.chat)
    if change.scene is not UNSET:
        default_presets.set_for_use(db, person, "scene", change.scene)
    for character, preset in change.characters.items():
        default_presets.set_for_character(db, person, library.usable(db, person, "character", character).id, preset)


def adopt_defaults(db: Transaction, person: str, imported: Defaults) -> None:
    """Only where the person has made no choice of their own. Its characters must be theirs."""
    uses: dict[default_presets.Use, str | None] = {"chat": imported.chat, "scene": imported.scene}
    for use, id in (uses | default_presets.by_use(db, person)).items():
        if id != getattr(Defaults(), use):
            default_presets.set_for_use(db, person, use, id)
    for character, id in (imported.characters | default_presets.by_character(db, person)).items():
        default_presets.set_for_character(db, person, character, id)


def starting_settings(db: Transaction, person: str, scene: Scene | None) -> Settings:
    """A scene with one character begins with that character's preset. No preset chooses the model."""
    chosen, cast = defaults(db, person), scene.characters if scene else []
    own = chosen.characters.get(cast[0]) if len(cast) == 1 else None
    id = own or (chosen.scene if cast else chosen.chat)
    return replace(available(db, person)[id].settings, model=None) if id else Settings()


def follow_cast(db: Transaction, person: str, state: State, scene: Scene | None) -> None:
    """While nobody has touched the settings that it began with, they are those that its new cast would begin with."""
    before, after = (
        replace(starting_settings(db, person, each), model=state.settings.model) for each in (state.scene, scene)
    )
    if state.settings == before:
        conversations.change(db, state.id, settings=after)


def sampling_in_group(db: Transaction, state: State, speaker: str | None) -> dict[str, Any]:
    """A group shares one prompt, so of a character's preset only the sampling applies."""
    is_group = state.scene and len(state.scene.cast) > 1
    id = is_group and default_presets.by_character(db, state.owner).get(speaker or "")
    preset = available(db, state.owner).get(id) if id else None
    sampling = preset.settings.sampling if preset else {}
    return {name: value for name, value in sampling.items() if name not in _OF_THE_CONVERSATION}
