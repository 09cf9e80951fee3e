"""Bytes into text, and text into JSON values."""

import json
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from fireside.chat.errors import FormatError


def decode_text(data: bytes, name: str) -> str:
    """With plain newlines. Only Unicode is read: a code page can only be guessed, and a wrong guess garbles text."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise not_unicode(name) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def not_unicode(name: str) -> FormatError:
    return FormatError(f"The encoding of {name} is not UTF-8, or it is not text. Save it as UTF-8 text.")


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError. A lone surrogate, which JavaScript leaves when it cuts a string, becomes U+FFFD."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:  # json is more lenient, and its errors name the line
            return _sanitized(json.loads(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def without_nulls(source: Mapping[str, Any]) -> dict[str, Any]:
    """Null is as good as absent."""
    return {name: value for name, value in source.items() if value is not None}


def _sanitized(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, list):
        return [_sanitized(item) for item in value]
    if isinstance(value, dict):
        return {_sanitized(key): _sanitized(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
