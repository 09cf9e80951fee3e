"""An Open WebUI export, or its legacy form, in which each item is the chat itself."""

import html
import re
from typing import Any

import msgspec

from fireside.chat.records import Role
from fireside.chat.transfer.archive import Archived
from fireside.chat.transfer.importers.base import (
    Node,
    ParsedFile,
    build,
    convert,
    seconds,
    settings_from,
    with_reasoning,
)

NAME = "Open WebUI"

_DETAILS = re.compile(r'<details type="(\w+)"[^<>]*>\s*(?:<summary>[^<>]*</summary>)?([^<]*)</details>\s*')
_SAMPLING = {
    **{name: name for name in ("temperature", "top_p", "min_p", "top_k", "seed", "max_tokens")},
    **{name: name for name in ("presence_penalty", "frequency_penalty")},
    "repeat_penalty": "repetition_penalty",
}


class _Part(msgspec.Struct):
    text: str = ""


class _Output(msgspec.Struct):
    type: str
    content: list[_Part] | None = None


class _Message(msgspec.Struct, rename={"parent": "parentId", "children": "childrenIds"}):
    role: Role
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


def recognizes(values: list[Any]) -> bool:
    return any(isinstance(item.get("chat", item.get("history")), dict) for item in values)


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    parsed.read_each(values, lambda value: _conversation(value, parsed))


def _conversation(value: Any, parsed: ParsedFile) -> Archived:
    item, chat = convert(value, _Item), convert(value.get("chat", value), _Chat)
    messages, params = chat.history.messages, chat.params or {}
    rank = {child: index for message in messages.values() for index, child in enumerate(message.children or [])}
    in_order = sorted(messages.items(), key=lambda pair: (rank.get(pair[0], 0), pair[1].timestamp or 0))
    return build(
        parsed,
        (NAME, item.id or sorted(messages)),
        item.title or chat.title,
        [_node(id, message, parsed) for id, message in in_order],
        chat.history.leaf,
        created=seconds(item.created_at or chat.timestamp),
        updated=seconds(item.updated_at),
        pinned=bool(item.pinned),
        settings=settings_from(parsed, params, _SAMPLING, params.get("system") or ""),
    )


def _node(id: str, message: _Message, parsed: ParsedFile) -> Node:
    def unfold(details: re.Match[str]) -> str:
        if details[1] == "reasoning":
            return with_reasoning(html.unescape(re.sub(r"(?m)^(>|&gt;) ?", "", details[2])), "")
        parsed.skip("Tool calls and their results")
        return ""

    def output(kind: str) -> str:
        items = [item for item in message.output or [] if item.type == kind]
        return "\n\n".join(part.text for item in items for part in item.content or [])

    content = message.content or ""
    if output("message"):
        parsed.skip("Tool calls and their results", sum(item.type == "function_call" for item in message.output or []))
        content = with_reasoning(output("reasoning"), output("message"))
    elif message.role == "assistant":
        content = _DETAILS.sub(unfold, content)
    parsed.skip("Attached files", len(message.files or []))
    created, unfinished = seconds(message.timestamp), message.done is False
    return Node(id, message.parent, message.role, content, created=created, model=message.model, unfinished=unfinished)
