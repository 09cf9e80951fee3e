"""`prod-grok-backend.json` from an xAI data export."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import FILES, MEDIA, Importer, Node, Timestamp, convert
from fireside.chat.transfer.markdown import link

_CARD = re.compile(r'<grok:render card_id="([^"<>]*)"[^<>]*>(?:\s*<argument[^<>]*>[^<]*</argument>)*\s*</grok:render>')


class _Card(msgspec.Struct):
    id: str
    url: str
    title: str | None = None


class _Response(msgspec.Struct, rename={"id": "_id"}):
    id: str
    sender: str
    message: str | None = None
    parent_response_id: str | None = None
    model: str | None = None
    create_time: Any = None
    partial: bool | None = None
    thinking_trace: str | None = None
    card_attachments_json: list[str] | None = None
    file_attachments: list[Any] | None = None
    generated_image_urls: list[Any] | None = None


class _Envelope(msgspec.Struct):
    response: _Response


class _Header(msgspec.Struct):
    id: str
    title: str | None = None
    create_time: Any = None
    modify_time: Any = None
    starred: bool | None = None
    leaf_response_id: str | None = None


class _Conversation(msgspec.Struct):
    conversation: _Header
    responses: list[_Envelope]


class Grok(Importer):
    name = "Grok"
    list_key = "conversations"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return isinstance(item.get("conversation"), dict) and "responses" in item

    def read(self, objects: Iterable[Document]) -> None:
        self.skip(
            "Projects and their instructions", sum(len(convert(o.get("projects") or [], list[Any])) for o in objects)
        )
        super().read(objects)

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Conversation)
        header, responses = chat.conversation, [each.response for each in chat.responses]
        parents = [each.parent_response_id for each in responses]
        if not any(parents):  # older exports are a plain list
            parents = [None, *(each.id for each in responses)]
        self.add_conversation(
            [header.id],
            header.title,
            map(self._node, responses, parents),
            header.leaf_response_id,
            created=_timestamp(header.create_time),
            updated=_timestamp(header.modify_time),
            pinned=bool(header.starred),
        )

    def _node(self, response: _Response, parent: str | None) -> Node:
        links = {}
        for encoded in response.card_attachments_json or []:
            with suppress(msgspec.DecodeError):  # a card with no address is a picture or a chart
                card = msgspec.json.decode(encoded, type=_Card)
                links[card.id] = f" {link(card.url, card.title)}"
        text, role = response.message or "", self.role(response.sender)
        self.skip(MEDIA, len(response.generated_image_urls or []) + sum(id not in links for id in _CARD.findall(text)))
        self.skip(FILES, len(response.file_attachments or []))
        return Node(
            response.id,
            parent,
            role,
            _CARD.sub(lambda card: links.get(card[1], ""), text),
            created=self.time(_timestamp(response.create_time)),
            model=response.model if role == "assistant" else None,
            reasoning=response.thinking_trace,
            unfinished=bool(response.partial),
        )


def _timestamp(value: Any) -> Timestamp:
    """Some are in MongoDB's extended JSON."""
    return str(look_up(value, "$date.$numberLong") or look_up(value, "$date") or value or "")
