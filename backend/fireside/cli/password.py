"""`fireside password`: reset a forgotten password."""

from contextlib import closing

import click

from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder, FolderInUseError
from fireside.cli import running_server
from fireside.cli.data_folder import data_folder_option
from fireside.server.auth.accounts import Accounts


@click.command()
@click.argument("name")
@data_folder_option
def command(name: str, folder: DataFolder) -> None:
    """Ask for a new password for NAME, and sign out their devices. A server may be running meanwhile."""
    password = click.prompt("New password", hide_input=True, confirmation_prompt=True)
    try:
        with folder.held(), closing(Database(folder.path)) as database:
            Accounts(database).reset_from_terminal(name, password)
    except FolderInUseError as server:
        running_server.client_of(server).call("POST", "/api/password-resets", {"name": name, "password": password})
    click.echo(f"{name} has a new password, and is signed out everywhere.")
