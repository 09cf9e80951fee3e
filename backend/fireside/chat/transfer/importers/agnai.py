"""An Agnai memory book."""

import re

from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.roleplay.keys import escape
from fireside.chat.transfer.importers.base import convert, pick
from fireside.chat.transfer.importers.lorebooks import Lorebooks, world_file

_BOOK = {"scan_depth": "scanDepth", "token_budget": "tokenBudget"}
_ENTRY = {"comment": "name", "content": "entry", "order": "weight", "keysecondary": "secondaryKeys"}


class Agnai(Lorebooks):
    name = "Agnai lorebook"

    @staticmethod
    def recognizes(item: Document) -> bool:
        entries = item.get("entries")
        return isinstance(entries, list) and (
            item.get("kind") == "memory" or any(look_up(each, "entry") for each in entries)
        )

    def converted(self, item: Document) -> Document:
        entries = map(_entry, convert(item["entries"], list[Document]))
        recursive = item.get("recursiveScanning") or False
        return world_file(entries, recursive_scanning=recursive, **pick(item, "name", "description", **_BOOK))


def _entry(source: Document) -> Document:
    return pick(source, "priority", "constant", "selective", **_ENTRY) | {
        "key": [_key(keyword) for keyword in convert(source.get("keywords") or [], list[str])],
        "disable": source.get("enabled") in (False, "false"),
        "position": int(source.get("position") == "after_char"),
        "matchWholeWords": True,
    }


def _key(keyword: str) -> str:
    """`*` stands for any letters, and `?` for one."""
    if not re.search(r"[*?]", keyword):
        return keyword
    pattern = "".join(
        {"*": r"\p{L}*", "?": r"\p{L}"}.get(part) or escape(part) for part in re.split(r"([*?])", keyword.strip())
    )
    return rf"/(?<!\p{{L}}){pattern}(?!\p{{L}})/iu"
