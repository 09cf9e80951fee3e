"""Replaces every page of the open database, without keeping its other writers waiting."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from fireside.chat.errors import StorageError
from fireside.chat.store import backups, file
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction

PAGES_PER_STEP = 1024
CHECKPOINT_TRIES, CHECKPOINT_PAUSE_SECONDS = 50, 0.01

_OVERTAKEN = "Another change came first."


@contextmanager
def replaced_by_copy(database: Database, patience_ms: int, *, yields: bool) -> Iterator[Transaction]:
    """A copy, which takes the database's place in one transaction when the block ends.

    `VACUUM` does as much, but cannot be interrupted while it copies back. If this `yields`, another writer's coming
    raises RetryError and nothing has changed.
    """
    needed = 2 * file.size(database.path)  # the copy, and as much again for its `VACUUM` and later for the log
    lack = f"Rewriting it needs {(needed >> 20) + 1:,} MB free in"
    if shutil.disk_usage(database.path.resolve().parent).free < needed:
        raise StorageError(f"{lack} {database.folder.path}.")

    def is_in_vain() -> bool:
        return database.is_stopping or watcher.one("PRAGMA data_version") != version

    def after_step(status: int, *_pages: int) -> None:
        is_wanted = yields and database.has_waiting_writers
        if status == sqlite3.SQLITE_BUSY or (status == sqlite3.SQLITE_OK and (is_wanted or is_in_vain())):
            raise file.RetryError(_OVERTAKEN)

    def after_step_back(status: int, *pages: int) -> None:
        after_step(status, *pages)
        if status == sqlite3.SQLITE_OK:
            with backups.writing(database.folder.path):
                backups.flush(file.beside(database.path, "-wal"))  # or the commit has the whole of it to wait for

    with database.second_connection() as watcher, closing(file.connect_to_scratch()) as copy, ExitStack() as turn:
        copy.run(f"PRAGMA {each}" for each in ("journal_mode = OFF", "temp_store = FILE", "foreign_keys = ON"))
        db = turn.enter_context(database.exclusive())
        file.empty_log(db, patience_ms)  # a long read would stop the checkpoint, and is better met before the work
        version = watcher.one("PRAGMA data_version")
        try:
            db.backup(copy, pages=PAGES_PER_STEP, progress=after_step)
            if yields:
                turn.close()
            copy.set_progress_handler(is_in_vain, 10_000)
            yield copy
            pages = copy.one("PRAGMA page_count")
        except sqlite3.DatabaseError as error:
            if is_in_vain():  # with no journal, an interrupted copy may well be damaged
                raise file.RetryError(_OVERTAKEN) from error
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise StorageError(f"{lack} the temporary folder. Make room, or name another with TMPDIR.") from error
            raise
        if yields:
            turn.enter_context(database.exclusive())
        # In two steps at least, so that `is_in_vain` is asked once SQLite's own lock keeps out other programs too.
        copy.backup(db, pages=min(PAGES_PER_STEP, pages - 1), progress=after_step_back)


@contextmanager
def checkpointed_beside_writers(database: Database) -> Iterator[None]:
    """What the block commits goes from the log to the file on a second connection, and not in a writer's turn."""
    with database.exclusive() as db:
        usual = db.one("PRAGMA wal_autocheckpoint")
        db.execute("PRAGMA wal_autocheckpoint = 0")
    try:
        yield
        _checkpoint(database)
    finally:
        with database.exclusive() as db:
            db.execute(f"PRAGMA wal_autocheckpoint = {usual}")


def _checkpoint(database: Database) -> None:
    """Until one finds nothing new, since SQLite flushes the file only in a checkpoint that no commit has overtaken."""
    before = None
    with database.second_connection() as db:
        db.execute("PRAGMA synchronous = FULL")
        for _ in range(CHECKPOINT_TRIES):
            # Before SQLite 3.51.3, a commit that starts the log anew as a checkpoint begins can corrupt the database.
            # A reader rules that out: it either keeps the log from starting anew, or the checkpoint from writing.
            with database.read() as reader:
                reader.one("PRAGMA user_version")
                _, frames, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if frames == copied == before or database.is_stopping:
                return
            before = copied
            if copied < frames:
                time.sleep(CHECKPOINT_PAUSE_SECONDS)
