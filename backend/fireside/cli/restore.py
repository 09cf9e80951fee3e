"""`fireside restore`: go back to a backup."""

from pathlib import Path

import click

from fireside.chat.errors import StorageError
from fireside.chat.restore import restore
from fireside.chat.store import backups
from fireside.chat.store.file import DamagedError
from fireside.chat.store.folder import DataFolder, FolderInUseError
from fireside.cli.data_folder import data_folder_option


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@data_folder_option
def command(file: Path | None, folder: DataFolder) -> None:
    """Go back to the backup FILE, or else to the latest in the data folder. Stop the server first.

    The database that it replaces is kept among the backups, so this can be undone. If that one is damaged, what can
    still be read from it is added. Revoked keys, removed people and old passwords do not come back.
    """
    backup = file or backups.latest(folder)
    if not backup:
        folder.require_database()
    try:
        with folder.held():
            replaced, salvaged = restore(folder, backup)
    except FolderInUseError:
        raise StorageError(f"A Fireside is using {folder.path}. Stop it, and then restore.") from None
    except DamagedError:
        raise StorageError(f"{backup} is damaged, or is not a backup. Name another file.") from None
    click.echo(f"Restored {click.format_filename(backup)}" if backup else "There is no backup to go back to.")
    if salvaged is not None:
        click.echo(f"The database was damaged. Messages saved from it that no backup had: {salvaged:,}")
    if replaced:
        click.echo(f"What it replaced is in {click.format_filename(replaced)}")
