"""Reads text and JSON as people really save them."""

import codecs
import json
import re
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
_PARTS = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw])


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
        try:
            return _parsed_in_parts(text, depth=2)
        except msgspec.DecodeError:
            lenient = json.loads(text, parse_constant=lambda _: None)  # whose errors also name the line
            whole = json.dumps(lenient, ensure_ascii=False).encode("utf-16", "surrogatepass")
            return json.loads(whole.decode("utf-16", "replace"), parse_constant=lambda _: None)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parsed_in_parts(text: str | bytes | msgspec.Raw, depth: int) -> Any:
    """Other threads stand still during each call of the parser, and with them every reply and Ctrl-C."""
    if not depth or len(text) <= PARSED_AT_ONCE:
        return msgspec.json.decode(text)
    parts = _PARTS.decode(text)
    if isinstance(parts, list):
        return [_parsed_in_parts(part, depth - 1) for part in parts]
    return {key: _parsed_in_parts(part, depth - 1) for key, part in parts.items()}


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
