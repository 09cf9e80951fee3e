"""The open database: one writing connection, any number of reading ones, and word of what each commit changed."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fireside.chat.errors import StorageError
from fireside.chat.store import backups, file, indexing, revocations, schema
from fireside.chat.store.claims import Claims
from fireside.chat.store.folder import DataFolder
from fireside.chat.store.transaction import Transaction
from fireside.chat.store.upgrade import upgrade

LONG_WRITE_SECONDS = 0.3

# Called after a commit, with a conversation that it changed and the people who may read that.
OnChange = Callable[[str, list[str]], None]


class Database:
    def __init__(self, folder: Path, *, read_only: bool = False, on_change: OnChange = lambda *_: None) -> None:
        self.folder = DataFolder(folder)
        self.path = self.folder.database
        self.claims = Claims()
        self.is_stopping = False
        self._on_change = on_change
        self._idle_readers: queue.SimpleQueue[Transaction] = queue.SimpleQueue()
        self._write_lock = threading.Lock()
        self._second_lock = threading.Lock()
        self._next_writer = threading.Lock()  # held while waiting, so that whoever has just written cannot push in
        self._waiting_writers: set[int] = set()  # their threads
        self._writer: Transaction | None = None
        self._is_damaged = False
        self._reading: file.Mode = "mode=ro"
        with file.explained(self.path):
            if read_only:
                self.folder.require_database()
                if file.inspect(self.path) < len(schema.MIGRATIONS):
                    raise StorageError(f"{self.path} is from an older Fireside. Start the server on it once.")
                self._reading = file.reading_mode(self.path)
            else:
                if 0 < self._checked_version() < len(schema.MIGRATIONS):
                    revocations.record_from_format_1(self.folder)
                    backups.make(self.folder, "upgrade")
                upgrade(self.path, len(schema.MIGRATIONS))
                self._writer = file.open_for_writing(self.path)
                self._writer.execute("PRAGMA foreign_keys = ON")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """A consistent view that waits for no writer."""
        with self._explained():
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
        with self.exclusive() as writer:
            writer.changed = changed
            writer.execute("BEGIN IMMEDIATE")
            yield writer
            indexing.index_messages(writer)
            writer.commit()
        for conversation, people in changed.items():
            self._on_change(conversation, people)

    @contextmanager
    def exclusive(self) -> Iterator[Transaction]:
        """The writing connection, in no transaction."""
        with self._turn(), self._explained():
            if not (writer := self._writer):
                raise file.RetryError(file.STOPPING)
            if self._is_damaged:
                raise file.DamagedError(self.path)
            try:
                yield writer
            finally:
                writer.rollback()

    @contextmanager
    def second_connection(self) -> Iterator[Transaction]:
        """For upkeep that takes no writer's turn. `close` waits for the block, which must heed `is_stopping`."""
        with self._second_lock, self._explained():
            if self.is_stopping:
                raise file.RetryError(file.STOPPING)
            with closing(file.connect(self.path, "mode=rw")) as db:
                yield db

    @property
    def has_waiting_writers(self) -> bool:
        return bool(self._waiting_writers)

    def mark_damaged(self) -> None:
        """From now on changes are refused, since they could be lost or spread the damage."""
        self._is_damaged = True

    def abort_long_write(self) -> None:
        """Before stopping. Nobody has been told that it is stored, and others may be waiting to save."""
        self.is_stopping, seconds = True, LONG_WRITE_SECONDS
        while not self._write_lock.acquire(timeout=seconds):
            seconds = 0.001  # it notices only while a statement runs
            if writer := self._writer:
                writer.interrupt()
        self._write_lock.release()

    def close(self) -> None:
        """The writer goes last, and so moves the log into the file."""
        self.is_stopping = True
        with self._second_lock, self._write_lock:
            while not self._idle_readers.empty():
                self._idle_readers.get().close()
            if self._writer:
                self._writer.close()
            self._writer = None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self._waiting_writers.add(threading.get_ident())
        with self._next_writer:
            self._write_lock.acquire()
        try:
            self._waiting_writers.remove(threading.get_ident())
            yield
        finally:
            self._write_lock.release()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with file.explained(self.path):
                yield
        except file.DamagedError:
            self.mark_damaged()
            raise

    def _checked_version(self) -> int:
        """Nothing is written before this, so a file that fails stays as it was."""
        if not self.path.exists():
            return 0
        if not file.size(self.path) and backups.latest(self.folder):  # SQLite would take it for a new one
            raise file.DamagedError(self.path)
        if not os.access(self.path, os.W_OK):  # SQLite would open it all the same, and fail at the first message
            raise StorageError(f"{self.path} is read-only. Make it writable, or use another --sessions-dir.")
        return file.inspect(self.path, "quick_check")
