"""`fireside export`: write conversations out."""

import sys
from contextlib import closing
from pathlib import Path
from typing import get_args

import click

from fireside.chat.errors import StorageError
from fireside.chat.records import OWNER
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder
from fireside.chat.transfer.exporting import Format, export
from fireside.cli.data_folder import data_folder_option


@click.command()
@click.option("--format", type=click.Choice(get_args(Format)), default="json", show_default=True)
@click.option("--conversation", metavar="ID", help="Only this one. Its id ends its address in the page.")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@data_folder_option
def command(format: Format, conversation: str | None, output: Path | None, folder: DataFolder) -> None:
    """Write conversations as JSON, which loses nothing and imports again, as Markdown, for SillyTavern, or as stories.

    JSON also holds characters, personas and lore. The others hold the branch that is shown, and several of them
    make a ZIP. A server may be running meanwhile.
    """
    with closing(Database(folder.path, read_only=True)) as database, database.read() as db:
        file = export(db, OWNER, format, conversation)
    if output:
        try:
            output.write_bytes(file.data)
        except OSError as error:
            raise StorageError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None
    elif file.media_type.endswith("zip") and sys.stdout.isatty():
        raise click.UsageError(f"{file.name} is a ZIP. Give --output, or for one conversation as text, --conversation.")
    else:
        sys.stdout.buffer.write(file.data)
