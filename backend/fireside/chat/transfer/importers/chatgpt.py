"""`conversations.json` from a ChatGPT data export."""

import re
from typing import Any

import msgspec

from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import FILES, MEDIA, TOOL_CALLS, Importer, Node, Timestamp, convert
from fireside.chat.transfer.markdown import link

# A citation or another widget between private-use characters, an older citation, or a stray one of those characters.
_MARK = re.compile("\ue200[^\ue200\ue201]*\ue201|【[^【】†]*†[^【】]*】|[\ue200-\ue206]")
_ENTITY = re.compile(r'\ue200\w*entity\ue202\["[^"]*", ?"([^"]*)"')


class _Author(msgspec.Struct):
    role: str


class _Thought(msgspec.Struct):
    content: str | None = None


class _Content(msgspec.Struct):
    content_type: str = "text"
    parts: list[Any] | None = None
    thoughts: list[_Thought] | None = None
    user_profile: str | None = None
    user_instructions: str | None = None


class _Page(msgspec.Struct, kw_only=True):
    url: str | None = None
    title: str | None = None


class _Reference(_Page):
    matched_text: str | None = None
    alt: str | None = None
    items: list[Any] | None = None


class _Citation(msgspec.Struct):
    start_ix: int | None = None
    end_ix: int | None = None
    metadata: _Page | None = None


class _Instructions(msgspec.Struct):
    about_user_message: str | None = None
    about_model_message: str | None = None


class _Metadata(msgspec.Struct):
    model_slug: str | None = None
    is_visually_hidden_from_conversation: bool | None = None
    is_user_system_message: bool | None = None
    user_context_message_data: _Instructions | None = None
    attachments: list[Any] | None = None
    content_references: list[_Reference] | None = None
    citations: list[_Citation] | None = None


class _Message(msgspec.Struct):
    author: _Author
    content: _Content | None = None
    create_time: Timestamp = None
    status: str | None = None
    recipient: str | None = None
    metadata: _Metadata | None = None


class _Entry(msgspec.Struct):
    parent: str | None = None
    children: list[str] | None = None
    message: _Message | None = None


class _Conversation(msgspec.Struct):
    mapping: dict[str, _Entry]
    id: str | None = None
    conversation_id: str | None = None
    title: str | None = None
    create_time: Timestamp = None
    update_time: Timestamp = None
    current_node: str | None = None
    is_archived: bool | None = None
    gizmo_id: str | None = None  # a custom GPT's, or after "g-p-" a project's
    conversation_template_id: str | None = None  # the same


class ChatGPT(Importer):
    name = "ChatGPT"
    list_key = "conversations"

    @staticmethod
    def recognizes(item: Document) -> bool:
        mapping = item.get("mapping")
        return isinstance(mapping, dict) and any(look_up(entry, "message.author") for entry in mapping.values())

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Conversation)
        instructions = dict.fromkeys(_instructions(entry.message) for entry in chat.mapping.values() if entry.message)
        gizmo = chat.gizmo_id or chat.conversation_template_id or ""
        self.add_conversation(
            [chat.conversation_id or chat.id or sorted(chat.mapping)],
            chat.title,
            [self._node(id, chat.mapping[id]) for id in self.in_child_order(chat.mapping)],
            chat.current_node,
            created=chat.create_time,
            updated=chat.update_time,
            archived=bool(chat.is_archived),
            project=self.project(gizmo.startswith("g-p-") and gizmo, None, chat.title),
            settings=self.settings(paragraphs(*instructions)),
        )

    def _node(self, id: str, entry: _Entry) -> Node:
        message, left_out = entry.message, Node(id, entry.parent)
        if not message or not (content := message.content) or _instructions(message):
            return left_out
        if content.content_type in ("thoughts", "reasoning_recap"):
            return Node(id, entry.parent, reasoning=paragraphs(*(each.content for each in content.thoughts or [])))
        if message.author.role == "tool" or message.recipient not in (None, "all"):
            self.skip(TOOL_CALLS)
            return left_out
        if content.parts is None:
            self.skip(f"Messages of type {content.content_type}")
            return left_out
        metadata, role = message.metadata or _Metadata(), self.role(message.author.role)
        texts = [part.get("text") if isinstance(part, dict) else part for part in content.parts]
        media = sum(not isinstance(text, str) for text in texts)
        self.skip(MEDIA, media)
        self.skip(FILES, max(len(metadata.attachments or []) - media, 0))  # which lists the pictures too
        if not (text := "\n".join(text for text in texts if isinstance(text, str))):
            return left_out
        if metadata.is_visually_hidden_from_conversation or (role == "system" and not metadata.is_user_system_message):
            self.skip("Messages that ChatGPT does not show")
            return left_out
        text = self._with_links(text, metadata) if role == "assistant" else text
        created, unfinished = self.time(message.create_time), message.status == "in_progress"
        return Node(id, entry.parent, role, text, None, created, metadata.model_slug, unfinished=unfinished)

    def _with_links(self, text: str, metadata: _Metadata) -> str:
        known = {each.matched_text: _rendered(each) for each in metadata.content_references or []}
        for each in metadata.citations or []:
            if each.metadata and each.metadata.url:
                known[text[each.start_ix : each.end_ix][:200]] = f" {link(each.metadata.url, each.metadata.title)}"

        def replacement(mark: re.Match[str]) -> str:
            if entity := _ENTITY.match(mark[0]):
                return entity[1]
            self.skip("Citations and widgets with no address", len(mark[0]) > 1 and not known.get(mark[0]))
            return known.get(mark[0], "")

        return _MARK.sub(replacement, text)


def _instructions(message: _Message) -> str:
    """Custom instructions. The content has them inside ChatGPT's own wording, so the metadata's are better."""
    if plain := message.metadata and message.metadata.user_context_message_data:
        return paragraphs(plain.about_user_message, plain.about_model_message)
    return paragraphs(message.content.user_profile, message.content.user_instructions) if message.content else ""


def _rendered(reference: _Reference) -> str:
    pages = [reference, *(convert(item, _Page) for item in reference.items or [] if isinstance(item, dict))]
    return reference.alt or " ".join(link(page.url, page.title) for page in pages if page.url)
