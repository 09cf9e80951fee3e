"""`fireside backup`: copy the database."""

from pathlib import Path

import click

from fireside.chat.store import backups
from fireside.chat.store.folder import DataFolder
from fireside.cli.data_folder import data_folder_option


@click.command()
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path, readable=False),
    help="A new file, or a folder. Default: backups/ in the data folder.",
)
@data_folder_option
def command(output: Path | None, folder: DataFolder) -> None:
    """Copy everyone's conversations, characters, lore and accounts into one file, and print its path.

    A server may be running meanwhile. `fireside restore` goes back to the copy.
    """
    click.echo(click.format_filename(backups.make(folder, "manual", output)))
