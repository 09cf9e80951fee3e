"""`conversations.json` and `projects.json` from a Claude data export."""

from typing import Any

import msgspec

from fireside.chat.prompt.message_text import paragraphs, with_attachments
from fireside.chat.records import MAX_ATTACHMENTS, MAX_NAME, Attachment, Prose
from fireside.chat.roleplay.fields import Document, look_up, one_line
from fireside.chat.transfer.importers.base import FILES, TOOL_CALLS, Importer, Node, Timestamp, convert
from fireside.chat.transfer.markdown import link
from fireside.chat.transfer.projects import ArchivedProject


class _Block(msgspec.Struct):
    type: str = "text"
    text: str | None = None
    thinking: str | None = None
    name: str | None = None
    input: Any = None
    citations: list[Any] | None = None


class _Attachment(msgspec.Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(msgspec.Struct):
    uuid: str
    sender: str
    parent_message_uuid: str | None = None
    text: str | None = None
    content: list[_Block] | None = None
    created_at: Timestamp = None
    attachments: list[_Attachment] | None = None
    files: list[Any] | None = None


class _Conversation(msgspec.Struct):
    uuid: str
    chat_messages: list[_Message]
    name: str | None = None
    model: str | None = None
    created_at: Timestamp = None
    updated_at: Timestamp = None
    current_leaf_message_uuid: str | None = None
    project_uuid: str | None = None


class _Document(msgspec.Struct):
    filename: str | None = None
    content: str | None = None


class _Project(msgspec.Struct):
    uuid: str
    name: str | None = None
    prompt_template: Prose | None = None
    docs: list[_Document] | None = None


class Claude(Importer):
    name = "Claude"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "uuid" in item and ("chat_messages" in item or item.keys() >= {"prompt_template", "docs"})

    def read_item(self, item: Document) -> None:
        if "prompt_template" in item:
            self._read_project(convert(item, _Project))
            return
        chat = convert(item, _Conversation)
        nodes: list[Node] = []
        for message in chat.chat_messages:  # older exports are a plain list, with no parents
            nodes.append(self._node(message, message.parent_message_uuid or (nodes[-1].id if nodes else None), chat))
        leaf = chat.current_leaf_message_uuid
        project = self.project(chat.project_uuid, convert(look_up(item, "project.name") or "", str), chat.name)
        self.add_conversation(
            [chat.uuid], chat.name, nodes, leaf, created=chat.created_at, updated=chat.updated_at, project=project
        )

    def _read_project(self, project: _Project) -> None:
        documents = [Attachment(one_line(each.filename or "Text"), each.content or "") for each in project.docs or []]
        if id := self.project(project.uuid, project.name):
            name, instructions = one_line(project.name or ""), project.prompt_template or ""
            self.add_project(ArchivedProject(id, name, instructions, documents=tuple(documents)))

    def _node(self, message: _Message, parent: str | None, chat: _Conversation) -> Node:
        blocks, role = message.content or [_Block(text=message.text)], self.role(message.sender)
        attached = [
            Attachment((each.file_name or "Pasted text")[:MAX_NAME], each.extracted_content)
            for each in message.attachments or []
            if each.extracted_content
        ][:MAX_ATTACHMENTS]
        self.skip(FILES, max(len(message.files or []), len(message.attachments or [])) - len(attached))
        return Node(
            message.uuid,
            parent,
            role,
            paragraphs(*map(self._text, blocks)),
            created=self.time(message.created_at),
            model=chat.model if role == "assistant" else None,
            reasoning=paragraphs(*(block.thinking for block in blocks)),
            attachments=tuple(attached),
        )

    def _text(self, block: _Block) -> str:
        """An artifact is a tool call, but it is the very thing that was asked for."""
        if isinstance(written := look_up(block.input, "content") or look_up(block.input, "file_text"), str):
            title = look_up(block.input, "title") or look_up(block.input, "path") or block.name
            return with_attachments("", [Attachment(str(title), written)])
        if block.type in ("tool_use", "tool_result"):
            self.skip(TOOL_CALLS)
        elif block.text is None and block.type not in ("text", "thinking", "token_budget"):
            self.skip(f"Content of type {block.type}")
        sources = dict.fromkeys(str(url) for each in block.citations or [] if (url := look_up(each, "details.url")))
        return " ".join([block.text or "", *map(link, sources)])
