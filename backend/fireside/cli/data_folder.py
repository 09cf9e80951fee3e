"""The --sessions-dir flag, for the commands that use stored conversations."""

from pathlib import Path

import click
import platformdirs

from fireside.chat.store.folder import DataFolder
from fireside.cli.checkout import find_checkout


def _resolve(context: click.Context, _flag: click.Parameter, given: Path | None) -> DataFolder:
    checkout = find_checkout()
    usual = checkout / "sessions" if checkout else platformdirs.user_data_path("fireside")
    return DataFolder((given or context.obj or usual).expanduser().absolute())


data_folder_option = click.option(
    "--sessions-dir",
    "folder",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    callback=_resolve,
    help="The data folder. Default: sessions/ in a checkout, otherwise the user's data folder.",
)
