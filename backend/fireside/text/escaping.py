"""Keeps text from being read as control tokens.

Lone surrogates cannot be encoded, so they are replaced in all text that comes in. That leaves them free to serve as
marks that no text can forge. One of them, put inside a token's spelling, stops it from being recognised, and is taken
out again before the text is encoded.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

ESCAPE = "\ud800"

_SURROGATE = re.compile("[\ud800-\udfff]")


def replace_surrogates(text: str) -> str:
    """Join the surrogates that make a pair, and replace the others with U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """A JSON value with every string in it changed, keys too."""
    if isinstance(value, dict):
        return {map_strings(change, key): map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def any_of(spellings: Iterable[str]) -> str:
    """A pattern for the longest of the spellings. With none, it never matches."""
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"


class Escaper:
    def __init__(self, spellings: Iterable[str]) -> None:
        self._pattern = re.compile(any_of(spellings))

    def finds(self, text: str) -> bool:
        return self._pattern.search(text) is not None

    def __call__(self, text: str) -> str:
        """Mark each of the spellings in `text` after its first character, also where they overlap."""
        parts, position = [], 0
        while match := self._pattern.search(text, position):
            parts.append(text[position : match.start() + 1])
            position = match.start() + 1
        return ESCAPE.join([*parts, text[position:]])
