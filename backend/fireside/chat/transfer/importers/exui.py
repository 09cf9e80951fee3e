"""A session or a notepad of ExUI. Neither has dates."""

from typing import Any, Literal

import msgspec

from fireside.chat.records import Draft
from fireside.chat.transfer.archive import Archived, stable_id
from fireside.chat.transfer.importers.base import Node, ParsedFile, build, convert, settings_from

NAME = "ExUI"

_SAMPLING = {
    **{name: name for name in ("temperature", "top_p", "min_p", "top_k", "typical")},
    "repp": "repetition_penalty",
    "repr": "repetition_range",
    "repd": "repetition_decay",
    "maxtokens": "max_tokens",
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


def recognizes(values: list[Any]) -> bool:
    return "session_uuid" in values[0] or "notepad_uuid" in values[0]


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    parsed.read_each(values, lambda value: _conversation(convert(value, _Session), title, parsed))


def _conversation(session: _Session, title: str, parsed: ParsedFile) -> Archived:
    chosen = convert(session.settings, _Settings)
    prompt = "" if chosen.system_prompt_default else chosen.system_prompt
    settings = settings_from(parsed, session.settings, _SAMPLING, prompt, stop_at_newline=chosen.stop_newline)
    for name in _OTHER_SAMPLERS:
        parsed.skip(f"The sampler {name}", bool(session.settings.get(name)))
    title = session.name or title
    if session.notepad_uuid:
        identity = NAME, session.notepad_uuid, session.text
        return build(parsed, identity, title, [], settings=settings, kind="notepad", draft=Draft(session.text))
    nodes: list[Node] = []
    for block in session.history:
        speaker, text = _speaker_apart(block.text, chosen)
        parent = nodes[-1].id if nodes else None
        # An edit keeps a block's uuid, so the text is part of what identifies it.
        nodes.append(Node(stable_id(parent, block), parent, block.author, text, speaker))
    return build(parsed, (NAME, session.session_uuid or session.history), title, nodes, settings=settings)


def _speaker_apart(text: str, settings: _Settings) -> tuple[str | None, str]:
    name, colon, rest = text.partition(":")
    if settings.prompt_format == "Chat-RP" and colon and name and name in settings.roles:
        return name, rest.removeprefix(" ")
    return None, text
