"""`fireside export`: write conversations out."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, get_args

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
    with closing(Database(folder.path, read_only=True)) as database:
        file = export(database, OWNER, format, conversation)
        if output:
            _write(file.pieces, output)
            if file.media_type == "application/zip" and output.suffix.lower() != ".zip":
                click.echo(f"{output} is a ZIP, with a file for each conversation. Name it .zip to open it.", err=True)
        elif file.media_type.endswith("zip") and sys.stdout.isatty():
            raise click.UsageError(
                f"{file.name} is a ZIP. Give --output, or for one conversation as text, --conversation."
            )
        else:
            sys.stdout.buffer.writelines(file.pieces)


def _write(pieces: Iterable[bytes], output: Path) -> None:
    """An export that fails half way must not replace an earlier one. A device or a pipe cannot be replaced."""
    try:
        is_device = output.exists() and not output.is_file()
        with output.open("wb") if is_device else _replacing(output.resolve()) as opened:
            opened.writelines(pieces)
    except OSError as error:
        raise StorageError(f"Cannot write {output}: {error.strerror}. Choose another --output.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.touch(mode=0o600)
        with partial.open("wb") as opened:
            yield opened
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
