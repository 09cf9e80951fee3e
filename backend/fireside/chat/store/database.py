"""The open database: one writing connection, any number of reading ones, and word of what each commit changed."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fireside.chat.errors import StorageError
from fireside.chat.store import backups, file, indexing, schema
from fireside.chat.store.folder import DataFolder
from fireside.chat.store.transaction import Transaction

CHECKED_AT_START_BYTES = 100 * 2**20  # a larger one would delay the start, and is left to the daily backup's check
LONG_WRITE_SECONDS = 0.3
LOG_BYTES = 8 * 2**20  # that the log shrinks to after a large import

# Called after a commit, with a conversation that it changed and the people who may read that.
OnChange = Callable[[str, list[str]], None]


class Database:
    def __init__(self, folder: Path, *, read_only: bool = False, on_change: OnChange = lambda *_: None) -> None:
        self.folder = DataFolder(folder)
        self.path = self.folder.database
        self._on_change = on_change
        self._idle_readers: queue.SimpleQueue[Transaction] = queue.SimpleQueue()
        self._write_lock = threading.Lock()
        self._writer: Transaction | None = None
        self._reading: file.Mode = "mode=ro"
        with file.explained(self.path):
            if read_only:
                self.folder.require_database()
                if file.inspect(self.path) < len(schema.MIGRATIONS):
                    raise StorageError(f"{self.path} is from an older Fireside. Start the server on it once.")
                self._reading = file.reading_mode(self.path)
            else:
                self._migrate(self._checked_version())
                self._writer = self._open_to_write()
                self._writer.execute("PRAGMA foreign_keys = ON")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """A consistent view that waits for no writer."""
        with file.explained(self.path):
            try:
                reader = self._idle_readers.get_nowait()
            except queue.Empty:
                reader = file.connect(self.path, self._reading)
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
        with self._write_lock, file.explained(self.path):
            if not (writer := self._writer):
                raise StorageError(file.STOPPING)
            writer.changed = changed
            try:
                writer.execute("BEGIN IMMEDIATE")
                yield writer
                indexing.catch_up(writer)
                writer.commit()
            finally:
                writer.rollback()
        for conversation, people in changed.items():
            self._on_change(conversation, people)

    def abort_long_write(self) -> None:
        """Before stopping. Nobody has been told that it is stored, and others may be waiting to save."""
        seconds = LONG_WRITE_SECONDS
        while not self._write_lock.acquire(timeout=seconds):
            seconds = 0.001  # it notices only while a statement runs
            if writer := self._writer:
                writer.interrupt()
        self._write_lock.release()

    def close(self) -> None:
        while not self._idle_readers.empty():
            self._idle_readers.get().close()
        with self._write_lock:
            if self._writer:
                self._writer.close()
            self._writer = None

    def _checked_version(self) -> int:
        """Nothing is written before this, so a file that fails stays as it was."""
        if not self.path.exists():
            return 0
        if not file.size(self.path) and backups.latest(self.folder):  # SQLite would take it for a new one
            raise file.DamagedError(self.path)
        if not os.access(self.path, os.W_OK):  # SQLite would open it all the same, and fail at the first message
            raise StorageError(f"{self.path} is read-only. Make it writable, or use another --sessions-dir.")
        return file.inspect(self.path, "quick_check" if file.size(self.path) <= CHECKED_AT_START_BYTES else None)

    def _migrate(self, version: int) -> None:
        """All the way or not at all. Foreign keys are off, or rebuilding a table would delete what refers to it."""
        if not (scripts := schema.MIGRATIONS[version:]):
            return
        if version:
            backups.make(self.folder, "upgrade")
        with closing(self._open_to_write()) as db:
            db.executescript(f"BEGIN; {';'.join(scripts)}; PRAGMA user_version = {len(schema.MIGRATIONS)}")
            if db.one("PRAGMA foreign_key_check"):
                raise file.DamagedError(self.path)
            db.commit()

    def _open_to_write(self) -> Transaction:
        db = file.connect(self.path, "mode=rwc")
        if not file.size(self.path):
            db.execute("PRAGMA auto_vacuum = FULL")  # deleting gives the space back; this must precede the first write
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = FAST", "temp_store = MEMORY"):
            db.execute(f"PRAGMA {pragma}")
        db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
        return db
