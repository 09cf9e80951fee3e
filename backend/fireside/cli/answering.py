"""Who answers `chat`, `ask` and `generate`: the running server if it can, or else a model that is loaded here."""

from typing import NamedTuple

import click

from fireside.chat.models.saved import full_name
from fireside.chat.store.folder import DataFolder
from fireside.cli import running_server
from fireside.cli.data_folder import data_folder_option
from fireside.cli.loading import load_in_terminal
from fireside.cli.options import Command
from fireside.client import Client
from fireside.errors import ModelError
from fireside.llm.model import LLM
from fireside.llm.remote import connect_through
from fireside.options import DEFAULT_MODEL, ModelOptions


class Answerer(NamedTuple):
    llm: LLM
    server: Client | None = None
    model: str | None = None  # as the server knows it; None is its current one


def server_options(command: Command) -> Command:
    no_server = click.option("--no-server", is_flag=True, help="Load the model here, even if a server is running.")
    return no_server(data_folder_option(command))


def find_answerer(model: str | None, options: ModelOptions, folder: DataFolder, no_server: bool) -> Answerer:
    if not no_server and (server := running_server.find(folder)):
        reason = "Model options cannot change the running server's model"
        if options == ModelOptions():
            name = model and full_name(model)
            current = server.call("GET", "/api/status")["model"]
            if current["state"] == "loading" and not current["info"]:  # or the model that it replaces still answers
                click.secho("Waiting for the server to load its model.", dim=True, err=True)
            try:
                return Answerer(connect_through(server, name), server, name)
            except ModelError:
                reason = f"The running server does not have {model}"
        click.secho(f"{reason}, so a model is loaded here.", fg="yellow", err=True)
    return Answerer(load_in_terminal(model or DEFAULT_MODEL, options))
