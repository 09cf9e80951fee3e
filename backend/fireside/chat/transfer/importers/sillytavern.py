"""A SillyTavern chat: a header line, which group chats may lack, and then a line for each message."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from fireside.chat.records import Note, Role, Scene
from fireside.chat.roleplay.fields import Document, Field, read_fields
from fireside.chat.roleplay.lorebooks import ROLES
from fireside.chat.transfer.importers.base import (
    Importer,
    Node,
    Timestamp,
    convert,
)

_NOTE = {"text": Field("note_prompt"), "depth": Field("note_depth"), "role": Field("note_role", ROLES)}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_IN_WORDS = re.compile(r"([a-z]{3})[a-z]* (\d+), (\d{4}),? (\d+):(\d+)\s*([ap])m")
_DATE_IN_DIGITS = re.compile(r"(\d{4})-(\d+)-(\d+) ?@(\d+)h ?(\d+)m ?(\d+)s(?: ?(\d+)ms)?")


class _Extra(msgspec.Struct):
    model: str | None = None
    type: str | None = None
    reasoning: str | None = None


class _Swipe(msgspec.Struct, kw_only=True):
    send_date: Timestamp = None
    extra: _Extra | None = None


class _Line(_Swipe):
    mes: str
    name: str | None = None
    is_user: bool | None = None
    is_system: bool | None = None
    swipes: list[str | None] | None = None
    swipe_id: int | None = None
    swipe_info: list[_Swipe | None] | None = None


class _Chat(msgspec.Struct):
    lines: list[_Line]
    create_date: Timestamp = None
    chat_metadata: dict[str, Any] | None = None


class SillyTavern(Importer):
    name = "SillyTavern"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "mes" in item or "chat_metadata" in item or item.keys() >= {"user_name", "character_name"}

    @classmethod
    def unwrap(cls, objects: list[Document]) -> list[Any]:
        """The whole file is one chat."""
        has_header = "mes" not in objects[0]
        return [(objects[0] if has_header else {}) | {"lines": objects[has_header:]}]

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Chat)
        note = read_fields(chat.chat_metadata or {}, Note, _NOTE, self.skip)
        nodes: list[Node] = []
        leaf = None
        for number, line in enumerate(chat.lines):
            texts = list(line.swipes or [])
            chosen = line.swipe_id or 0
            if not 0 <= chosen < len(texts):
                chosen = texts.index(line.mes) if line.mes in texts else len(texts)
            texts[chosen : chosen + 1] = [line.mes]  # an edit may have reached only `mes`
            infos = dict(enumerate(line.swipe_info or [])) | {chosen: line}
            for index, text in enumerate(texts):
                if text is not None:
                    nodes.append(self._node(f"{number}.{index}", leaf, line, text, infos.get(index) or _Swipe()))
            leaf = f"{number}.{chosen}"
        # A chat has no id, and its branches share their beginnings, so only all of its words tell it from others.
        identity = [(line.name, line.mes, line.swipes) for line in chat.lines] or chat.create_date
        created = self.time(chat.create_date)
        scene = Scene(note=note, began=created or 0) if note.text.strip() else None
        self.parsed.uncast.add(
            self.add_conversation([identity], self.title, nodes, leaf, created=created, scene=scene).id
        )

    def time(self, stamp: Timestamp) -> float | None:
        """Also in the spellings of its earlier releases."""
        with suppress(ValueError, OverflowError):
            if words := _DATE_IN_WORDS.fullmatch(str(stamp).strip().lower()):
                day, year, hour, minute = map(int, words.groups()[1:5])
                hour = hour % 12 + (12 if words[6] == "p" else 0)
                stamp = datetime(year, _MONTHS.index(words[1]) + 1, day, hour, minute).isoformat()
            elif digits := _DATE_IN_DIGITS.fullmatch(str(stamp).strip()):
                year, month, day, hour, minute, second, milliseconds = map(int, digits.groups("0"))
                stamp = datetime(year, month, day, hour, minute, second, 1000 * milliseconds).isoformat()
        return super().time(stamp)

    def _node(self, id: str, parent: str | None, line: _Line, text: str, swipe: _Swipe) -> Node:
        extra = swipe.extra or _Extra()
        narrated = line.extra is not None and line.extra.type == "narrator"
        role: Role = "system" if narrated else "user" if line.is_user else "assistant"
        created = self.time(swipe.send_date or line.send_date)
        return Node(id, parent, role, text, line.name, created, extra.model, extra.reasoning, bool(line.is_system))
