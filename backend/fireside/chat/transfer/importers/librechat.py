"""A conversation that LibreChat exported as JSON: a list of messages, or a tree of them."""

from typing import Any

import msgspec

from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import FILES, TOOL_CALLS, Importer, Node, Timestamp, convert, pick


class _Message(msgspec.Struct, rename="camel"):
    message_id: str
    is_created_by_user: bool
    parent_message_id: str | None = None
    text: str | None = None
    content: list[Document] | None = None
    model: str | None = None
    created_at: Timestamp = None
    unfinished: bool | None = None
    files: list[Any] | None = None
    children: list[Any] | None = None


class _Conversation(msgspec.Struct, rename="camel"):
    conversation_id: str
    title: str | None = None
    options: Document | None = None
    messages: list[Any] | None = None
    messages_tree: list[Any] | None = None


class LibreChat(Importer):
    name = "LibreChat"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "conversationId" in item and any(key in item for key in ("messagesTree", "endpoint", "exportAt"))

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Conversation)
        nodes, pending = [], list(chat.messages_tree or chat.messages or [])
        for source in pending:
            message = convert(source, _Message)
            pending += message.children or []
            nodes.append(self._node(message))
        options = chat.options or {}
        sampling = pick(options, "temperature", "top_p", "presence_penalty", "frequency_penalty", "max_tokens")
        settings = self.settings(options.get("promptPrefix") or options.get("system"), sampling)
        self.add_conversation([chat.conversation_id], chat.title, nodes, settings=settings)

    def _node(self, message: _Message) -> Node:
        def text(kind: str) -> str:
            values = (part.get(kind) for part in parts if part.get("type") == kind)
            return paragraphs(*(convert(look_up(value, "value") or value or "", str) for value in values))

        parts = message.content or []
        for kind in (part.get("type") for part in parts if part.get("type") not in ("text", "think")):
            self.skip(TOOL_CALLS if kind == "tool_call" else f"Content of type {kind}")
        self.skip(FILES, len(message.files or []))
        return Node(
            message.message_id,
            message.parent_message_id,
            "user" if message.is_created_by_user else "assistant",
            text("text") or message.text or "",
            created=self.time(message.created_at),
            model=message.model,
            reasoning=text("think"),
            unfinished=bool(message.unfinished),
        )
