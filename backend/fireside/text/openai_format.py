"""Messages and tools as OpenAI writes them. The APIs translate theirs into these, and the library takes them too."""

import json
import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fireside.errors import TEXT_ONLY, OptionError, PictureError
from fireside.picture import Picture, read_data_url
from fireside.text.grammar import Schema
from fireside.text.messages import Message, Tool, ToolCall, join_parts
from fireside.text.render import Tools

MAX_CHOICES = 64
MAX_TOOLS = 128
MAX_PICTURES = 100

Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]
ToolName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.:-]{1,128}$(?!\n)")]


class FieldError(OptionError):
    def __init__(self, message: str, field: str, code: Literal["invalid", "unsupported"] = "invalid") -> None:
        super().__init__(message)
        self.field, self.code = field, code


class ImageUrl(Struct, frozen=True):
    url: str  # a data URL


class Part(Struct, frozen=True):
    """Only `text`, `refusal` and `image_url` are accepted as its type."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None


class PastFunction(Struct, frozen=True):
    name: str
    arguments: str | Schema | None = None


class PastCall(Struct, frozen=True):
    function: PastFunction
    id: str | None = None
    type: Literal["function"] | None = None


class ChatMessage(Struct, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[PastCall] | None = None
    tool_call_id: str | None = None


class Function(Struct, frozen=True):
    name: ToolName
    description: str | None = None
    parameters: Schema | None = None
    strict: bool | None = None


class FunctionTool(Struct, frozen=True):
    function: Function
    type: Literal["function"] | None = None


ToolChoice = Literal["none", "auto", "required"] | FunctionTool


def read_tools(offered: Sequence[FunctionTool], choice: ToolChoice, *, parallel: bool) -> Tools:
    functions = [tool.function for tool in offered]
    tools = {
        each.name: Tool(each.name, each.description or "", each.parameters, bool(each.strict)) for each in functions
    }
    listed = list(tools.values())
    if len(tools) < len(functions):
        raise FieldError("Two tools have the same name. Rename one.", "tools")
    if isinstance(choice, FunctionTool):
        if choice.function.name not in tools:
            raise FieldError(f"tool_choice names {choice.function.name}, which is not among the tools.", "tool_choice")
        return Tools(listed, [tools[choice.function.name]], required=True, parallel=False)
    if choice == "required" and not tools:
        raise FieldError("A call cannot be required without tools.", "tool_choice")
    return Tools() if choice == "none" else Tools(listed, listed, choice == "required", parallel)


def read_messages(messages: Sequence[ChatMessage], *, may_have_pictures: bool = True) -> list[Message]:
    """Pictures are counted before any is decoded."""
    lists = (message.content for message in messages if isinstance(message.content, list))
    count = sum(part.type == "image_url" for parts in lists for part in parts)
    if count and not may_have_pictures:
        raise FieldError(TEXT_ONLY, "messages", "unsupported")
    if count > MAX_PICTURES:
        raise FieldError(
            f"A request may hold {MAX_PICTURES} pictures, not {count:,}. Leave out the oldest.", "messages"
        )
    return [read_message(message, f"messages[{index}]") for index, message in enumerate(messages)]


def read_message(message: ChatMessage, place: str = "message") -> Message:
    text, pictures = _content(message, place)
    if message.role == "assistant":
        calls = tuple(map(read_call, message.tool_calls or ()))
        reasoning = message.reasoning_content or ""
        return Message("assistant", text, message.name, calls=calls, reasoning=reasoning, pictures=pictures)
    if message.content is None:
        raise FieldError(f"A {message.role} message needs content.", f"{place}.content")
    if message.role == "tool":
        return Message("tool", text, message.name, call_id=_short_id(message.tool_call_id or ""), pictures=pictures)
    return Message("user" if message.role == "user" else "system", text, message.name, pictures=pictures)


def read_call(call: PastCall) -> ToolCall:
    arguments = call.function.arguments or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):  # as from a reply that was cut short
        value = text
    return ToolCall(_short_id(call.id or ""), call.function.name, value, text)


def _content(message: ChatMessage, place: str) -> tuple[str, tuple[Picture, ...]]:
    if not isinstance(message.content, list):
        return message.content or "", ()
    return join_parts(_part(part, f"{place}.content[{index}]") for index, part in enumerate(message.content))


def _part(part: Part, field: str) -> str | Picture:
    if part.type not in ("text", "refusal", "image_url"):
        raise FieldError(f"Fireside reads text and pictures, not {part.type[:40]!r} parts.", field, "unsupported")
    value: ImageUrl | str | None = getattr(part, part.type)
    if value is None:
        raise FieldError(f"A part of type {part.type} needs {part.type}.", field)
    content = value.url if isinstance(value, ImageUrl) else value
    try:
        return read_data_url(content) if part.type == "image_url" else content
    except PictureError as error:
        raise FieldError(str(error), field) from None


def _short_id(id: str) -> str:
    """Mistral's templates insist on nine letters and digits."""
    return id if re.fullmatch("[A-Za-z0-9]{9}", id) else sha256(id.encode()).hexdigest()[:9]
