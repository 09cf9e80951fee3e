"""Keeps what is too large for memory in files that have no name, so that not even a kill leaves one behind."""

import io
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from fireside.chat.store.backups import writing

PIECE_BYTES = 2**20
FLUSH_BYTES = 8 * 2**20  # or the system writes out a gigabyte at once, and others' commits wait behind it

T = TypeVar("T")


class Scratch(tempfile.SpooledTemporaryFile[bytes]):
    """`folder` is on a real disk, which the system's temporary folder may not be."""

    def __init__(self, folder: Path) -> None:
        super().__init__(PIECE_BYTES, dir=str(folder))
        self.folder = folder

    def add(self, data: bytes) -> None:
        with writing(self.folder):
            start = self.seek(0, io.SEEK_END)
            self.write(data)
            self.flush()
            if start // FLUSH_BYTES < self.tell() // FLUSH_BYTES:
                os.fsync(self.fileno())

    def receive(self, source: IO[bytes], size: int) -> None:
        while size:
            if not (piece := source.read(min(size, PIECE_BYTES))):
                raise EOFError
            self.add(piece)
            size -= len(piece)

    def close(self) -> None:
        with suppress(OSError):  # it tries once more to write what a full disk has refused
            super().close()


class Spool(Generic[T]):
    """A list that only grows. Its pickle lacks the items: `send` and `receive` carry those."""

    def __init__(self, folder: Path, items: Iterable[T] = ()) -> None:
        self._file = Scratch(folder)
        weakref.finalize(self, self._file.close)
        self._count = self.size = 0
        self.extend(items)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self._file.folder,), {"_count": self._count, "size": self.size}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        position = 0
        for _ in range(self._count):
            self._file.seek(position)
            item, position = pickle.load(self._file), self._file.tell()
            yield item

    def append(self, item: T) -> None:
        self._file.add(data := pickle.dumps(item))
        self._count, self.size = self._count + 1, self.size + len(data)

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def send(self, target: IO[bytes]) -> None:
        self._file.seek(0)
        target.writelines(pieces(self._file))

    def receive(self, source: IO[bytes]) -> None:
        self._file.receive(source, self.size)


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(PIECE_BYTES), b"")


def size_of(file: IO[bytes]) -> int:
    """Leaves it at its start."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size
