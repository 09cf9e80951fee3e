"""One SQLite file: opening it, telling whether it is ours and whole, and its troubles in words."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from fireside.chat.errors import StorageError
from fireside.chat.records import Audience
from fireside.chat.store import schema
from fireside.chat.store.transaction import Transaction
from fireside.chat.store.words import index_text

OLDEST_SQLITE = (3, 37)  # the first with STRICT tables
LOG_BYTES = 8 * 2**20  # that the log shrinks to after a large import
STOPPING = "Fireside is stopping. Try again once it has started."
RESTORE = "`fireside restore` goes back to a backup, and saves what it can of the rest."

Mode = Literal["mode=rwc", "mode=rw", "mode=ro", "immutable=1", "mode=memory"]


class DamagedError(StorageError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. {RESTORE} Or move it away, to start anew.")


class RetryError(StorageError):
    """A statement was interrupted, or kept waiting for too long."""


def _witnessed(audience: str, *view: str) -> bool:
    return msgspec.json.decode(audience, type=Audience).includes(*view)


def address(path: Path, mode: Mode) -> str:
    return f"{path.resolve().as_uri()}?{mode}"


def connect(path: Path, mode: Mode) -> Transaction:
    return _connect(address(path, mode))


def connect_to_scratch() -> Transaction:
    """An empty database in a temporary file with no name, so that not even a kill leaves it behind."""
    return _connect("")


def _connect(uri: str) -> Transaction:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StorageError(f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.37 or later.")
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, factory=Transaction)
    for pragma in ("fullfsync", "checkpoint_fullfsync"):  # on macOS, fsync leaves the data in the drive's cache
        connection.execute(f"PRAGMA {pragma} = ON")
    connection.row_factory = sqlite3.Row
    connection.create_function("index_text", 1, index_text, deterministic=True)
    connection.create_function("witnessed", -1, _witnessed, deterministic=True)
    return connection


def open_for_writing(path: Path) -> Transaction:
    db = connect(path, "mode=rwc")
    if not size(path):
        db.execute("PRAGMA auto_vacuum = FULL")  # deleting gives the space back; this must precede the first write
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = FAST", "temp_store = MEMORY"):
        db.execute(f"PRAGMA {pragma}")
    db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
    return db


def empty_log(db: Transaction, patience_ms: int) -> None:
    """Writers wait for as long as it waits for readers."""
    usual = db.one("PRAGMA busy_timeout")
    db.execute(f"PRAGMA busy_timeout = {patience_ms}")
    try:
        if db.one("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise RetryError("The log is still being read.")
    finally:
        db.execute(f"PRAGMA busy_timeout = {usual}")


def beside(path: Path, ending: Literal["-wal", "-shm", "-journal"]) -> Path:
    """One of the files that SQLite keeps with a database."""
    return Path(f"{path.resolve()}{ending}")


def size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def reading_mode(path: Path) -> Mode:
    """How to read the file without changing what it holds, also on a disk that is full or read-only."""
    if beside(path, "-journal").exists():  # its very first write was cut short, and only a writer can undo that
        return "mode=rw"
    try:
        with closing(connect(path, "mode=ro")) as db:
            db.one("PRAGMA user_version")
    except sqlite3.OperationalError:
        if not size(beside(path, "-wal")):  # the file is whole without its log, whose index cannot be made
            return "immutable=1"
    return "mode=ro"


def inspect(path: Path, check: Literal["quick_check", "integrity_check"] | None = None) -> int:
    """Its format version, which is 0 if it is empty. Raises for a file that this Fireside must leave alone."""
    with explained(path), closing(connect(path, reading_mode(path))) as db:
        version: int = db.one("PRAGMA user_version")
        if db.one("SELECT count(*) FROM sqlite_schema") and db.one("PRAGMA application_id") != schema.APPLICATION_ID:
            raise StorageError(f"{path} is another program's database. Move it, or use another --sessions-dir.")
        if version > len(schema.MIGRATIONS):
            raise StorageError(f"{path} was written by a newer Fireside. Upgrade, or use another --sessions-dir.")
        if check and db.one(f"PRAGMA {check}(1)") != "ok":
            raise DamagedError(path)
        return version


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError as error:
        raise StorageError(f"A record in {path} is damaged. {RESTORE}") from error
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0)
        match sqlite3.SQLITE_FULL if code == sqlite3.SQLITE_IOERR_SHMSIZE else code & 0xFF:
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                raise DamagedError(path) from error
            case 0 if "decode to UTF-8" in str(error):
                raise DamagedError(path) from error
            case sqlite3.SQLITE_FULL:
                problem = f"The disk that holds {path.parent} is full. Free some space and try again."
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_PERM:
                problem = f"Cannot use {path} ({error}). Check the folder's permissions and free space."
            case sqlite3.SQLITE_BUSY:
                problem = f"Another program has locked {path}. Close it and try again."
            case sqlite3.SQLITE_INTERRUPT:
                raise RetryError(STOPPING) from error
            case _:
                raise
        raise StorageError(problem) from error
