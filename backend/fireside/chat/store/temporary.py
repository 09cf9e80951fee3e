"""The database of one temporary chat, which is in memory.

It has an empty copy of each table that holds a conversation's content, so every query works on it unchanged. SQLite
looks for any other table, such as `people`, in the stored database, which is attached read-only. So whatever is
written either stays in memory or is refused.
"""

import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fireside.chat.errors import ConflictError, NotFoundError, StorageError
from fireside.chat.store import file
from fireside.chat.store.database import Database, OnChange
from fireside.chat.store.transaction import Transaction

MAX_BYTES = 256 * 2**20
REFUSAL = "That would outlast a temporary chat. Do it in an ordinary one, or export this one and import it."

# These, the views, the search indexes with their queues, and all that refers to one of them.
_TABLES = """
    WITH RECURSIVE own (name) AS (
        SELECT name FROM pragma_table_list WHERE schema = 'stored' AND (
            name IN ('conversations', 'uploads', 'forgotten', 'pending_erasure')
            OR type IN ('virtual', 'view') OR name LIKE 'unindexed%'
        )
        UNION
        SELECT child.name FROM own, stored.sqlite_schema child, pragma_foreign_key_list(child.name, 'stored') parent
        WHERE child.type = 'table' AND parent."table" = own.name
    )
    SELECT name FROM own
"""
_FOREIGN_KEY = re.compile(r'REFERENCES\s+"?(\w+)"?(?:\s*\(\w+\))?(?:\s+ON DELETE (?:CASCADE|SET NULL))?')
_LASTING = (
    "INSERT ON conversations",
    "INSERT ON members",
    "UPDATE OF trashed ON conversations",
    "UPDATE OF pinned, project, archived ON members",
)


class TemporaryDatabase(Database):
    """One connection, which readers and writers take in turn."""

    def __init__(self, stored: Database, on_change: OnChange) -> None:
        self.folder, self.path, self._on_change = stored.folder, stored.path, on_change
        self.claims, self._lock = stored.claims, threading.RLock()
        with file.explained(self.path):
            self._writer = db = file.connect(self.path, "mode=memory")
            db.is_temporary = True
            db.run(["PRAGMA temp_store = MEMORY", "PRAGMA foreign_keys = ON"])
            db.execute(f"PRAGMA max_page_count = {MAX_BYTES // db.one('PRAGMA page_size')}")
            db.execute("ATTACH ? AS stored", (file.address(self.path, "mode=ro"),))
            _copy_schema(db)

    def seal(self) -> None:
        """Once it has its chat. That is in no list, and nobody else could reach it or a fork of it."""
        with self.exclusive() as db:
            for number, change in enumerate(_LASTING):
                db.execute(f"CREATE TRIGGER sealed_{number} BEFORE {change} BEGIN SELECT RAISE(ABORT, 'sealed'); END")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._lock, file.explained(self.path):
            if not self._writer:
                raise NotFoundError("That temporary chat has ended.")
            yield self._writer

    @contextmanager
    def exclusive(self) -> Iterator[Transaction]:
        with self.read() as db:
            try:
                yield db
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CONSTRAINT_TRIGGER):
                    raise ConflictError(REFUSAL) from error
                if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                    raise StorageError(f"A temporary chat holds {MAX_BYTES >> 20} MB. Begin another.") from error
                raise
            finally:
                db.rollback()

    def close(self) -> None:
        with self._lock:
            if self._writer:
                self._writer.close()
            self._writer = None


def _copy_schema(db: Transaction) -> None:
    """A foreign key cannot reach into another database, so those to the stored tables are left out."""
    tables = db.column(_TABLES)
    sql = "SELECT tbl_name, sql FROM stored.sqlite_schema WHERE sql NOT NULL ORDER BY type != 'table'"
    for table, definition in db.execute(sql).fetchall():
        if table in tables:
            db.execute(_FOREIGN_KEY.sub(lambda key: key[0] * (key[1] in tables), definition))
