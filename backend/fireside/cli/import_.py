"""`fireside import`: bring in conversations, characters and lore from files."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import click

from fireside.chat.errors import FormatError
from fireside.chat.records import OWNER
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder, FolderInUseError
from fireside.chat.transfer import folders
from fireside.chat.transfer.files import check_size
from fireside.chat.transfer.importers import format_names
from fireside.chat.transfer.importing import Report, import_file
from fireside.chat.transfer.spool import Scratch, size_of
from fireside.cli import running_server
from fireside.cli.data_folder import data_folder_option
from fireside.client import Client
from fireside.errors import FiresideError


@click.command(epilog=f"Formats: {', '.join(format_names())}.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@data_folder_option
def command(files: tuple[Path, ...], folder: DataFolder) -> int:
    """Import conversations, character cards, lorebooks and presets.

    A ZIP or a folder of them will do too, such as a SillyTavern user's. What is there already is not imported twice. A
    file that cannot be read is reported, and the others go on.
    """
    failures = 0
    with _importer(folder) as run_import:
        for path in files:
            try:
                with _opened(path, folder) as file:
                    _print(path, run_import(click.format_filename(path.name), file))
            except FiresideError as error:
                click.echo(f"{click.style('Error:', fg='red', bold=True)} {error}", err=True)
                failures += 1
    return 1 if failures else 0


@contextmanager
def _importer(folder: DataFolder) -> Iterator[Callable[[str, IO[bytes]], Report]]:
    with ExitStack() as stack:
        try:
            stack.enter_context(folder.held())
            run_import = partial(import_file, stack.enter_context(closing(Database(folder.path))), OWNER)
        except FolderInUseError as error:
            run_import = partial(_upload, running_server.client_of(error))
        yield run_import


def _upload(server: Client, name: str, file: IO[bytes]) -> Report:
    report: Report = server.call("POST", "/api/import", file, Report, name=name)
    return report


@contextmanager
def _opened(path: Path, folder: DataFolder) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb") if path.is_file() else Scratch(folder.path))
            if path.is_dir():
                folders.write_zip(path, file)
            elif not path.is_file():  # a pipe, which cannot be read twice
                shutil.copyfileobj(stack.enter_context(path.open("rb")), file)
            check_size(str(path), size_of(file))
        except OSError as error:
            raise FormatError(
                f"Cannot read {click.format_filename(path)}: {error.strerror}. Name a file or a folder."
            ) from None
        yield file


def _print(path: Path, report: Report) -> None:
    gains = [*report.imported, *report.library, *report.presets, *report.scripts, *report.quick_replies]
    counts = f"{len(gains):,} imported, {report.duplicates:,} already here"
    click.echo(f"{click.format_filename(path)} ({', '.join(report.formats)}): {counts}")
    for line in report.skipped:
        click.echo(f"  Skipped: {line}")
