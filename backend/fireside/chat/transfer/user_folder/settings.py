"""What is read of `settings.json`. It also holds addresses and passwords, which are not."""

import json
from collections.abc import Container
from contextlib import suppress
from typing import Any

import msgspec

from fireside.chat.records import Count
from fireside.chat.roleplay.fields import Document, Field, Skip, look_up, read_fields

_IN_PROMPT = (0, 1)
_SAMPLERS = {"openai": "oai_settings", "textgenerationwebui": "textgenerationwebui_settings", "novel": "nai_settings"}
# The settings in use spell these differently from a preset's file.
_IN_A_PRESET = {
    "temp_openai": "temperature",
    "freq_pen_openai": "frequency_penalty",
    "pres_pen_openai": "presence_penalty",
    "preset_settings_openai": "name",
}


class Tag(msgspec.Struct):
    id: str | int
    name: str


class PersonaDetails(msgspec.Struct):
    description: str | None = None
    position: int | None = None
    lorebook: str | None = None

    @property
    def has_own_place(self) -> bool:
        return bool(self.description) and self.position not in (None, *_IN_PROMPT)


class ExtraBooks(msgspec.Struct, rename="camel"):
    name: str  # of the card's file, without its suffix
    extra_books: list[str] = []


class UserSettings(msgspec.Struct):
    personas: dict[str, str] = {}  # names, by their pictures' files
    details: dict[str, PersonaDetails] = {}
    tags: list[Tag] = []
    tag_map: dict[str, list[str | int | None]] = {}  # ids of tags, by cards' files
    global_worlds: list[str] = []
    extra_books: list[ExtraBooks] = []
    scan_depth: Count = 2
    scripts: list[Document] = []
    variables: dict[str, Any] = {}

    def tag_names(self, ids: Container[object]) -> list[str]:
        return [tag.name for tag in self.tags if tag.id in ids]


_FIELDS = {
    "personas": Field("power_user.personas"),
    "details": Field("power_user.persona_descriptions"),
    "tags": Field("tags"),
    "tag_map": Field("tag_map"),
    "global_worlds": Field("world_info_settings.world_info.globalSelect"),
    "extra_books": Field("world_info_settings.world_info.charLore"),
    "scan_depth": Field("world_info_settings.world_info_depth"),
    "scripts": Field("extension_settings.regex"),
    "variables": Field("extension_settings.variables.global"),
}


def read_settings(document: Document, skip: Skip) -> UserSettings:
    for name in ("use_group_scoring", "case_sensitive", "min_activations"):
        if look_up(document, f"world_info_settings.world_info_{name}"):
            skip(f"The setting world_info_{name}, for all lore at once")
    if look_up(document, "extension_settings.note.default") or look_up(document, "extension_settings.note.chara"):
        skip("The default author's note, and those for characters")
    return read_fields(document, UserSettings, _FIELDS, skip)


def presets_in_use(document: Document) -> list[Document]:
    """With any changes that were never saved to their files."""
    api = str(document.get("main_api"))
    sampler = _object(document.get(_SAMPLERS.get(api, "kai_settings")))
    with suppress(ValueError, RecursionError):
        sampler |= {"stop": json.loads(str(look_up(document, "power_user.custom_stopping_strings")))}
    if api == "openai":
        return [{_IN_A_PRESET.get(name, name.removesuffix("_openai")): value for name, value in sampler.items()}]
    user = _object(document.get("power_user"))
    templates = [_object(user.get(name)) for name in ("instruct", "context", "sysprompt")]
    return [
        sampler | {"genamt": document.get("amount_gen")},
        *(each for each in templates if each.get("enabled", True)),
    ]


def _object(value: Any) -> Document:
    return dict(value) if isinstance(value, dict) else {}
