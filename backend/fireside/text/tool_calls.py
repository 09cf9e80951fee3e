"""How a model writes tool calls: as its template does, where that is JSON, and otherwise as it is told to."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fireside.errors import ModelError
from fireside.text.escaping import any_of
from fireside.text.messages import Message, ToolCall
from fireside.text.roles import JOINER
from fireside.text.tokenizer import Tokenizer

HIDDEN_TAG = "\ud803"  # stands in a reply's text for a tag that is a control token; no text can hold it

_OPENING, _CLOSING = "<tool_call>\n", "\n</tool_call>"
_INSTRUCTION = f"""\
You can call these functions:
{{}}

To call one, write:
{_OPENING}{{{{"name": "its name", "arguments": {{{{"a parameter": "its value"}}}}}}}}{_CLOSING}
Call a function only if the question needs it. Answer any other question yourself, in words."""

_PARAMETERS = {
    "type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}},
    "required": ["key"],
}
_TOOLS = [{"type": "function", "function": {"name": "probe", "description": "Purpose.", "parameters": _PARAMETERS}}]
_CALL = re.compile(r'\{"name": "probe", "(arguments|parameters)": \{"key": "value"\}(?:, "id": "\w+")?\}')


class CallSyntax(NamedTuple):
    """Calls are `opening`, objects parted by `between`, and `closing`."""

    opening: str
    between: str | None  # None if there can be only one
    closing: str
    key: str  # of the arguments
    tag: str  # what `opening` begins with, if that is more than punctuation
    hidden_id: int | None  # the tag's, if it is a control token

    def head(self, name: str) -> str:
        return f'{{"name": {json.dumps(name, ensure_ascii=False)}, "{self.key}": '

    def triggers(self, names: Sequence[str]) -> list[str]:
        """The texts that show a call to one of these functions to have begun."""
        if names and self.tag:
            return [self.tag if self.hidden_id is None else HIDDEN_TAG]
        return [self.opening + self.head(name) for name in names]


def plain_syntax(tokenizer: Tokenizer) -> CallSyntax:
    """What `without_tool_roles` asks for. It is the one that most models have seen."""
    return _syntax(_OPENING, f"{_CLOSING}\n{_OPENING}", _CLOSING, "arguments", tokenizer)


def without_tool_roles(messages: Sequence[Message], tools: Sequence[Mapping[str, object]]) -> list[Message]:
    """For a template that knows no tools: they go into the system prompt, and results come as the user's words."""
    plain: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message.role == "tool":
            earlier = [plain.pop().content] if before and before.role == "tool" else []
            message = Message("user", "\n".join([*earlier, f"<tool_response>\n{message.content}\n</tool_response>"]))
        elif message.calls:
            calls = "\n".join(map(_written, message.calls))
            message = replace(message, content=message.content + calls, calls=())
        plain.append(message)
    if tools:
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        system = [plain.pop(0).content] if plain and plain[0].role == "system" else []
        plain.insert(0, Message("system", JOINER.join([*system, _INSTRUCTION.format(listed)])))
    return plain


def discover_syntax(render: Callable[..., str], tokenizer: Tokenizer) -> CallSyntax | None:
    """Try a template on calls. None unless it shows tools, calls and results, and writes a call as we can read it."""

    def rendered(*middle: Message) -> str:
        try:
            return render(
                [Message("user", "Question?"), *middle, Message("user", "More?")], variables={"tools": _TOOLS}
            )
        except ModelError:
            return ""

    answer = Message("assistant", "Answer.")
    before = rendered(answer).partition(answer.content)[0].rstrip()
    turn_end = any_of(filter(None, map(tokenizer.spelling, tokenizer.end_ids)))

    def parts_around(count: int) -> list[str]:
        calls = [ToolCall(str(index) * 9, "probe", {"key": "value"}, '{"key": "value"}') for index in range(count)]
        results = [Message("tool", "Result.", call_id=call.id) for call in calls]
        text = rendered(Message("assistant", "", calls=calls), *results, answer)
        turn, *later = re.split(turn_end, text.removeprefix(before), maxsplit=1)
        is_whole = text.startswith(before) and "Purpose." in text and "Result." in "".join(later)
        return _CALL.split(turn.strip()) if is_whole else []

    match parts_around(1), parts_around(2):
        case [opening, key, closing], two:
            return _syntax(opening, two[2] if len(two) == 5 else None, closing, key, tokenizer)
    return None


def _syntax(opening: str, between: str | None, closing: str, key: str, tokenizer: Tokenizer) -> CallSyntax:
    first = next(tokenizer.split(opening), "")
    if isinstance(first, str):
        tag = re.match(r"<[^<>]+>|\[\w+\]", first)
        return CallSyntax(opening, between, closing, key, tag[0] if tag else "", None)
    return CallSyntax(opening, between, closing, key, first.content, first.id if first.special else None)


def _written(call: ToolCall) -> str:
    return f'{_OPENING}{{"name": {json.dumps(call.name, ensure_ascii=False)}, "arguments": {call.text}}}{_CLOSING}'
