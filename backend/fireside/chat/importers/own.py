"""Fireside's own JSON export."""

from typing import Any

import msgspec

from fireside.chat import archive
from fireside.chat.archive import Archived
from fireside.chat.importers.common import Findings, shaped
from fireside.chat.records import Preset

NAME = "Fireside"


class _Export(msgspec.Struct):
    conversations: list[Any]
    presets: list[Preset] = []


def recognizes(values: list[Any]) -> bool:
    return bool(values[0].get("format") == archive.FORMAT)


def read(values: list[Any], title: str, findings: Findings) -> None:
    for value in values:
        if shaped(value.get("version"), int) > archive.VERSION:
            raise msgspec.ValidationError("a newer Fireside wrote it, so upgrade this one")
        export = shaped(value, _Export)
        findings.read_each(export.conversations, lambda item: shaped(item, Archived))
        findings.presets += export.presets
