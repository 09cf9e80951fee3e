"""Reads JSON that is too large for memory. Its long lists go to the disk, an item at a time."""

import io
import json
import math
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any

import ijson

from fireside.chat.errors import FormatError
from fireside.chat.transfer.decoding import not_unicode
from fireside.chat.transfer.spool import PIECE_BYTES, Spool

Event = tuple[str, Any]

_END_OF_LIST, _END_OF_OBJECT = ("end_array", None), ("end_map", None)
_LONE_SURROGATE = re.compile(r"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F][0-9a-fA-F]{2}))")


def read_values(name: str, file: IO[bytes], long_lists: Collection[str], scratch: Path) -> list[Any] | Spool[Any]:
    """Those of its array or its lines, or its one object. In that, the lists under `long_lists` are spools."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding)
    events = ijson.basic_parse(ijson.from_iter(_without_lone_surrogates(text)), multiple_values=True)
    try:
        if (start := next(events))[0] == "start_array":
            return Spool(scratch, chain(_items(events), (_value(each, events) for each in events)))
        first = {}
        for _, key in iter(events.__next__, _END_OF_OBJECT) if start[0] == "start_map" else ():
            is_long = (event := next(events))[0] == "start_array" and key in long_lists
            first[key] = Spool(scratch, _items(events)) if is_long else _value(event, events)
        if not (second := next(events, None)):
            return [first]
        return Spool(scratch, chain([in_memory(first)], (_value(each, events) for each in chain([second], events))))
    except UnicodeError:
        raise not_unicode(name) from None
    except (ijson.JSONError, ArithmeticError, RecursionError, ValueError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else " ".join(str(error).split())[:200]
        raise FormatError(f"{name} is not valid JSON ({cause}). Mend it there, or export it again.") from None
    finally:
        text.detach()


def in_memory(document: dict[str, Any], but: Collection[str] = ()) -> dict[str, Any]:
    return {key: list(each) if isinstance(each, Spool) and key not in but else each for key, each in document.items()}


def _items(events: Iterator[Event]) -> Iterator[Any]:
    return (_value(each, events) for each in iter(events.__next__, _END_OF_LIST))


def _value(event: Event, events: Iterator[Event]) -> Any:
    kind, value = event
    if kind == "start_map":
        return {key: _value(next(events), events) for _, key in iter(events.__next__, _END_OF_OBJECT)}
    if kind == "start_array":
        return list(_items(events))
    if type(value) is Decimal:  # with `use_float`, ijson refuses integers past 64 bits
        return number if math.isfinite(number := float(value)) else None
    return value


def _without_lone_surrogates(text: IO[str]) -> Iterator[bytes]:
    """ijson garbles them, so they become U+FFFD first. Each piece ends at a quote, and so in no escape."""
    held: list[str] = []
    while piece := text.read(PIECE_BYTES):
        before, quote, after = piece.rpartition('"')
        if quote:
            yield _LONE_SURROGATE.sub(_whole, "".join([*held, before, quote])).encode()
            held.clear()
        held.append(after)
    if rest := "".join(held):
        yield rest.encode()


def _whole(escape: re.Match[str]) -> str:
    return "\ufffd" if escape[1] else escape[0]
