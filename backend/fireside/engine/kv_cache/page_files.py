"""Pages on disk, a file each. Any of them may be lost or damaged: it is then dropped and computed again.

A file is the frame's bytes, their checksum, a record in MessagePack, and the record's length. The
record comes last so that it can be rewritten alone. No torch here, so the web process may use it.
"""

# Paths are plain strings: Python 3.12 never frees a name that a Path has held, and every page has a new one.
# ruff: noqa: PTH108, PTH118, PTH123, PTH207

import fcntl
import glob
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash

from fireside.engine.kv_cache.pages import Page, page_key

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
        for name in glob.glob("*.page", root_dir=self._folder):
            path = os.path.join(self._folder, name)
            try:
                with open(path, "rb") as file:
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
            with open(self._path(record.key), "wb") as file:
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
        checksum, size = xxhash.xxh3_64(key), sum(map(len, layers))
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                stored = os.pread(file.fileno(), _CHECKSUM_BYTES, size)
                if not _read_directly(file.fileno(), layers) and os.preadv(file.fileno(), layers, 0) != size:
                    return False
        except OSError:
            return False
        for layer in layers:
            checksum.update(layer)
        return stored == checksum.digest()

    def update(self, record: Record) -> None:
        try:
            with open(self._path(record.key), "r+b") as file:
                _seek_record(file)
                _write_record(file, record)
                file.truncate()
        except (OSError, ValueError):
            self.delete(record.key)

    def delete(self, key: bytes) -> None:
        _unlink(self._path(key))

    def forget(self, *conversations: str) -> None:
        """What `Engine.forget` does, for a folder that no engine has open."""
        gone = set(conversations)
        for page, _ in self.scan():
            if page.conversations & gone:
                page.conversations -= gone
                if page.conversations:
                    self.update(Record.of(page))
                else:
                    self.delete(page.key)

    def _path(self, key: bytes) -> str:
        return os.path.join(self._folder, f"{key.hex()}.page")


def _read_directly(descriptor: int, buffers: list[memoryview]) -> bool:
    """If the system has not cached the file, bypass its cache, which would cost a copy and as much fresh memory.

    False where that is not needed or cannot be done, as for buffers that are not whole sectors.
    """
    if sys.platform != "linux" or not hasattr(os, "RWF_NOWAIT"):  # conda's Python is built without it
        return False
    with suppress(OSError):
        os.preadv(descriptor, [bytearray(1)], 0, os.RWF_NOWAIT)
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
        return os.preadv(descriptor, buffers, 0) == sum(map(len, buffers))
    except OSError:
        return False
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)  # what the test for the cache may have read


def _seek_record(file: BinaryIO) -> int:
    """Move to the start of the record, and return its length."""
    file.seek(-_LENGTH.size, os.SEEK_END)
    length: int = _LENGTH.unpack(file.read(_LENGTH.size))[0]
    file.seek(-_LENGTH.size - length, os.SEEK_END)
    return length


def _write_record(file: BinaryIO, record: Record) -> None:
    encoded = msgspec.msgpack.encode(record)
    file.write(encoded + _LENGTH.pack(len(encoded)))


def _unlink(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
