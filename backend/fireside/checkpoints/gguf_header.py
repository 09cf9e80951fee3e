"""The header of a GGUF file, which describes both a model and its tokenizer.

The gguf package's reader takes many seconds over a large vocabulary, and trusts the lengths that it finds.
"""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fireside.checkpoints.files import FETCH_AGAIN, check_file, weight_files
from fireside.errors import ModelError

PEEK_BYTES = 1 << 16  # enough for `peek_architecture`

# Several times what the largest vocabulary needs. In a large file, a damaged count could otherwise take all memory.
_MAX_HEADER_BYTES, _MAX_VALUES = 1 << 27, 1 << 23
_MAX_ENTRIES = 1 << 17  # keys, tensors and arrays
_MAX_DIMENSIONS = 4  # as in ggml

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_DAMAGE = (ValueError, KeyError, OverflowError, RecursionError, struct.error)


@dataclass(frozen=True)
class GgufTensor:
    path: Path
    shape: tuple[int, ...]  # outermost first, as in torch
    kind: int  # a ggml type
    start: int  # in the file; not checked against its size


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]  # strings, numbers, booleans and lists of them
    tensors: dict[str, GgufTensor]


def read_header(path: Path) -> GgufHeader:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(data).read(path)
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}). Check it and its permissions.") from None
    except _DAMAGE:
        raise ModelError(f"{path} is cut short or damaged. Download it again.") from None


def parse_header(start: bytes, path: Path) -> GgufHeader | None:
    """From the first bytes of a file. None if they do not hold all of it."""
    try:
        return _Parser(start).read(path)
    except _DAMAGE:
        return None


def peek_architecture(start: bytes) -> str | None:
    """From the first bytes of a file, where writers put it. None if they do not hold it."""
    try:
        return _Parser(start).architecture()
    except _DAMAGE:
        return None


def read_headers(weights: Path) -> GgufHeader:
    """The parts of a split file as one. The first holds the metadata."""
    for path in (paths := weight_files(weights)):
        check_file(path)
    return join_headers([read_header(path) for path in paths])


def join_headers(parts: list[GgufHeader]) -> GgufHeader:
    return GgufHeader(parts[0].metadata, {name: tensor for part in parts for name, tensor in part.tensors.items()})


def read_floats(header: GgufHeader, name: str) -> tuple[float, ...]:
    """A short float32 tensor that is really a setting."""
    tensor = header.tensors[name]
    count = math.prod(tensor.shape)
    if tensor.kind != 0 or count > 256 or tensor.start + 4 * count > tensor.path.stat().st_size:
        raise ModelError(f"{tensor.path} is cut short or damaged at {name}. {FETCH_AGAIN}")
    with tensor.path.open("rb") as file:
        file.seek(tensor.start)
        return struct.unpack(f"<{count}f", file.read(4 * count))


class _Parser:
    def __init__(self, data: mmap.mmap | bytes) -> None:
        self._data, self._at = data, 0
        self._values_left, self._entries_left = _MAX_VALUES, _MAX_ENTRIES

    def read(self, path: Path) -> GgufHeader:
        magic, version, tensor_count, key_count = self._unpack("4sIQQ")
        if magic != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file. Download it again.")
        if version not in (2, 3):
            raise ModelError(f"{path} is not GGUF version 2 or 3 in little-endian order. Use a current copy.")
        metadata = {self._string(): self._value() for _ in self._entries(key_count)}
        entries = [self._tensor_entry() for _ in self._entries(tensor_count)]

        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError(alignment)
        base = self._at + -self._at % alignment
        tensors = {name: GgufTensor(path, shape, kind, base + offset) for name, shape, kind, offset in entries}
        return GgufHeader(metadata, tensors)

    def architecture(self) -> str | None:
        *_, key_count = self._unpack("4sIQQ")
        pairs = ((self._string(), self._value()) for _ in self._entries(key_count))
        return next((str(value) for key, value in pairs if key == "general.architecture"), None)

    def _tensor_entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name, (dimensions,) = self._string(), self._unpack("I")
        if dimensions > _MAX_DIMENSIONS:
            raise ValueError(dimensions)
        *shape, kind, offset = self._unpack(f"{dimensions}QIQ")
        return name, tuple(reversed(shape)), kind, offset

    def _entries(self, count: int) -> range:
        self._entries_left -= count
        if self._entries_left < 0:
            raise ValueError(count)
        return range(count)

    def _value(self) -> Any:
        (kind,) = self._unpack("I")
        return self._values(kind, 1)[0]

    def _values(self, kind: int, count: int) -> list[Any]:
        self._values_left -= count
        if self._values_left < 0:
            raise ValueError(count)
        if kind == _STRING:
            return self._strings(count)
        if kind == _ARRAY:
            return [self._values(*self._unpack("IQ")) for _ in self._entries(count)]
        return list(self._unpack(f"{count}{_NUMBERS[kind]}"))

    def _string(self) -> str:
        return self._strings(1)[0]

    def _strings(self, count: int) -> list[str]:
        """A vocabulary has half a million, so the loop touches only locals."""
        data, end, strings, length_at = self._data, self._at, [], _LENGTH.unpack_from
        size = min(len(data), _MAX_HEADER_BYTES)
        for _ in range(count):
            start = end + 8
            end = start + length_at(data, end)[0]
            if end > size:
                raise ValueError(end)
            strings.append(data[start:end].decode("utf-8", "replace"))
        self._at = end
        return strings

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        fields = struct.Struct("<" + layout)
        values = fields.unpack_from(self._data, self._at)
        self._at += fields.size
        return values
