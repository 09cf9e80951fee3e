"""Turns keywords and JSON into typed values once, at the edge, with errors that say what to mend."""

import re
from collections.abc import Mapping
from typing import TypeVar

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
        subject = f"Bad value for {field[1]}: " if field else ""
        raise OptionError(f"{subject}{problem.replace('`', '').rstrip('.')}.") from None
