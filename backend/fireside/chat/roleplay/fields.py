"""Reads a shape out of someone else's JSON, and writes back only what was changed, so that the rest survives."""

import unicodedata
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec

from fireside.chat.records import MAX_NAME
from fireside.chat.roleplay import keys

Document = dict[str, Any]
Shape = TypeVar("Shape", bound=msgspec.Struct)
Skip = Callable[[str], None]  # is told of whatever a file says that Fireside does not act on


class Field(NamedTuple):
    paths: str  # dotted, with spaces between alternatives; the first is the one written
    codes: Mapping[Any, Any] = {}  # the file's spelling of each of our values


def ignore(what: str) -> None:
    pass


def look_up(document: Any, path: str) -> Any:
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def with_value(document: Any, path: str, value: Any) -> Document:
    key, _, rest = path.partition(".")
    parent = document if isinstance(document, dict) else {}
    return parent | {key: with_value(parent.get(key), rest, value) if rest else value}


def read_fields(document: Document, shape: type[Shape], fields: Mapping[str, Field], skip: Skip = ignore) -> Shape:
    """A value that is missing, null or of no use leaves the default."""
    values = {}
    for name, field in fields.items():
        for path in field.paths.split():
            if (value := look_up(document, path)) in (None, ""):
                continue
            try:
                values[name] = _converted(name, value, field, shape)
                break
            except (msgspec.ValidationError, KeyError, TypeError):
                skip(f"The setting {path}, whose value cannot be used")
    return shape(**values)


def write_fields(document: Document, old: Shape, new: Shape, fields: Mapping[str, Field]) -> Document:
    for name, field in fields.items():
        if (value := getattr(new, name)) != getattr(old, name):
            value = next((theirs for theirs, ours in field.codes.items() if ours == value), value)
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            value = list(value) if isinstance(value, tuple) else value
            first, *others = field.paths.split()
            for path in [first, *(path for path in others if not value and look_up(document, path))]:
                document = with_value(document, path, value)  # or an alternative would show through an emptied field
    return document


def one_line(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())[:MAX_NAME].strip()


def _converted(name: str, value: Any, field: Field, shape: type[msgspec.Struct]) -> Any:
    kind = _types(shape)[name]
    if field.codes:
        value = field.codes.get(int(value) if isinstance(value, str) and value in list("0123456") else value, value)
    if kind == tuple[str, ...]:
        listed = value if isinstance(value, list) else [value]
        if isinstance(value, str) and name.endswith(("keys", "tags")):
            listed = keys.split(value)
        value = [_as_text(each) for each in listed if each is not None]
    elif kind is str or name.endswith("name"):
        value = _as_text(value)
        value = one_line(value) if name.endswith("name") and isinstance(value, str) else value
    return msgspec.convert(value, kind, strict=False)


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


@cache
def _types(shape: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(shape)}
