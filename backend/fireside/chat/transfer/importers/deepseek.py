"""`conversations.json` from a DeepSeek data export."""

import re
from typing import Any

import msgspec

from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import FILES, TOOL_CALLS, Importer, Node, Timestamp, convert
from fireside.chat.transfer.markdown import link

_CITATION = re.compile(r"\[(?:citation|reference):([0-9]{1,6})\]")


class _Result(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    cite_index: int | None = None


class _Fragment(msgspec.Struct):
    type: str
    content: str | None = None
    results: list[_Result] | None = None
    files: list[Any] | None = None


class _Message(msgspec.Struct):
    fragments: list[_Fragment]
    model: str | None = None
    inserted_at: Timestamp = None
    files: list[Any] | None = None


class _Entry(msgspec.Struct):
    parent: str | None = None
    children: list[str] | None = None
    message: _Message | None = None


class _Conversation(msgspec.Struct):
    id: str
    mapping: dict[str, _Entry]
    title: str | None = None
    inserted_at: Timestamp = None
    updated_at: Timestamp = None


class DeepSeek(Importer):
    name = "DeepSeek"

    @staticmethod
    def recognizes(item: Document) -> bool:
        mapping = item.get("mapping")
        return isinstance(mapping, dict) and any(look_up(entry, "message.fragments") for entry in mapping.values())

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Conversation)
        nodes = [self._node(id, chat.mapping[id]) for id in self.in_child_order(chat.mapping)]
        self.add_conversation([chat.id], chat.title, nodes, created=chat.inserted_at, updated=chat.updated_at)

    def _node(self, id: str, entry: _Entry) -> Node:
        if not (message := entry.message) or not (fragments := message.fragments):
            return Node(id, entry.parent)
        results = (result for each in fragments for result in each.results or [])
        sources = {each.cite_index: link(each.url, each.title) for each in results if each.url}

        def text(*kinds: str) -> str:
            written = paragraphs(*(each.content for each in fragments if each.type in kinds))
            return _CITATION.sub(lambda mark: f" {found}" if (found := sources.get(int(mark[1]))) else mark[0], written)

        self.skip(FILES, len(message.files or []) + sum(len(each.files or []) for each in fragments))
        self.skip(TOOL_CALLS, sum(each.type not in ("REQUEST", "RESPONSE", "THINK", "FILE") for each in fragments))
        created = self.time(message.inserted_at)
        if any(each.type in ("REQUEST", "FILE") for each in fragments):
            return Node(id, entry.parent, "user", text("REQUEST"), created=created)
        return Node(id, entry.parent, "assistant", text("RESPONSE"), None, created, message.model, text("THINK"))
