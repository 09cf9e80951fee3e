"""Fireside's own JSON export."""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from fireside.chat.records import Preset
from fireside.chat.roleplay import library
from fireside.chat.roleplay.items import Record
from fireside.chat.transfer import archive
from fireside.chat.transfer.archive import Archived
from fireside.chat.transfer.importers.base import ParsedFile, convert, usable_sampling
from fireside.text.chat_format import PROMPT_FORMATS

NAME = "Fireside"

HasSettings = TypeVar("HasSettings", Archived, Preset)


class _Export(msgspec.Struct):
    conversations: list[Any]
    presets: list[Preset] = []
    lorebooks: list[Record] = []
    characters: list[Record] = []
    personas: list[Record] = []


def recognizes(values: list[Any]) -> bool:
    return bool(values[0].get("format") == archive.FORMAT)


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    for value in values:
        if convert(value.get("version"), int) > archive.VERSION:
            raise msgspec.ValidationError("a newer Fireside wrote it, so upgrade this one")
        export = convert(value, _Export)
        parsed.read_each(export.conversations, lambda item: _checked(convert(item, Archived), parsed))
        parsed.presets += [_checked(preset, parsed) for preset in export.presets]
        for record in (*export.lorebooks, *export.characters, *export.personas):
            parsed.library.append(library.validate(record, record.name, parsed.skip)._replace(keeps_id=True))


def _checked(holder: HasSettings, parsed: ParsedFile) -> HasSettings:
    settings = holder.settings
    if settings.prompt_format not in (None, *PROMPT_FORMATS):
        parsed.skip("The setting prompt_format, whose value cannot be used")
        settings = replace(settings, prompt_format=None)
    return replace(holder, settings=replace(settings, sampling=usable_sampling(parsed, settings.sampling)))
