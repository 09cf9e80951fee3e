"""An Open WebUI export, or its legacy form, in which each item is the chat itself."""

import html
import re
from typing import Any

import msgspec

from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import FILES, TOOL_CALLS, Importer, Node, convert, pick

_DETAILS = re.compile(r'<details type="(\w+)"[^<>]*>\s*(?:<summary>[^<>]*</summary>)?([^<]*)</details>\s*')
_SAMPLING = ("temperature", "top_p", "min_p", "top_k", "seed", "max_tokens", "presence_penalty", "frequency_penalty")


class _Part(msgspec.Struct):
    text: str = ""


class _Output(msgspec.Struct):
    type: str
    content: list[_Part] | None = None


class _Message(msgspec.Struct, rename={"parent": "parentId", "children": "childrenIds"}):
    role: str
    parent: str | None = None
    children: list[str] | None = None
    content: str | None = None
    output: list[_Output] | None = None
    files: list[Any] | None = None
    model: str | None = None
    done: bool | None = None
    timestamp: float | None = None


class _History(msgspec.Struct, rename={"leaf": "currentId"}):
    messages: dict[str, _Message]
    leaf: str | None = None


class _Chat(msgspec.Struct):
    history: _History
    title: str | None = None
    timestamp: float | None = None
    params: dict[str, Any] | None = None


class _Item(msgspec.Struct):
    id: str | None = None
    title: str | None = None
    created_at: float | None = None
    updated_at: float | None = None
    pinned: bool | None = None
    archived: bool | None = None
    folder_id: str | None = None


class OpenWebUI(Importer):
    name = "Open WebUI"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return isinstance(look_up(item.get("chat", item), "history.messages"), dict)

    def read_item(self, item: Document) -> None:
        outer, chat = convert(item, _Item), convert(item.get("chat", item), _Chat)
        messages, params = chat.history.messages, chat.params or {}
        by_time = dict(sorted(messages.items(), key=lambda pair: (pair[1].timestamp or 0, pair[0])))
        sampling = pick(params, *_SAMPLING, repetition_penalty="repeat_penalty")
        self.add_conversation(
            [outer.id or sorted(messages)],
            outer.title or chat.title,
            [self._node(id, messages[id]) for id in self.in_child_order(by_time)],
            chat.history.leaf,
            created=outer.created_at or chat.timestamp,
            updated=outer.updated_at,
            pinned=bool(outer.pinned),
            archived=bool(outer.archived),
            project=self.project(outer.folder_id, None, outer.title or chat.title),
            settings=self.settings(params.get("system"), sampling),
        )

    def _node(self, id: str, message: _Message) -> Node:
        def output(kind: str) -> str:
            return paragraphs(*(part.text for item in items if item.type == kind for part in item.content or []))

        role = self.role(message.role)
        content, reasoning, items = message.content or "", "", message.output or []
        if output("message"):
            self.skip(TOOL_CALLS, sum(item.type == "function_call" for item in items))
            content, reasoning = output("message"), output("reasoning")
        elif role == "assistant":
            details = _DETAILS.findall(content)
            self.skip(TOOL_CALLS, sum(kind != "reasoning" for kind, _ in details))
            quoted = paragraphs(*(text for kind, text in details if kind == "reasoning"))
            content, reasoning = _DETAILS.sub("", content), html.unescape(re.sub(r"(?m)^(>|&gt;) ?", "", quoted))
        self.skip(FILES, len(message.files or []))
        created, unfinished = self.time(message.timestamp), message.done is False
        return Node(
            id,
            message.parent,
            role,
            content,
            created=created,
            model=message.model,
            reasoning=reasoning,
            unfinished=unfinished,
        )
