"""Pages on disk, a file each. Any of them may be lost or damaged: it is then dropped and computed again.

A file is the frame's bytes, their checksum, a record in MessagePack, and the record's length. The
record comes last so that it can be rewritten alone. No torch here, so the web process may use it.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash

from fireside.engine.pages import Page, page_key

_LENGTH = struct.Struct("<I")
_CHECKSUM_BYTES = 8


class Record(msgspec.Struct, frozen=True):
    parent: bytes
    tokens: tuple[int, ...]
    conversations: frozenset[str]
    last_used: int

    @staticmethod
    def of(page: Page) -> "Record":
        return Record(page.parent, page.tokens, frozenset(page.conversations), page.last_used)

    @property
    def key(self) -> bytes:
        return page_key(self.parent, self.tokens)


class PageFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def scan(self) -> Iterator[tuple[Page, int]]:
        """Every page, of any model, with its size. Files that are no longer pages are removed."""
        for path in list(self._folder.glob("*.page")):
            try:
                with path.open("rb") as file:
                    record = msgspec.msgpack.decode(file.read(_seek_record(file)), type=Record)
                    size = file.tell()
                if path != self._path(record.key):
                    raise ValueError("the record is another page's")
            except (OSError, ValueError, OverflowError, msgspec.DecodeError):
                _unlink(path)
            else:
                yield Page(record.key, record.parent, record.tokens, set(record.conversations), record.last_used), size

    def write(self, record: Record, layers: list[memoryview]) -> bool:
        """A file cut short by a crash has no record, so nothing needs a rename or a flush."""
        checksum = xxhash.xxh3_64(record.key)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path(record.key).open("wb") as file:
                for layer in layers:
                    checksum.update(layer)
                    file.write(layer)
                file.write(checksum.digest())
                _write_record(file, record)
        except OSError:
            self.delete(record.key)
            return False
        return True

    def read(self, key: bytes, layers: list[memoryview]) -> bool:
        """Fill `layers`, and say whether they now hold the page."""
        checksum = xxhash.xxh3_64(key)
        try:
            with self._path(key).open("rb") as file:
                for layer in layers:
                    if file.readinto(layer) != len(layer):
                        return False
                    checksum.update(layer)
                return file.read(_CHECKSUM_BYTES) == checksum.digest()
        except OSError:
            return False

    def update(self, record: Record) -> None:
        try:
            with self._path(record.key).open("r+b") as file:
                _seek_record(file)
                _write_record(file, record)
                file.truncate()
        except (OSError, ValueError):
            self.delete(record.key)

    def delete(self, key: bytes) -> None:
        _unlink(self._path(key))

    def forget(self, conversation: str) -> None:
        """What `Engine.forget` does, for a folder that no engine has open."""
        for page, _ in self.scan():
            if conversation in page.conversations:
                page.conversations.remove(conversation)
                if page.conversations:
                    self.update(Record.of(page))
                else:
                    self.delete(page.key)

    def _path(self, key: bytes) -> Path:
        return self._folder / f"{key.hex()}.page"


def _seek_record(file: BinaryIO) -> int:
    """Move to the start of the record, and return its length."""
    file.seek(-_LENGTH.size, os.SEEK_END)
    length: int = _LENGTH.unpack(file.read(_LENGTH.size))[0]
    file.seek(-_LENGTH.size - length, os.SEEK_END)
    return length


def _write_record(file: BinaryIO, record: Record) -> None:
    encoded = msgspec.msgpack.encode(record)
    file.write(encoded + _LENGTH.pack(len(encoded)))


def _unlink(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
