"""A SillyTavern chat: a header line, which group chats may lack, and then a line for each message."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from fireside.chat.records import Note, Role, Scene
from fireside.chat.roleplay.fields import Field, read_fields
from fireside.chat.roleplay.lorebooks import ROLES
from fireside.chat.transfer.importers.base import Node, ParsedFile, build, convert, seconds, with_reasoning

NAME = "SillyTavern"

_NOTE = {"text": Field("note_prompt"), "depth": Field("note_depth"), "role": Field("note_role", ROLES)}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPOKEN_DATE = re.compile(r"([a-z]{3})[a-z]* (\d+), (\d{4}),? (\d+):(\d+)\s*([ap])m")
_STAMPED_DATE = re.compile(r"(\d{4})-(\d+)-(\d+) ?@(\d+)h ?(\d+)m ?(\d+)s(?: ?(\d+)ms)?")


class _Extra(msgspec.Struct):
    model: str | None = None
    type: str | None = None
    reasoning: str | None = None


class _Swipe(msgspec.Struct, kw_only=True):
    send_date: str | float | None = None
    extra: _Extra | None = None


class _Line(_Swipe):
    mes: str
    name: str | None = None
    is_user: bool | None = None
    is_system: bool | None = None
    swipes: list[str | None] | None = None
    swipe_id: int | None = None
    swipe_info: list[_Swipe | None] | None = None


class _Header(msgspec.Struct):
    create_date: str | float | None = None
    chat_metadata: dict[str, Any] | None = None


def recognizes(values: list[Any]) -> bool:
    return any(key in values[0] for key in ("mes", "chat_metadata", "character_name"))


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    has_header = "mes" not in values[0]
    header = convert(values[0], _Header) if has_header else _Header()
    note = read_fields(header.chat_metadata or {}, Note, _NOTE, parsed.skip)
    lines = convert(values[has_header:], list[_Line])
    nodes: list[Node] = []
    leaf = None
    for number, line in enumerate(lines):
        texts = list(line.swipes or [])
        chosen = line.swipe_id or 0
        if not 0 <= chosen < len(texts):
            chosen = texts.index(line.mes) if line.mes in texts else len(texts)
        texts[chosen : chosen + 1] = [line.mes]  # an edit may have reached only `mes`
        infos = dict(enumerate(line.swipe_info or [])) | {chosen: line}
        for index, text in enumerate(texts):
            if text is not None:
                nodes.append(_node(f"{number}.{index}", leaf, line, text, infos.get(index) or _Swipe(), parsed))
        leaf = f"{number}.{chosen}"
    # A chat has no id, and its branches share their beginnings, so only all of its words tell it from others.
    identity = NAME, [(line.name, line.mes, line.swipes) for line in lines] or header.create_date
    created = _date(header.create_date, parsed)
    scene = Scene(note=note, began=created or 0) if note.text.strip() else None
    parsed.conversations.append(build(parsed, identity, title, nodes, leaf, created=created, scene=scene))
    parsed.uncast.add(parsed.conversations[-1].id)


def _node(id: str, parent: str | None, line: _Line, text: str, swipe: _Swipe, parsed: ParsedFile) -> Node:
    extra = swipe.extra or _Extra()
    narrated = line.extra is not None and line.extra.type == "narrator"
    role: Role = "system" if narrated else "user" if line.is_user else "assistant"
    content = with_reasoning(extra.reasoning, text)
    created = _date(swipe.send_date or line.send_date, parsed)
    return Node(id, parent, role, content, line.name, created, extra.model, hidden=bool(line.is_system))


def _date(spelled: str | float | None, parsed: ParsedFile) -> float | None:
    """Any of the spellings that its releases have used. One with no zone is local time, as it was written."""
    if not spelled:
        return None
    text = str(spelled).strip()
    with suppress(ValueError, OverflowError, OSError):
        if spoken := _SPOKEN_DATE.fullmatch(text.lower()):
            day, year, hour, minute = map(int, spoken.groups()[1:5])
            hour = hour % 12 + (12 if spoken[6] == "p" else 0)
            return seconds(datetime(year, _MONTHS.index(spoken[1]) + 1, day, hour, minute).timestamp())
        if stamped := _STAMPED_DATE.fullmatch(text):
            year, month, day, hour, minute, second, milliseconds = map(int, stamped.groups("0"))
            return seconds(datetime(year, month, day, hour, minute, second, 1000 * milliseconds).timestamp())
        return seconds(float(text) if re.fullmatch(r"[\d.]+", text) else datetime.fromisoformat(text).timestamp())
    parsed.skip("Dates that could not be read")
    return None
