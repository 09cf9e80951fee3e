"""Data folders to do harm to."""

from contextlib import closing

from fireside.chat.records import OWNER
from fireside.chat.store import file
from fireside.chat.store.database import Database
from fireside.chat.transfer.importing import import_file
from tests.support.history import export

PAGE_BYTES = 4096


def fill(path):
    path.mkdir(exist_ok=True)
    with closing(Database(path)) as database:
        import_file(database, OWNER, "history", export([20] * 10))
    return database.folder


def column(path, sql):
    with closing(file.connect(path, "mode=ro")) as db:
        return db.column(sql)


def titles(path):
    return column(path, "SELECT title FROM conversations ORDER BY key")


def damage_a_page(path):
    """One in the middle, so that the file still opens."""
    (page,) = column(path, "SELECT rootpage FROM sqlite_schema WHERE name = 'messages_by_seq'")
    with path.open("r+b") as opened:
        opened.seek((page - 1) * PAGE_BYTES)
        opened.write(b"\xff" * PAGE_BYTES)
