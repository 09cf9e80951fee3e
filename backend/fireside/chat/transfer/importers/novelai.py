"""A NovelAI `.lorebook`."""

from typing import Any

import msgspec

from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.roleplay.keys import escape
from fireside.chat.transfer.importers.base import convert
from fireside.chat.transfer.importers.lorebooks import Lorebooks, world_file

_USUAL_SEARCH_RANGE = 1000  # characters, about as much as the usual scan depth


class _Category(msgspec.Struct):
    id: str | None = None
    enabled: bool | None = None


class _Entry(msgspec.Struct, rename="camel"):
    text: str | None = None
    display_name: str | None = None
    keys: list[str] | None = None
    enabled: bool | None = None
    force_activation: bool | None = None
    non_story_activatable: bool | None = None
    search_range: float | None = None
    category: str | None = None
    context_config: Any = None
    lore_bias_groups: list[Any] | None = None
    advanced_conditions: list[Any] | None = None


class _Book(msgspec.Struct):
    entries: list[_Entry]
    categories: list[_Category] | None = None


class NovelAI(Lorebooks):
    name = "NovelAI lorebook"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "lorebookVersion" in item

    def converted(self, item: Document) -> Document:
        book = convert(item, _Book)
        off = {category.id for category in book.categories or [] if category.enabled is False}
        return world_file(self._entry(entry, entry.category in off) for entry in book.entries)

    def _entry(self, entry: _Entry, is_category_off: bool) -> Document:
        self.skip("Lore entries' phrase bias", any(look_up(group, "phrases") for group in entry.lore_bias_groups or []))
        self.skip("Lore entries' advanced conditions", bool(entry.advanced_conditions))
        self.skip("Lore entries' search range", entry.search_range not in (None, _USUAL_SEARCH_RANGE))
        return {
            "comment": entry.display_name,
            "content": entry.text,
            "key": [_key(key) for key in entry.keys or []],
            "disable": entry.enabled is False or is_category_off,
            "constant": entry.force_activation,
            "order": look_up(entry.context_config, "budgetPriority"),
            "excludeRecursion": not entry.non_story_activatable,
            "matchWholeWords": True,
        }


def _key(key: str) -> str:
    """`a & b` needs both."""
    if " & " not in key or key.startswith("/"):
        return key
    return "/^" + "".join(f"(?=.*{escape(part.strip())})" for part in key.split(" & ")) + "/is"
