"""`conversations.json` from a ChatGPT data export."""

from typing import Any

import msgspec

from fireside.chat.records import Role
from fireside.chat.transfer.archive import Archived
from fireside.chat.transfer.importers.base import Node, ParsedFile, build, convert, seconds, with_reasoning

NAME = "ChatGPT"

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}


class _Author(msgspec.Struct):
    role: str


class _Thought(msgspec.Struct):
    content: str | None = None


class _Content(msgspec.Struct):
    content_type: str = "text"
    parts: list[Any] | None = None
    thoughts: list[_Thought] | None = None


class _Message(msgspec.Struct):
    author: _Author
    content: _Content | None = None
    create_time: float | None = None
    status: str | None = None
    recipient: str | None = None
    metadata: dict[str, Any] | None = None


class _Entry(msgspec.Struct):
    parent: str | None = None
    children: list[str] | None = None
    message: _Message | None = None


class _Conversation(msgspec.Struct):
    mapping: dict[str, _Entry]
    id: str | None = None
    conversation_id: str | None = None
    title: str | None = None
    create_time: float | None = None
    update_time: float | None = None
    current_node: str | None = None


def recognizes(values: list[Any]) -> bool:
    return any("mapping" in item for item in _unwrapped(values) if isinstance(item, dict))


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    parsed.read_each(_unwrapped(values), lambda item: _conversation(convert(item, _Conversation), parsed))


def _unwrapped(values: list[Any]) -> list[Any]:
    wrapped = values[0].get("conversations")
    return wrapped if isinstance(wrapped, list) else values


def _conversation(source: _Conversation, parsed: ParsedFile) -> Archived:
    rank = {child: index for entry in source.mapping.values() for index, child in enumerate(entry.children or [])}
    nodes = [_node(id, source.mapping, parsed) for id in sorted(source.mapping, key=lambda id: rank.get(id, 0))]
    identity = NAME, source.conversation_id or source.id or sorted(source.mapping)
    created, updated = seconds(source.create_time), seconds(source.update_time)
    return build(parsed, identity, source.title, nodes, source.current_node, created=created, updated=updated)


def _node(id: str, mapping: dict[str, _Entry], parsed: ParsedFile) -> Node:
    parent, message = mapping[id].parent, mapping[id].message
    left_out = Node(id, parent)
    if not message or not message.content or message.content.content_type in ("thoughts", "reasoning_recap"):
        return left_out
    metadata = message.metadata or {}
    role = _ROLES.get(message.author.role)
    if metadata.get("is_visually_hidden_from_conversation"):
        return left_out
    if role == "system" and not metadata.get("is_user_system_message"):
        return left_out
    if message.author.role == "tool" or message.recipient not in (None, "all"):
        parsed.skip("Tool calls and their results")
        return left_out
    if not role:
        parsed.skip(f"Messages from {message.author.role!r}")
        return left_out
    if message.content.parts is None:
        parsed.skip(f"Messages of type {message.content.content_type}")
        return left_out
    texts = [part.get("text") if isinstance(part, dict) else part for part in message.content.parts]
    parsed.skip("Pictures and other media", sum(not isinstance(text, str) for text in texts))
    content = "\n".join(text for text in texts if isinstance(text, str))
    if not content:
        return left_out
    if role == "assistant":
        content = with_reasoning(_thoughts_before(parent, mapping), content)
    model = convert(metadata.get("model_slug") or "", str) or None
    unfinished = message.status == "in_progress"
    return Node(id, parent, role, content, created=seconds(message.create_time), model=model, unfinished=unfinished)


def _thoughts_before(id: str | None, mapping: dict[str, _Entry]) -> str:
    """Reasoning is a message of its own, and a recap of it may come between that and the answer."""
    for _ in range(2):
        entry = mapping.get(id or "", _Entry())
        content = entry.message and entry.message.content
        if not content or content.content_type != "reasoning_recap":
            break
        id = entry.parent
    return "\n\n".join(thought.content or "" for thought in (content and content.thoughts) or [])
