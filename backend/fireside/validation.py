"""Turns keywords and JSON into typed values once, at the edge, with errors that say what to mend."""

import operator
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from fireside.errors import OptionError, suggest

Settings = TypeVar("Settings", bound=msgspec.Struct)


def parse(kind: type[Settings], values: Mapping[str, object]) -> Settings:
    """Build `kind` from `values`, or raise OptionError for the first unknown or unfit one."""
    for name in values:
        if name not in kind.__struct_fields__:
            raise OptionError(f"Unknown option {name!r}. {suggest(name, kind.__struct_fields__)}")
    try:
        return msgspec.convert(values, kind, str_keys=True)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at ")
        field = re.search(r"\$\.(\w+)", path)
        problem = problem.replace("`", "").rstrip(".")
        if field and (choices := _choices(kind, field[1])):
            problem = f"Expected {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise OptionError(f"Bad value for {field[1]}: {problem}." if field else f"{problem}.") from None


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


def _choices(kind: type[msgspec.Struct], name: str) -> tuple[object, ...]:
    """The values of a field that is a Literal, which msgspec's own message leaves out."""
    annotation = get_type_hints(kind).get(name)
    return get_args(annotation) if get_origin(annotation) is Literal else ()
