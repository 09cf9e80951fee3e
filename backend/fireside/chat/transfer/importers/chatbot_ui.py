"""An export of chatbot-ui's first version, which kept its history in the browser. It has no dates."""

from collections.abc import Iterable
from typing import Any

import msgspec

from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import Importer, Node, convert, pick


class _Message(msgspec.Struct):
    role: str
    content: str


class _Folder(msgspec.Struct):
    id: str | int
    name: str | None = None


class _Conversation(msgspec.Struct, rename="camel"):
    id: str | int
    messages: list[_Message]
    name: str | None = None
    prompt: str | None = None
    folder_id: str | int | None = None


class ChatbotUI(Importer):
    name = "chatbot-ui"
    list_key = "history"

    @staticmethod
    def recognizes(item: Document) -> bool:
        least = {"id", "name", "messages"}
        is_bare_conversation = item.keys() == least or item.keys() >= {*least, "prompt"}
        return item.keys() >= {"history", "folders"} or is_bare_conversation

    def read(self, objects: Iterable[Document]) -> None:
        self.skip("Saved prompts", sum(len(convert(each.get("prompts") or [], list[Any])) for each in objects))
        folders = (folder for each in objects for folder in convert(each.get("folders") or [], list[_Folder]))
        self._folder_names: dict[object, str | None] = {folder.id: folder.name for folder in folders}
        super().read(objects)

    def read_item(self, item: Document) -> None:
        chat, model = convert(item, _Conversation), convert(look_up(item, "model.id") or "", str) or None
        nodes = []
        for number, message in enumerate(chat.messages):
            role = self.role(message.role)
            nodes.append(
                Node(str(number), str(number - 1), role, message.content, model=model if role == "assistant" else None)
            )
        settings = self.settings(chat.prompt, pick(item, "temperature"))
        project = self.project(chat.folder_id, self._folder_names.get(chat.folder_id), chat.name)
        self.add_conversation([chat.id], chat.name, nodes, settings=settings, project=project)
