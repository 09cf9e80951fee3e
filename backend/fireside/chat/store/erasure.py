"""Removes from the database's files what has been deleted for good.

SQLite leaves a deleted row's text in the search index, in the log, and in the unused parts of pages that once held it,
even with `secure_delete`. Only rewriting the index and the file removes it all, which takes time in proportion to their
size. So triggers note that it is due, and a thread does it.
"""

import logging
import threading
import time

from fireside.chat.errors import StorageError
from fireside.chat.store import bulk, file, indexing, rewriting, uploads
from fireside.chat.store.database import Database
from fireside.host_memory import return_freed_memory

log = logging.getLogger(__name__)

QUICK_BYTES = 8 * 2**20  # a database this small is rewritten before anyone notices the wait
YIELDING_SECONDS = 900  # for so long, a larger one is rewritten only while nobody has anything to save
WAIT_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 120

_IN_LOG = 0  # in `pending_erasure`, until the rewritten pages have replaced the file's. A deletion adds a 1


class Eraser:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._changed = threading.Condition()
        self._is_due = True  # the last run may have ended first
        self._is_closed = False
        threading.Thread(target=self._run, name="eraser", daemon=True).start()

    def flush(self) -> None:
        """Erase what has been deleted, and wait for that if it is quick."""
        with self._changed:
            self._is_due = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._is_due or self._is_large(), WAIT_SECONDS)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _is_large(self) -> bool:
        return file.size(self._database.path) > QUICK_BYTES

    def _run(self) -> None:
        began, has_warned = time.monotonic(), False
        while not self._is_closed:
            try:
                bulk.discard_abandoned(self._database)
                with self._changed:
                    if not is_pending(self._database):
                        self._is_due = False
                        self._changed.notify_all()
                        self._changed.wait_for(lambda: self._is_due or self._is_closed)
                        began, has_warned = time.monotonic(), False
                        continue
                try:
                    erase(self._database, yields=self._is_large() and time.monotonic() - began < YIELDING_SECONDS)
                finally:  # one that yields has used memory too
                    return_freed_memory()
            except StorageError as error:
                if not (has_warned or isinstance(error, file.RetryError)):
                    log.warning("What was deleted is still in the database's file. %s", error)
                    has_warned = True
                with self._changed:
                    self._changed.wait(min(time.monotonic() - began + 0.1, LONGEST_PAUSE_SECONDS))


def is_pending(database: Database) -> bool:
    with database.read() as db:
        return bool(db.one("SELECT EXISTS (SELECT 1 FROM pending_erasure)"))


def erase(database: Database, *, yields: bool) -> None:
    """If it `yields`, another writer's coming raises RetryError."""
    patience_ms = 100 if yields else 500
    with database.read() as db:
        is_rewritten = db.column("SELECT due FROM pending_erasure") == [_IN_LOG]
    with rewriting.checkpointed_beside_writers(database):
        if not is_rewritten:
            with rewriting.replaced_by_copy(database, patience_ms, yields=yields) as copy:
                copy.execute("BEGIN")
                uploads.delete_unused(copy)
                indexing.rebuild(copy)
                copy.execute("DELETE FROM pending_erasure")
                copy.execute("INSERT INTO pending_erasure VALUES (?)", (_IN_LOG,))
                copy.run(["COMMIT", "VACUUM"])
    with database.exclusive() as db:
        file.empty_log(db, patience_ms)
        db.execute("DELETE FROM pending_erasure WHERE due = ?", (_IN_LOG,))
