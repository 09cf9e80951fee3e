"""Finds the chat template that a model brings, and learns its habits by trying it out."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import msgspec

from fireside.checkpoints.files import is_gguf
from fireside.text.files import folder_of, read_optional_json, read_text
from fireside.text.gguf_vocabulary import read_gguf_template
from fireside.text.messages import Message, Role
from fireside.text.pictures import PICTURE_MARK, PICTURE_MARKS
from fireside.text.roles import RoleRules
from fireside.text.sandbox import Template, TemplateFailure


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class _Config(msgspec.Struct):
    chat_template: str | list[_NamedTemplate] | None = None


def read_template(path: Path) -> str | None:
    """The source of the model's template, from the first of the places that transformers has kept it in."""
    if is_gguf(path):
        return read_gguf_template(path)
    folder = folder_of(path)
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = read_optional_json(folder / name, _Config).chat_template
        if isinstance(found, list) and found:
            return next((named for named in found if named.name == "default"), found[0]).template
        if isinstance(found, str) and found.strip():
            return found
    return None


class ChatTemplate:
    """Raises TemplateFailure at once if the template cannot render a single question."""

    def __init__(self, source: str, special_tokens: Mapping[str, str], picture_placeholder: str = "") -> None:
        self.source = source
        self.takes = cache(self._takes)
        self._template = Template(source)
        self._constants: dict[str, object] = {"tools": None, "documents": None, **special_tokens}
        question = Message("user", "Question?")
        self._placeholder, self._needs_parts = "", False
        if not self._accepts(["user"]):
            self._constants["tools"] = []  # a template made for tools may loop over them unasked
            self._needs_parts = bool(picture_placeholder) and not self._accepts(["user"])
        if picture_placeholder:
            self._try_pictures(picture_placeholder)
        opening = self.render([question])
        if question.content not in opening:
            raise TemplateFailure("it leaves the user's message out")
        self.rules = RoleRules.discover(self._accepts)
        self._opening_end = opening[len(opening.rstrip()) - 1 :]  # its last visible character, and any whitespace

        turns = [question, Message("assistant", "<think>Reasoning.</think>Answer."), Message("user", "Another?")]
        system = [Message("system", "Rules.")] if self.rules.system else []
        exchange = self.render(turns)
        self.sample = self.render(system + turns)
        self.drops_tagged_reasoning = "Reasoning." not in exchange
        reasoned = self.render([question, Message("assistant", "Answer.", reasoning="Reasoning."), turns[-1]])
        self.keeps_reasoning = "Reasoning." in reasoned
        lead = reasoned.partition("Answer.")[0].removeprefix(opening)
        self.answer_lead = lead if lead.isspace() else ""  # between the generation prompt and an answer
        self.after_system = self.sample.partition("Rules.")[2].partition("Question?")[0]
        self.after_question = exchange.partition("Question?")[2].partition("Answer.")[0].partition("<think>")[0]
        self.after_reply = exchange.partition("Answer.")[2].partition("Another?")[0]

    def render(self, messages: Sequence[Message], /, **variables: object) -> str:
        """A user's pictures go through the template, where it has a way to write them. Other marks pass as text."""
        plain, numbers = [_as_dict(message) for message in messages], list[str]()
        for message, fields in zip(messages, plain, strict=True):
            writes_pictures = self._placeholder and message.role == "user"
            pieces = PICTURE_MARKS.split(message.content) if writes_pictures else [message.content]
            if self._needs_parts or len(pieces) > 1:
                fields["content"] = _as_parts(pieces)
            numbers += pieces[1::2]
        text = self._template.render({**self._constants, **variables, "messages": plain, "add_generation_prompt": True})
        first, *rest = text.split(self._placeholder) if numbers else [text]
        if len(rest) != len(numbers):
            raise TemplateFailure("it does not write each picture once")
        return first + "".join(PICTURE_MARK.format(number) + after for number, after in zip(numbers, rest, strict=True))

    def generation_prompt_in(self, before_reply: str) -> str | None:
        """The text before a reply, cut to where the model began writing. None if no generation prompt ends there."""
        end = len(before_reply.rstrip()) - 1
        found = before_reply.startswith(self._opening_end, end)
        return before_reply[: end + len(self._opening_end)] if found else None

    def _try_pictures(self, placeholder: str) -> None:
        self._placeholder = placeholder
        try:
            self.render([Message("user", PICTURE_MARK.format(0) + "Question?")])
        except TemplateFailure:
            self._placeholder = ""

    def _takes(self, name: str, value: object) -> bool:
        """Whether the template looks at that variable, and does not refuse the value."""
        try:
            return name in self.source and bool(self.render([Message("user", "Question?")], **{name: value}))
        except TemplateFailure:
            return False

    def _accepts(self, roles: Sequence[Role]) -> bool:
        messages = [Message(role, f"Message number {index}.") for index, role in enumerate(roles)]
        try:
            text = self.render(messages)
        except TemplateFailure:
            return False
        return all(message.content in text for message in messages)


def _as_parts(pieces: list[str]) -> list[dict[str, str]]:
    """Every other piece stands for a picture."""
    parts = [{"type": "image"} if index % 2 else {"type": "text", "text": text} for index, text in enumerate(pieces)]
    return [part for part in parts if part.get("text") != ""] or parts


def _as_dict(message: Message) -> dict[str, object]:
    """Templates ask whether a key is there, so an empty one is left out."""
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]
    extras = {"name": message.name, "tool_calls": calls, "tool_call_id": message.call_id}
    extras |= dict.fromkeys(["reasoning_content", "thinking"], message.reasoning)
    return {"role": message.role, "content": message.content} | {key: value for key, value in extras.items() if value}
