"""`conversations.json` from a ChatGPT data export."""

from typing import Any

import msgspec

from fireside.chat.records import Role
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import (
    MEDIA,
    TOOL_CALLS,
    Importer,
    Node,
    convert,
    paragraphs,
)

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


class ChatGPT(Importer):
    name = "ChatGPT"
    list_key = "conversations"

    @staticmethod
    def recognizes(item: Document) -> bool:
        mapping = item.get("mapping")
        return isinstance(mapping, dict) and any(look_up(entry, "message.author") for entry in mapping.values())

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Conversation)
        rank = {child: index for entry in chat.mapping.values() for index, child in enumerate(entry.children or [])}
        nodes = [self._node(id, chat.mapping[id]) for id in sorted(chat.mapping, key=lambda id: rank.get(id, 0))]
        id = chat.conversation_id or chat.id or sorted(chat.mapping)
        self.add_conversation(
            [id], chat.title, nodes, chat.current_node, created=chat.create_time, updated=chat.update_time
        )

    def _node(self, id: str, entry: _Entry) -> Node:
        message, left_out = entry.message, Node(id, entry.parent)
        if not message or not message.content or message.content.content_type == "reasoning_recap":
            return left_out
        if thoughts := message.content.thoughts:
            return Node(id, entry.parent, reasoning=paragraphs(*(thought.content for thought in thoughts)))
        metadata, role = message.metadata or {}, _ROLES.get(message.author.role)
        if metadata.get("is_visually_hidden_from_conversation"):
            return left_out
        if role == "system" and not metadata.get("is_user_system_message"):
            return left_out
        if message.author.role == "tool" or message.recipient not in (None, "all"):
            self.skip(TOOL_CALLS)
            return left_out
        if not role or message.content.parts is None:
            self.skip(f"Messages of type {message.content.content_type} from {message.author.role}")
            return left_out
        texts = [part.get("text") if isinstance(part, dict) else part for part in message.content.parts]
        self.skip(MEDIA, sum(not isinstance(text, str) for text in texts))
        if not (content := "\n".join(text for text in texts if isinstance(text, str))):
            return left_out
        model, created = convert(metadata.get("model_slug") or "", str) or None, self.time(message.create_time)
        return Node(id, entry.parent, role, content, None, created, model, unfinished=message.status == "in_progress")
