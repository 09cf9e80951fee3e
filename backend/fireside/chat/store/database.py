"""The SQLite file: one writing connection, any number of reading ones, and word of what each commit changed."""

import os
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from fireside.chat.errors import StorageError
from fireside.chat.store.schema import MIGRATIONS

FILE_NAME = "fireside.db"

# Called after a commit, with a conversation that it changed and the people who may read that.
OnChange = Callable[[str, list[str]], None]


class Transaction(sqlite3.Connection):
    """What the store's functions are given. Several of them in one `with` happen together or not at all."""

    changed: dict[str, list[str]]

    def one(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        row = self.execute(sql, values).fetchone()
        return row[0] if row else None

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.execute(sql, values)]


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Database:
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.path = folder / FILE_NAME
        self.on_change: OnChange = lambda conversation, people: None
        self._idle_readers: queue.SimpleQueue[Transaction] = queue.SimpleQueue()
        self._write_lock = threading.Lock()
        self._is_closed = False
        with self._explaining():
            # Nothing is written before this check, so a file that fails it stays as it was.
            version = self._version() if self.path.exists() else 0
            if read_only and not version:
                raise StorageError(f"There are no conversations in {folder}. Name their folder with --sessions-dir.")
            if read_only and version < len(MIGRATIONS):
                raise StorageError(f"{self.path} is from an older Fireside. Start the server on it once.")
            self._writer = self._connect(read_only)
            if not read_only:
                self._migrate(version)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """A consistent view that waits for no writer."""
        with self._explaining():
            try:
                reader = self._idle_readers.get_nowait()
            except queue.Empty:
                reader = self._connect(read_only=True)
            try:
                reader.execute("BEGIN")
                yield reader
            finally:
                reader.rollback()
                self._idle_readers.put(reader)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Once the block ends, its changes are on disk."""
        changed: dict[str, list[str]] = {}
        with self._write_lock, self._explaining():
            if self._is_closed:
                raise StorageError("Fireside is stopping. Try again once it has started.")
            self._writer.changed = changed
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                yield self._writer
                self._writer.commit()
            finally:
                self._writer.rollback()
        for conversation, people in changed.items():
            self.on_change(conversation, people)

    def close(self) -> None:
        while not self._idle_readers.empty():
            self._idle_readers.get().close()
        with self._write_lock:
            self._is_closed = True
            self._writer.close()

    def _connect(self, read_only: bool) -> Transaction:
        address = f"{self.path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        connection = sqlite3.connect(
            address, uri=True, isolation_level=None, check_same_thread=False, factory=Transaction
        )
        connection.row_factory = sqlite3.Row
        return connection

    def _version(self) -> int:
        with self.read() as db:
            version: int = db.one("PRAGMA user_version")
            tables = db.one("SELECT count(*) FROM sqlite_schema")
        if version > len(MIGRATIONS):
            raise StorageError(f"{self.path} was written by a newer Fireside. Upgrade, or use another --sessions-dir.")
        if tables and not version:
            raise StorageError(f"{self.path} is another program's database. Move it, or use another --sessions-dir.")
        return version

    def _migrate(self, version: int) -> None:
        if not os.access(self.path, os.W_OK):  # SQLite would open it all the same, and fail at the first message
            raise StorageError(f"{self.path} is read-only. Make it writable, or use another --sessions-dir.")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = FAST"):
            self._writer.execute(f"PRAGMA {pragma}")
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            self._writer.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise StorageError(f"A record in {self.path} is damaged ({error}). Restore it from a backup.") from error
        except sqlite3.DatabaseError as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                    problem = f"{self.path} is damaged. Restore it from a backup, or move it away to start anew."
                case sqlite3.SQLITE_FULL:
                    problem = f"The disk that holds {self.path.parent} is full. Free some space and try again."
                case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_PERM:
                    problem = f"Cannot use {self.path} ({error}). Check the folder's permissions and free space."
                case sqlite3.SQLITE_BUSY:
                    problem = f"Another program has locked {self.path}. Close it and try again."
                case _:
                    raise
            raise StorageError(problem) from error
