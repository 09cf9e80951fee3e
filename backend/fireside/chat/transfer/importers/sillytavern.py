"""A SillyTavern chat: a header line, which group chats may lack, and then a line for each message."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import msgspec

from fireside.chat.records import Note, Prose, Role, Scene
from fireside.chat.roleplay.fields import Document, Field, read_fields
from fireside.chat.roleplay.lorebooks import ROLES
from fireside.chat.roleplay.macros import Macros
from fireside.chat.transfer.archive import Archived
from fireside.chat.transfer.decoding import without_nulls
from fireside.chat.transfer.importers.base import FILES, Importer, Node, Timestamp, convert
from fireside.chat.transfer.linking import Links

_NOTE = {"text": Field("note_prompt"), "depth": Field("note_depth"), "role": Field("note_role", ROLES)}
_IN_CHAT = 1
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_IN_WORDS = re.compile(r"([a-z]{3})[a-z]* (\d+), (\d{4}),? (\d+):(\d+)\s*([ap])m")
_DATE_IN_DIGITS = re.compile(r"(\d{4})-(\d+)-(\d+) ?@(\d+)h ?(\d+)m ?(\d+)s(?: ?(\d+)ms)?")


class _Extra(msgspec.Struct):
    model: str | None = None
    type: str | None = None
    reasoning: str | None = None
    image: Any = None
    media: Any = None
    file: Any = None
    files: Any = None


class _Swipe(msgspec.Struct, kw_only=True):
    send_date: Timestamp = None
    extra: _Extra | None = None


class _Line(_Swipe):
    mes: str
    name: str | None = None
    is_user: bool | None = None
    is_system: bool | str | None = None  # `/sendas` writes an empty string
    force_avatar: Any = None
    swipes: list[str | None] | None = None
    swipe_id: int | None = None
    swipe_info: list[_Swipe | None] | None = None


class _Metadata(msgspec.Struct):
    scenario: Prose | None = None
    system_prompt: str | None = None
    mes_example: str | None = None
    world_info: str | None = None
    persona: Any = None
    custom_background: Any = None
    note_interval: int | None = None
    note_position: int | None = None
    variables: dict[str, Any] | None = None


class _Chat(msgspec.Struct):
    lines: list[_Line]
    user_name: str | None = None
    create_date: Timestamp = None
    chat_metadata: dict[str, Any] | None = None


class SillyTavern(Importer):
    name = "SillyTavern"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "mes" in item or "chat_metadata" in item or item.keys() >= {"user_name", "character_name"}

    @classmethod
    def unwrap(cls, objects: Iterable[Document]) -> Iterator[Any]:
        """The whole file is one chat."""
        lines = list(objects)
        header = {} if "mes" in lines[0] else lines.pop(0)
        yield header | {"lines": lines}

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Chat)
        metadata = convert(chat.chat_metadata or {}, _Metadata)
        user = next((line.name for line in chat.lines if line.is_user), None) or _real_name(chat.user_name)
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
            if number == 0:
                nodes = [_greeting(node, user, metadata.variables if node.id == leaf else None) for node in nodes]
        # A chat has no id, and its branches share their beginnings, so only all of its words tell it from others.
        identity = [(line.name, line.mes, line.swipes) for line in chat.lines] or chat.create_date
        scene = Scene(note=self._note(chat, metadata), scenario=metadata.scenario or "")
        self.skip("A chat's own example dialogue", bool(metadata.mes_example))
        settings = self.settings(metadata.system_prompt)
        added = self.add_conversation(
            [identity], self.title, nodes, leaf, created=chat.create_date, scene=scene, settings=settings
        )
        portrait = metadata.persona or next((line.force_avatar for line in reversed(chat.lines) if line.is_user), None)
        self.parsed.links[added.id] = Links(user, metadata.world_info, str(portrait), str(metadata.custom_background))

    def completed(self, archived: Archived) -> Archived:
        last = max((message.created for message in archived.messages), default=0)
        scene = msgspec.structs.replace(archived.scene or Scene(), imported_until=last)
        return msgspec.structs.replace(archived, scene=scene)

    def _note(self, chat: _Chat, metadata: _Metadata) -> Note:
        note = read_fields(chat.chat_metadata or {}, Note, _NOTE, self.skip)
        is_usual = metadata.note_interval in (None, 1) and metadata.note_position in (None, _IN_CHAT)
        self.skip("The position and interval of the author's note", bool(note.text) and not is_usual)
        return note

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
        self.skip(FILES, bool(extra.image or extra.media or extra.file or extra.files))
        narrated = line.extra is not None and line.extra.type == "narrator"
        role: Role = "system" if narrated else "user" if line.is_user else "assistant"
        created = self.time(swipe.send_date or line.send_date)
        return Node(id, parent, role, text, line.name, created, extra.model, extra.reasoning, bool(line.is_system))


def spelled_variables(variables: dict[str, Any]) -> dict[str, str]:
    """As JavaScript would write them, so that `true` stays true."""
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in without_nulls(variables).items()
    }


def _real_name(name: str | None) -> str | None:
    return None if name == "unused" else name


def _greeting(node: Node, user: str | None, variables: dict[str, Any] | None) -> Node:
    """SillyTavern expands a greeting's macros only once it is shown. The chat's `variables` outrank what it sets."""
    macros = Macros({"char": node.name or "", "user": user or "User"}, seed=node.content, time=node.created or 0)
    content = macros.expand(node.content, keep="comment") if node.role == "assistant" else node.content
    return replace(
        node,
        content=content,
        variables=macros.variables.changed | spelled_variables(variables or {}),
    )
