"""A session or a notepad of ExUI. Neither has dates."""

from typing import Any, Literal

import msgspec

from fireside.chat.ids import stable_id
from fireside.chat.records import Draft
from fireside.chat.roleplay.fields import Document
from fireside.chat.transfer.importers.base import Importer, Node, convert, pick

_RENAMED = {
    "repetition_penalty": "repp",
    "repetition_range": "repr",
    "repetition_decay": "repd",
    "max_tokens": "maxtokens",
}
_OTHER_SAMPLERS = ("tfs", "mirostat", "quad_sampling", "skew", "dry_multiplier")


class _Block(msgspec.Struct):
    author: Literal["user", "assistant"]
    text: str
    block_uuid: str | None = None


class _Settings(msgspec.Struct):
    prompt_format: str = "Chat-RP"
    roles: tuple[str, ...] = ("User", "Assistant")
    system_prompt: str = ""
    system_prompt_default: bool = False
    stop_newline: bool = False


class _Session(msgspec.Struct):
    session_uuid: str | None = None
    notepad_uuid: str | None = None
    name: str | None = None
    history: list[_Block] = []
    text: str = ""
    settings: dict[str, Any] = {}


class ExUI(Importer):
    name = "ExUI"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "session_uuid" in item or "notepad_uuid" in item

    def read_item(self, item: Document) -> None:
        session = convert(item, _Session)
        chosen, title = convert(session.settings, _Settings), session.name or self.title
        prompt = "" if chosen.system_prompt_default else chosen.system_prompt
        sampling = pick(session.settings, "temperature", "top_p", "min_p", "top_k", "typical", **_RENAMED)
        settings = self.settings(prompt, sampling, stop_at_newline=chosen.stop_newline)
        for name in _OTHER_SAMPLERS:
            self.skip(f"The sampler {name}", bool(session.settings.get(name)))
        if session.notepad_uuid:
            identity = [session.notepad_uuid, session.text]
            self.add_conversation(identity, title, [], settings=settings, kind="notepad", draft=Draft(session.text))
            return
        nodes: list[Node] = []
        for block in session.history:
            speaker, text = _split_speaker(block.text, chosen)
            parent = nodes[-1].id if nodes else None
            # An edit keeps a block's uuid, so the text is part of what identifies it.
            nodes.append(Node(stable_id(parent, block), parent, block.author, text, speaker))
        self.add_conversation([session.session_uuid or session.history], title, nodes, settings=settings)


def _split_speaker(text: str, settings: _Settings) -> tuple[str | None, str]:
    name, colon, rest = text.partition(":")
    if settings.prompt_format == "Chat-RP" and colon and name and name in settings.roles:
        return name, rest.removeprefix(" ")
    return None, text
