"""Turns keywords and JSON into typed values once, at the edge, with errors that say what to mend."""

import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from fireside.errors import OptionError, suggest
from fireside.invalid_value import InvalidValueError

Settings = TypeVar("Settings", bound=msgspec.Struct)


def parse(kind: type[Settings], values: Mapping[str, object]) -> Settings:
    """Build `kind` from `values`, or raise OptionError for the first unknown or unfit one."""
    for name in values:
        if name not in kind.__struct_fields__:
            raise OptionError(f"Unknown option {name!r}. {suggest(name, kind.__struct_fields__)}")
    parsed: Settings = convert(values, kind)
    return parsed


def convert(value: object, kind: Any, name: str = "request", *, strict: bool = True) -> Any:
    """Unlike `parse`, it takes any type and passes over unknown fields. `name` is what an error calls the value."""
    try:
        return msgspec.convert(value, kind, strict=strict, str_keys=True)
    except msgspec.ValidationError as error:
        raise InvalidValueError(error, kind, name) from None


def split_numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise OptionError(f"{text!r:.60} is not numbers between commas. Write them as 20,7.5,7.") from None


def as_token_ids(values: Iterable[int], expected: str = "a flat list of token ids") -> list[int]:
    if not isinstance(values, bytes | bytearray):  # which would pass for ids below 256
        with suppress(TypeError):
            return [operator.index(value) for value in values]
    raise OptionError(f"Expected {expected}, but got {values!r:.60}.")


def as_text(value: object, subject: str) -> str:
    if not isinstance(value, str):
        raise OptionError(f"{subject} must be text, but got {value!r:.60}.")
    return value
