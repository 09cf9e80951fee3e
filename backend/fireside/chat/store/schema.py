"""The database's tables. Folder N of migrations/ makes format N of the one before; a released one never changes."""

from pathlib import Path

APPLICATION_ID = int.from_bytes(b"Fsde")  # in the file's header, which tells it from other programs'

MIGRATIONS: tuple[str, ...] = tuple(
    "\n".join(script.read_text("utf-8") for script in sorted(folder.glob("*.sql")))
    for folder in sorted(Path(__file__).with_name("migrations").glob("[0-9]*"), key=lambda folder: int(folder.name))
)
