"""Brings a database to a later format."""

from contextlib import closing
from pathlib import Path

from fireside.chat.store import file, schema


def upgrade(path: Path, version: int) -> None:
    """All the way or not at all. Foreign keys are off, or rebuilding a table would delete what refers to it."""
    with closing(file.open_for_writing(path)) as db:
        if scripts := schema.MIGRATIONS[db.one("PRAGMA user_version") : version]:
            db.executescript(f"BEGIN; {';'.join(scripts)}; PRAGMA user_version = {version}")
            if db.one("PRAGMA foreign_key_check"):
                raise file.DamagedError(path)
            db.commit()
