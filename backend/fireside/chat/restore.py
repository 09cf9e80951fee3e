"""Going back to a backup."""

import shutil
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from fireside.chat import house_library
from fireside.chat.errors import StorageError
from fireside.chat.store import backups, file, indexing, revocations, salvage, schema, unfinished
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder
from fireside.chat.store.upgrade import upgrade


class Restored(NamedTuple):
    replaced: Path | None  # where the database that was there has gone
    salvaged: int | None  # the messages taken from it, if it was damaged


def restore(folder: DataFolder, backup: Path | None) -> Restored:
    """The caller holds the folder. With no backup, a damaged database is salvaged into an empty one."""
    is_damaged = folder.database.exists() and salvage.is_damaged(folder.database)
    if folder.database.exists() and not is_damaged:
        with suppress(StorageError):  # a newer or foreign database can be replaced too
            revocations.record_from_format_1(folder)
    revoked = revocations.load(folder.revocations)
    version = salvage.readable_version(folder.database) if is_damaged else 0
    can_salvage = 0 < version <= len(schema.MIGRATIONS) and not (backup and file.inspect(backup) > version)
    if not (backup or can_salvage):
        raise StorageError(f"There are no backups in {folder.backups}. Name a file, or another --sessions-dir.")
    staging, salvaged = DataFolder(folder.path / ".restoring"), 0 if is_damaged else None
    with backups.writing(folder.path):
        shutil.rmtree(staging.path, ignore_errors=True)  # a crash may have left it
        staging.path.mkdir(mode=0o700)
        try:
            if backup:
                backups.copy(backup, staging.database)
            with file.explained(staging.database):
                if can_salvage:
                    upgrade(staging.database, version)
                    salvaged = salvage.copy_rows(folder.database, staging.database)
                upgrade(staging.database, len(schema.MIGRATIONS))
            with closing(Database(staging.path)) as database, database.write() as db:
                if can_salvage:
                    unfinished.discard_all(db)
                    indexing.rebuild(db)
                    salvage.repair_trees(db)
                for person in revoked.people:
                    house_library.withdraw_all(db, person, {})
                revocations.apply(db, revoked)
            return Restored(_replace(folder, staging.database), salvaged)
        finally:
            shutil.rmtree(staging.path, ignore_errors=True)


def _replace(folder: DataFolder, restored: Path) -> Path | None:
    database, replaced = folder.database.resolve(), None
    if database.exists():
        folder.backups.mkdir(mode=0o700, exist_ok=True)
        replaced = backups.new_name(folder.backups, "replaced")
        shutil.move(database, replaced)
        # SQLite would play the old log into the new database.
        if file.size(file.beside(database, "-wal")):
            shutil.move(file.beside(database, "-wal"), file.beside(replaced, "-wal"))
    for ending in ("-wal", "-shm", "-journal"):
        file.beside(database, ending).unlink(missing_ok=True)
    shutil.move(restored, database)
    backups.flush(database.parent)
    return replaced
