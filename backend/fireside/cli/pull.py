"""`fireside pull`: download a model."""

import time

import click

from fireside.chat.store.folder import DataFolder
from fireside.checkpoints.hub_id import parse_hub_id
from fireside.cli import running_server
from fireside.cli.data_folder import data_folder_option
from fireside.client import Client
from fireside.errors import ModelError
from fireside.loader.fetching import fetch_weights
from fireside.progress import OnProgress
from fireside.progress_display import progress_display
from fireside.server.models import Status

POLL_SECONDS = 0.25


@click.command()
@click.argument("model")
@data_folder_option
def command(model: str, folder: DataFolder) -> None:
    """Download MODEL, a Hugging Face id or address, without loading it. A running server's page shows the progress."""
    if not (hub_id := parse_hub_id(model.strip())):
        raise ModelError(f"{model} is not a Hugging Face id. Write it as owner/name.")
    with progress_display() as show:
        if server := running_server.find(folder):
            _pull_through(server, str(hub_id), show)
        else:
            fetch_weights(str(hub_id), show)
    click.echo(f"{hub_id} is downloaded.")


def _pull_through(server: Client, model: str, show: OnProgress) -> None:
    status = server.call("POST", "/api/downloads", {"model": model}, Status)
    try:
        while download := next((each for each in status.downloads if each.model == model), None):
            if download.state == "done":
                return
            if download.error:
                raise ModelError(download.error)
            if download.progress:
                show(download.progress)
            time.sleep(POLL_SECONDS)
            status = server.call("GET", "/api/status", gives=Status)
        raise ModelError(f"The download of {model} was cancelled in the page.")
    finally:
        server.call("DELETE", "/api/downloads", model=model)  # which cancels it, or dismisses one that has ended
