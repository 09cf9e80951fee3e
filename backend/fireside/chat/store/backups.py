"""Copies of the database: making them while it is in use, rotating them, and going back to one."""

import logging
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import date, datetime
from pathlib import Path
from typing import Literal

from fireside.chat.errors import StorageError
from fireside.chat.store import file
from fireside.chat.store.folder import DataFolder

log = logging.getLogger(__name__)

Kind = Literal["daily", "upgrade", "manual", "replaced"]

KEPT: dict[Kind, int] = {"daily": 7, "upgrade": 3}  # the others stay until the user deletes them
SPARE_BYTES = 2**20  # that a copy must leave free, beside its own size
SPARE_BYTES_WHILE_SERVING = 256 * 2**20
LOOK_SECONDS = 600


def make(folder: DataFolder, kind: Kind, target: Path | None = None) -> Path:
    """Copy the database to `target`, which may be a folder, or else among its backups."""
    folder.require_database()
    with _writing(target or folder.backups):
        if not target:
            folder.backups.mkdir(mode=0o700, exist_ok=True)
            target = folder.backups
        if target.is_dir():
            target = _new_name(target, kind)
        if target.exists():
            raise StorageError(f"{target} exists already. Name a new file, or a folder.")
        partial = target.with_name(f".{kind if kind in KEPT else target.name}.partial")
        with _copy(folder.database, partial, SPARE_BYTES_WHILE_SERVING if kind == "daily" else SPARE_BYTES):
            partial.rename(target)
        _flush(target.parent)
        if kind in KEPT:  # only now that a sound one has joined them
            older = [each for each in _listed(folder, kind) if each != target]
            for surplus in older[: 1 - KEPT[kind]]:
                surplus.unlink()
    return target


def latest(folder: DataFolder) -> Path | None:
    found = _listed(folder, "daily", "upgrade", "manual")
    return found[-1] if found else None


def restore(folder: DataFolder, backup: Path) -> Path | None:
    """The caller holds the folder. Returns where the database that was replaced has gone, if there was one."""
    partial, replaced = folder.path / ".restored.partial", None
    with _writing(folder.path), _copy(backup, partial, SPARE_BYTES):
        database = folder.database.resolve()
        if database.exists():
            folder.backups.mkdir(mode=0o700, exist_ok=True)
            replaced = _new_name(folder.backups, "replaced")
            shutil.move(database, replaced)
        # SQLite would play the old log into the new database.
        if replaced and file.size(file.beside(database, "-wal")):
            shutil.move(file.beside(database, "-wal"), file.beside(replaced, "-wal"))
        for ending in ("-wal", "-shm", "-journal"):
            file.beside(database, ending).unlink(missing_ok=True)
        shutil.move(partial, database)
        _flush(database.parent)
    return replaced


def keep_daily(folder: DataFolder, stopping: threading.Event) -> None:
    """Until `stopping`, make a backup on each day on which there is something new to keep."""
    reported = None
    while True:
        try:
            if _is_due(folder):
                make(folder, "daily")
        except (StorageError, OSError) as error:
            if reported != date.today():
                log.warning("Today's backup could not be made. %s", error)
            reported = date.today()
        if stopping.wait(LOOK_SECONDS):
            return


def _is_due(folder: DataFolder) -> bool:
    """An idle or emptied database must not push out the backups of a full one."""
    if any(folder.backups.glob(f"daily-{date.today()}-*.db")):
        return False
    parts = (folder.database, file.beside(folder.database, "-wal"))
    changed = max(part.stat().st_mtime for part in parts if file.size(part))
    if (made := _listed(folder, "daily")) and changed < made[-1].stat().st_mtime < datetime.now().timestamp():
        return False
    with file.explained(folder.database), closing(file.connect(folder.database, "mode=ro")) as db:
        return bool(db.one("SELECT EXISTS (SELECT 1 FROM conversations) OR EXISTS (SELECT 1 FROM library)"))


@contextmanager
def _copy(source: Path, partial: Path, spare_bytes: int) -> Iterator[None]:
    """Inside, `partial` is a checked copy on the disk. Afterwards it is gone, unless it has been renamed."""
    if not file.inspect(source):
        raise StorageError(f"{source} is empty. Name another backup or folder.")
    partial.unlink(missing_ok=True)  # a crash may have left one
    needed = file.size(source) + file.size(file.beside(source, "-wal")) + spare_bytes
    if shutil.disk_usage(partial.parent).free < needed:
        raise StorageError(f"The disk that holds {partial.parent} is too full. It needs {needed >> 20:,} MB free.")
    try:
        partial.touch(mode=0o600, exist_ok=False)
        with file.explained(source), closing(file.connect(source, file.reading_mode(source))) as db:
            if db.one("PRAGMA integrity_check(1)") != "ok":
                raise file.DamagedError(source)
            db.execute("VACUUM INTO ?", (str(partial.absolute()),))
        _flush(partial)
        yield
    finally:
        partial.unlink(missing_ok=True)


def _listed(folder: DataFolder, *kinds: Kind) -> list[Path]:
    """The oldest first."""
    found = (path for kind in kinds for path in folder.backups.glob(f"{kind}-????-??-??-*.db"))
    return sorted(found, key=lambda path: path.stem.partition("-")[2])


def _new_name(place: Path, kind: Kind) -> Path:
    stem = f"{kind}-{datetime.now():%Y-%m-%d-%H%M%S}"
    twins = len(list(place.glob(f"{stem}*.db")))
    return place / f"{stem}{f'-{twins + 1}' if twins else ''}.db"


def _flush(path: Path) -> None:
    """Windows cannot open a folder, and some file systems cannot flush one."""
    is_folder = path.is_dir()
    with suppress(OSError) if is_folder else nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write to {place} ({error.strerror}). Make room, or make it writable.") from None
