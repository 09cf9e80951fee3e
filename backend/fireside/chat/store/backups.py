"""Copies of the database: making them while it is in use, and rotating them."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from fireside.chat.errors import StorageError
from fireside.chat.store import file, indexing, unfinished
from fireside.chat.store.folder import DataFolder

log = logging.getLogger(__name__)

Kind = Literal["daily", "upgrade", "manual", "replaced"]

KEPT: dict[Kind, int] = {"daily": 7, "upgrade": 3}  # the others stay until the user deletes them
KEPT_SECONDS = 30 * 86_400  # at most, so that what is deleted for good leaves them too
SPARE_BYTES = 2**20  # that a copy must leave free, beside its own size
SPARE_BYTES_WHILE_SERVING = 256 * 2**20
CHECK_SECONDS = 600


class Retention(NamedTuple):
    until: float | None  # when the last automatic backup goes
    kept: int  # those that stay until they are deleted by hand


def make(folder: DataFolder, kind: Kind, target: Path | None = None) -> Path:
    """Copy the database to `target`, which may be a folder, or else among its backups."""
    folder.require_database()
    with writing(target or folder.backups):
        if not target:
            folder.backups.mkdir(mode=0o700, exist_ok=True)
            target = folder.backups
        if target.is_dir():
            target = new_name(target, kind)
        if target.exists():
            raise StorageError(f"{target} exists already. Name a new file, or a folder.")
        partial = target.with_name(f".{kind if kind in KEPT else target.name}.partial")
        try:
            copy(folder.database, partial, SPARE_BYTES_WHILE_SERVING if kind == "daily" else SPARE_BYTES)
            partial.rename(target)
        finally:
            partial.unlink(missing_ok=True)
        flush(target.parent)
        if kind in KEPT:  # only now that a sound one has joined them
            older = [each for each in _listed(folder, kind) if each != target]
            for surplus in older[: 1 - KEPT[kind]]:
                surplus.unlink()
    return target


def latest(folder: DataFolder) -> Path | None:
    found = _listed(folder, "daily", "upgrade", "manual")
    return found[-1] if found else None


def retention(folder: DataFolder) -> Retention:
    """For something that is deleted now."""
    automatic = _listed(folder, *KEPT)
    return Retention(_expiry(automatic[-1]) if automatic else None, len(_listed(folder, "manual", "replaced")))


def keep_daily(folder: DataFolder, stopping: threading.Event, on_damage: Callable[[], None]) -> None:
    """Until `stopping`, make a backup on each day on which there is something new to keep, and delete expired ones."""
    reported = None
    while True:
        try:
            if _is_due(folder):
                make(folder, "daily")
            for older in _listed(folder, *KEPT)[:-1]:
                if _expiry(older) < time.time():
                    older.unlink()
        except (StorageError, OSError) as error:
            if isinstance(error, file.DamagedError):
                on_damage()
            if reported != date.today():
                log.warning("Today's backup could not be made. %s", error)
            reported = date.today()
        if stopping.wait(CHECK_SECONDS):
            return


def copy(source: Path, target: Path, spare_bytes: int = SPARE_BYTES) -> None:
    """Once this returns, `target` is a checked copy on the disk. If it raises, the caller removes what there is."""
    if not (version := file.inspect(source)):
        raise StorageError(f"{source} is empty. Name another backup or folder.")
    target.unlink(missing_ok=True)  # a crash may have left one
    needed = file.size(source) + file.size(file.beside(source, "-wal")) + spare_bytes
    if shutil.disk_usage(target.parent).free < needed:
        raise StorageError(f"The disk that holds {target.parent} is too full. It needs {needed >> 20:,} MB free.")
    target.touch(mode=0o600, exist_ok=False)
    with file.explained(source), closing(file.connect(source, file.reading_mode(source))) as db:
        if db.one("PRAGMA integrity_check(1)") != "ok":
            raise file.DamagedError(source)
        db.execute("VACUUM INTO ?", (str(target.absolute()),))
    with file.explained(target), closing(file.connect(target, "mode=rw")) as db:
        db.run(["PRAGMA journal_mode = OFF", "PRAGMA foreign_keys = ON"])
        if version > 1:
            unfinished.discard_all(db)
        if version > 1 and db.one("SELECT 1 FROM pending_erasure"):  # or it would hold words deleted before it was made
            db.execute("BEGIN")
            indexing.rebuild(db)
            db.run(["DELETE FROM pending_erasure", "COMMIT", "VACUUM"])
    flush(target)


def _is_due(folder: DataFolder) -> bool:
    """An idle or emptied database must not push out the backups of a full one before they expire."""
    if any(folder.backups.glob(f"daily-{date.today()}-*.db")):
        return False
    if (automatic := _listed(folder, *KEPT)) and _expiry(automatic[-1]) < time.time():
        return True
    parts = (folder.database, file.beside(folder.database, "-wal"))
    changed = max(part.stat().st_mtime for part in parts if file.size(part))
    if (made := _listed(folder, "daily")) and changed < made[-1].stat().st_mtime < time.time():
        return False
    with file.explained(folder.database), closing(file.connect(folder.database, "mode=ro")) as db:
        return bool(db.one("SELECT EXISTS (SELECT 1 FROM conversations) OR EXISTS (SELECT 1 FROM library)"))


def _expiry(backup: Path) -> float:
    return backup.stat().st_mtime + KEPT_SECONDS


def _listed(folder: DataFolder, *kinds: Kind) -> list[Path]:
    """The oldest first."""
    found = (path for kind in kinds for path in folder.backups.glob(f"{kind}-????-??-??-*.db"))
    return sorted(found, key=lambda path: path.stem.partition("-")[2])


def new_name(place: Path, kind: Kind) -> Path:
    stem = f"{kind}-{datetime.now():%Y-%m-%d-%H%M%S}"
    twins = len(list(place.glob(f"{stem}*.db")))
    return place / f"{stem}{f'-{twins + 1}' if twins else ''}.db"


def flush(path: Path) -> None:
    """Windows cannot open a folder, and some file systems cannot flush one."""
    if not path.is_dir():
        with path.open("r+b") as opened:  # not `os.open`, whose text mode on Windows cuts off a last byte of 0x1A
            os.fsync(opened)
        return
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write to {place} ({error.strerror}). Make room, or make it writable.") from None
