"""A session of ExLlama's web UI. It has no dates and no id, and its title is the file's name."""

import msgspec

from fireside.chat.records import Role
from fireside.chat.roleplay.fields import Document
from fireside.chat.transfer.importers.base import Importer, Node, convert, pick

_RENAMED = {
    "repetition_penalty": "token_repetition_penalty_max",
    "repetition_range": "token_repetition_penalty_sustain",
    "repetition_decay": "token_repetition_penalty_decay",
    "max_tokens": "max_response_tokens",
}


class _Entry(msgspec.Struct):
    text: str
    author: str | None = None
    uuid: str | None = None


class _Session(msgspec.Struct):
    participants: tuple[str, ...] = ("User",)
    history: list[_Entry] = []
    fixed_prompt: _Entry | str | None = None
    keep_fixed_prompt: bool = True
    break_on_newline: bool = True


class ExLlama(Importer):
    name = "ExLlama"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "fixed_prompt" in item or item.keys() >= {"participants", "history"}

    def read_item(self, item: Document) -> None:
        session = convert(item, _Session)
        prompt = session.fixed_prompt.text if isinstance(session.fixed_prompt, _Entry) else session.fixed_prompt or ""
        nodes = [
            Node(str(index), str(index - 1), _role(entry, session), entry.text, entry.author)
            for index, entry in enumerate(session.history)
        ]
        sampling = pick(item, "temperature", "top_p", "min_p", "top_k", "typical", **_RENAMED)
        switches = {"pin_system": session.keep_fixed_prompt, "stop_at_newline": session.break_on_newline}
        settings = self.settings(prompt, sampling, **switches)
        self.add_conversation([prompt, session.history], self.title, nodes, settings=settings)


def _role(entry: _Entry, session: _Session) -> Role:
    if not session.participants:  # plain text, which the user and the model write between them
        return "user"
    if entry.author is None:
        return "system"
    return "user" if entry.author == session.participants[0] else "assistant"
