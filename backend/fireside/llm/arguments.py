"""Reads what callers give the library: prompts, messages and settings, in each form that they may take."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from fireside.engine_api.settings import DEFAULT_MAX_TOKENS
from fireside.errors import OptionError
from fireside.llm.protocol import Settings
from fireside.picture import Picture, PictureSource, open_picture
from fireside.text.messages import Message
from fireside.text.openai_format import ChatMessage, read_message
from fireside.validation import as_token_ids, convert, parse

Function = TypeVar("Function", bound=Callable[..., Any])
MessageLike = Message | Mapping[str, Any]


def offering(defaults: msgspec.Struct) -> Callable[[Function], Function]:
    """Spells out a function's last `**` parameter, for `help` and for completion in a notebook."""

    def offer(function: Function) -> Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        named = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in asdict(defaults).items()
        ]
        function.__signature__ = signature.replace(parameters=[*own, *named])  # type: ignore[attr-defined]
        return function

    return offer


takes_settings = offering(Settings(max_tokens=DEFAULT_MAX_TOKENS))


def plain(value: Any) -> Any:
    """With NumPy's and PyTorch's values and paths as Python's own numbers, lists and strings."""
    match value:
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {plain(key): plain(item) for key, item in value.items()}
        case list() | tuple() | set() | range():
            return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def read_settings(given: Mapping[str, Any]) -> tuple[dict[str, Any], Settings]:
    """As JSON values, and checked."""
    values = plain(given)
    for name in "stop", "banned_phrases", "dry_breakers":
        if isinstance(text := values.get(name, ()), str | None):
            values[name] = [text] if text else []
    if not isinstance(schema := values.get("schema"), dict | None):
        values["schema"] = _json_schema(schema, "schema")
    if isinstance(tools := values.get("tools", ()), list | None):
        values["tools"] = [_tool(tool) for tool in tools or ()]
    if (choice := values.get("tool_choice", "auto")) not in ("auto", "none", "required"):
        name = getattr(choice, "__name__", choice)
        values["tool_choice"] = {"function": {"name": name}} if isinstance(name, str) else choice
    return values, parse(Settings, values)


def is_batch(prompt: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(prompt, list | tuple) and all(
        isinstance(item, str | list | tuple) or _has_settings(item) for item in prompt
    )


def with_own_settings(prompt: Any) -> tuple[Any, dict[str, Any]]:
    """A prompt may come as a dict, with settings that hold for it alone."""
    if not _has_settings(prompt):
        return prompt, {}
    settings = dict(prompt)
    return settings.pop("messages" if "messages" in settings else "prompt"), settings


def read_prompt(prompt: Any) -> tuple[str | list[int] | None, list[Message]]:
    """A raw prompt, or else messages."""
    if isinstance(prompt, str):
        return prompt, []
    if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Message | Mapping):
        return None, read_messages(prompt)
    return as_token_ids(prompt, "text, a flat list of token ids or a list of messages"), []


def read_messages(given: Iterable[MessageLike]) -> list[Message]:
    return [_message(each, f"messages[{index}]") for index, each in enumerate(given)]


def read_pictures(pictures: PictureSource | Iterable[PictureSource]) -> tuple[Picture, ...]:
    return tuple(map(open_picture, [pictures] if isinstance(pictures, PictureSource) else pictures))


def _has_settings(item: object) -> bool:
    return isinstance(item, Mapping) and ("messages" in item or "prompt" in item)


def _message(given: MessageLike, place: str) -> Message:
    if isinstance(given, Message):
        return given
    message = read_message(convert(given, ChatMessage, place), place)
    return replace(message, pictures=(*read_pictures(given.get("pictures", ())), *message.pictures))


def _tool(tool: Any) -> Any:
    """A Python function is described by its name, its docstring and its annotations."""
    if callable(tool):
        name = getattr(tool, "__name__", "")
        tool = {"name": name, "description": inspect.getdoc(tool), "parameters": _json_schema(tool, f"tool {name}")}
    return {"function": tool} if isinstance(tool, dict) and "function" not in tool else tool


def _json_schema(kind: Any, subject: str) -> dict[str, Any]:
    import pydantic  # slow to import, and most calls have no schema

    if isinstance(kind, str):  # which Pydantic would take for the name of a type
        raise OptionError("The schema is text. Give a dict or a Pydantic class.")
    try:
        schema = pydantic.TypeAdapter(kind).json_schema()
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise OptionError(f"The {subject} has no JSON schema. Give it types that Pydantic knows.") from error
    for part in schema, *schema.get("$defs", {}).values():
        if "properties" in part:  # a weak model invents further keys without end, and Pydantic would drop them
            part.setdefault("additionalProperties", False)
    return schema
