"""Pages on disk, a file each. Any of them may be lost or damaged: it is then dropped and computed again.

A file is the block's bytes, their checksum, a record in MessagePack, and the record's length. The
record comes last so that it can be rewritten alone. No torch here, so the web process may use it.
"""

# Paths are plain strings: Python 3.12 never frees a name that a Path has held, and every page has a new one.
# ruff: noqa: PTH108, PTH118, PTH123, PTH207

import glob
import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash

from fireside.engine.kv_cache.pages import Page, page_key

_LENGTH = struct.Struct("<I")
_CHECKSUM_BYTES = 8


class Record(msgspec.Struct, frozen=True):
    """A page as it was when the writing thread was given it."""

    group: bytes
    parent: bytes
    tokens: tuple[int, ...]
    owners: dict[str, float]
    last_used: int

    @staticmethod
    def of(page: Page) -> "Record":
        owners = {owner: expires for owner, expires in page.owners.items() if expires > time.time()}
        return Record(page.group, page.parent, page.tokens, owners, page.last_used)

    def page(self) -> Page:
        key = page_key(self.parent, self.tokens)
        return Page(self.group, self.parent, self.tokens, key, self.owners, self.last_used)


class PageFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def scan(self) -> Iterator[tuple[Page, int]]:
        """Every page, of any model, with its size. Files that are damaged, expired or of another format are removed."""
        for name in glob.glob("*.page", root_dir=self._folder):
            path = os.path.join(self._folder, name)
            try:
                with open(path, "rb") as file:
                    page = msgspec.msgpack.decode(file.read(_seek_record(file)), type=Record).page()
                    size = file.tell()
            except (OSError, ValueError, OverflowError, msgspec.DecodeError):
                page = None
            if page and path == self._path(page.name) and page.expires > time.time():
                yield page, size
            else:
                _unlink(path)

    def write(self, record: Record, layers: list[memoryview]) -> bool:
        """A file cut short by a crash has no record, so nothing needs a rename or a flush."""
        name = record.page().name
        checksum = xxhash.xxh3_64(name.encode())
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path(name), "wb") as file:
                for layer in layers:
                    checksum.update(layer)
                    file.write(layer)
                file.write(checksum.digest())
                _write_record(file, record)
        except OSError:
            self.delete(name)
            return False
        return True

    def read(self, name: str, layers: list[memoryview]) -> bool:
        """Fill `layers`, and say whether they now hold the page."""
        checksum, size = xxhash.xxh3_64(name.encode()), sum(map(len, layers))
        try:
            with open(self._path(name), "rb", buffering=0) as file:
                if not _read_directly(file.fileno(), layers) and _read_into(file, layers) != size:
                    return False
                file.seek(size)
                stored = file.read(_CHECKSUM_BYTES)
        except OSError:
            return False
        for layer in layers:
            checksum.update(layer)
        return stored == checksum.digest()

    def update(self, record: Record) -> None:
        name = record.page().name
        try:
            with open(self._path(name), "r+b") as file:
                _seek_record(file)
                _write_record(file, record)
                file.truncate()
        except (OSError, ValueError):
            self.delete(name)

    def delete(self, name: str) -> None:
        _unlink(self._path(name))

    def forget(self, *owners: str) -> None:
        """What `Engine.forget` does, for a folder that no engine has open."""
        gone = set(owners)
        for page, _ in self.scan():
            if gone & page.owners.keys():
                page.owners = {owner: expires for owner, expires in page.owners.items() if owner not in gone}
                if page.expires > time.time():
                    self.update(Record.of(page))
                else:
                    self.delete(page.name)

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, f"{name}.page")


def _read_into(file: FileIO, buffers: list[memoryview]) -> int:
    if sys.platform == "win32":
        return sum(file.readinto(buffer) or 0 for buffer in buffers)
    return os.preadv(file.fileno(), buffers, 0)


def _read_directly(descriptor: int, buffers: list[memoryview]) -> bool:
    """If the system has not cached the file, bypass its cache, which would cost a copy and as much fresh memory.

    False where that is not needed or cannot be done, as for buffers that are not whole sectors.
    """
    if sys.platform != "linux" or not hasattr(os, "RWF_NOWAIT"):  # conda's Python is built without it
        return False
    import fcntl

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
