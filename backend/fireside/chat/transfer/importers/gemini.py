"""A prompt that Google's AI Studio saved to Drive. Its title is the file's name, which has no suffix there."""

import msgspec

from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import FILES, TOOL_CALLS, Importer, Node, Timestamp, convert, pick
from fireside.chat.transfer.markdown import link

_FILE_KEYS = ("drive", "inline", "youtube")  # such as driveDocument, driveImage and inlineFile
_TOOL_KEYS = ("function", "executableCode", "codeExecution")


class _Source(msgspec.Struct):
    uri: str
    title: str | None = None


class _Chunk(msgspec.Struct, rename="camel"):
    role: str
    text: str | None = None
    is_thought: bool | None = None
    create_time: Timestamp = None


class Gemini(Importer):
    name = "Gemini (AI Studio)"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "chunkedPrompt" in item

    def read_item(self, item: Document) -> None:
        chunks = convert(look_up(item, "chunkedPrompt.chunks") or [], list[Document])
        run = convert(item.get("runSettings") or {}, Document)
        model = convert(run.get("model") or "", str).removeprefix("models/") or None
        nodes = [self._node(number, chunk, model) for number, chunk in enumerate(chunks)]
        sampling = pick(run, "temperature", top_p="topP", top_k="topK", max_tokens="maxOutputTokens")
        settings = self.settings(look_up(item, "systemInstruction.text"), sampling)
        # It has no id, and its branches share their beginnings, so only all of its words tell it from others.
        self.add_conversation([node.content for node in nodes], self.title, nodes, settings=settings)

    def _node(self, number: int, source: Document, model: str | None) -> Node:
        chunk, id, parent = convert(source, _Chunk), str(number), str(number - 1)
        self.skip(FILES, sum(key.startswith(_FILE_KEYS) for key in source))
        self.skip(TOOL_CALLS, sum(key.startswith(_TOOL_KEYS) for key in source))
        if chunk.is_thought or not chunk.text:
            return Node(id, parent, reasoning=chunk.text)
        sources = convert(look_up(source, "grounding.groundingSources") or [], list[_Source])
        text, role = " ".join([chunk.text, *(link(each.uri, each.title) for each in sources)]), self.role(chunk.role)
        return Node(id, parent, role, text, None, self.time(chunk.create_time), model if role == "assistant" else None)
