"""Reshapes past calls and results for a template that would refuse them, or leave some of their text out."""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec.structs import replace

from fireside.text.messages import Message, Tool
from fireside.text.roles import JOINER
from fireside.text.tool_calls.syntax import HERMES

_INSTRUCTION = f"""\
You can call these functions:
{{}}

To call one, write:
{HERMES.opening}{{{{"name": "its name", "arguments": {{{{"a parameter": "its value"}}}}}}}}{HERMES.closing}
Call a function only if the question needs it. Answer any other question yourself, in words."""


def arrangements(messages: list[Message]) -> Iterator[list[Message]]:
    """The same conversation in several shapes, the least changed first."""
    for shape in messages, _one_call_each(messages):
        yield shape
        if len(shape) > 1 and [message.role for message in shape[:2]] == ["system", "user"]:
            content, pictures = shape[0].content + JOINER + shape[1].content, [*shape[0].pictures, *shape[1].pictures]
            yield [replace(shape[1], content=content, pictures=pictures), *shape[2:]]


def placeholders(messages: Sequence[Message]) -> tuple[list[Message], list[str]]:
    """A conversation of the same shape whose texts no template would edit, and those that it must show."""
    texts: list[str] = []

    def next_text() -> str:
        texts.append(f"Text{len(texts)}End")
        return texts[-1]

    def stand_in(message: Message) -> Message:
        calls = [replace(call, arguments={"key": (text := next_text())}, text=f'"{text}"') for call in message.calls]
        content = message.content.strip() and next_text()
        return replace(message, content=content, reasoning=message.reasoning and "Hm", calls=calls, token_ids=())

    return list(map(stand_in, messages)), texts


def without_tool_roles(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """For a template that knows no tools: they go into the system prompt, and results come as the user's words."""
    plain: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message.role == "tool":
            results = [plain.pop()] if before and before.role == "tool" else []
            results.append(replace(message, content=f"<tool_response>\n{message.content}\n</tool_response>"))
            pictures = [picture for result in results for picture in result.pictures]
            message = Message("user", "\n".join(result.content for result in results), pictures=pictures)
        elif message.calls:
            message = replace(message, content=message.content + HERMES.write(message.calls), calls=())
        plain.append(message)
    if tools:
        listed = "\n".join(json.dumps(tool.declaration()["function"], ensure_ascii=False) for tool in tools)
        system = plain.pop(0) if plain and plain[0].role == "system" else Message("system", "")
        content = JOINER.join(filter(None, [system.content, _INSTRUCTION.format(listed)]))
        plain.insert(0, Message("system", content, pictures=system.pictures))
    return plain


def _one_call_each(messages: list[Message]) -> list[Message]:
    """A reply's text stands alone, and each of its calls is followed by its own result."""
    shape, rest = [], messages
    while rest:
        message, *rest = rest
        results = list(takewhile(lambda later: later.role == "tool", rest)) if message.calls else []
        if not message.calls or len(results) != len(message.calls):
            shape.append(message)
            continue
        rest, ids = rest[len(results) :], [call.id for call in message.calls]
        results.sort(key=lambda result: ids.index(result.call_id) if result.call_id in ids else 0)
        shape += [Message("assistant", message.content, message.name)] if message.content.strip() else []
        for index, (call, result) in enumerate(zip(message.calls, results, strict=True)):
            shape += [Message("assistant", "", calls=[call], reasoning="" if index else message.reasoning), result]
    return shape
