"""Reads text and JSON as people really save them."""

import codecs
import json
import math
import re
from contextlib import suppress
from typing import Any

import msgspec

from fireside.chat.errors import FormatError

# UTF-32's marks come first, since one of them begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BINARY = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{5}|[\xc2-\xdf][\x80-\x9f\xa1-\xbf]|\xe2\x80")
PARSED_AT_ONCE = 8 * 2**20


def decode_text(data: bytes, name: str) -> str:
    """The file's text with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    try:
        text = _decoded(data)
    except UnicodeDecodeError:
        text = None
    if text is None or _BINARY.search(text, 0, 4096):
        raise FormatError(f"{name} is not a text file, or is in an unusual encoding. Save it as UTF-8 text.")
    return text.lstrip("\ufeff").rstrip("\x1a\x00").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError. Half an emoji, which JavaScript leaves when it cuts a string, becomes U+FFFD."""
    try:
        # Other threads stand still while msgspec parses, and with them every reply and Ctrl-C. The hook lets them run.
        if len(text) <= PARSED_AT_ONCE:
            with suppress(msgspec.DecodeError):  # json is more lenient, and its errors name the line
                return msgspec.json.decode(text)
        return _mended(json.loads(text, object_pairs_hook=_mended_object))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _mended_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {_mended(key): _mended(value) for key, value in pairs}


def _mended(value: Any) -> Any:
    """The parser has already mended the objects in `value`."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, list):
        return [_mended(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _decoded(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    even_zeros, odd_zeros = data[:256:2].count(0), data[1:256:2].count(0)
    if max(even_zeros, odd_zeros) > len(data[:256]) // 8:
        return data.decode("utf-16-be" if even_zeros > odd_zeros else "utf-16-le")
    try:
        return data.decode()
    except UnicodeDecodeError:
        # Long runs of high bytes are another script's code page, and UTF-8 sequences mean damage.
        if _NOT_WESTERN.search(data):
            raise
        return data.decode("cp1252")
