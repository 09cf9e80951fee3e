"""A session of ExLlama's web UI. It has no dates and no id, and its title is the file's name."""

from typing import Any

import msgspec

from fireside.chat.records import Role
from fireside.chat.transfer.archive import Archived
from fireside.chat.transfer.importers.base import Node, ParsedFile, build, convert, settings_from

NAME = "ExLlama"

_SAMPLING = {
    **{name: name for name in ("temperature", "top_p", "min_p", "top_k", "typical")},
    "token_repetition_penalty_max": "repetition_penalty",
    "token_repetition_penalty_sustain": "repetition_range",
    "token_repetition_penalty_decay": "repetition_decay",
    "max_response_tokens": "max_tokens",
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


def recognizes(values: list[Any]) -> bool:
    return "participants" in values[0] or "fixed_prompt" in values[0] or isinstance(values[0].get("history"), list)


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    def read_session(value: Any) -> Archived:
        session = convert(value, _Session)
        prompt = session.fixed_prompt.text if isinstance(session.fixed_prompt, _Entry) else session.fixed_prompt or ""
        nodes = [
            Node(str(index), str(index - 1), _role(entry, session), entry.text, entry.author)
            for index, entry in enumerate(session.history)
        ]
        switches = {"pin_system": session.keep_fixed_prompt, "stop_at_newline": session.break_on_newline}
        settings = settings_from(parsed, value, _SAMPLING, prompt, **switches)
        return build(parsed, (NAME, prompt, session.history), title, nodes, settings=settings)

    parsed.read_each(values, read_session)


def _role(entry: _Entry, session: _Session) -> Role:
    if not session.participants:  # plain text, which the user and the model write between them
        return "user"
    if entry.author is None:
        return "system"
    return "user" if entry.author == session.participants[0] else "assistant"
