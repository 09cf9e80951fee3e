"""`fireside status`: what the running server is doing."""

from collections.abc import Iterator

import click
import msgspec

from fireside.chat.store.folder import DataFolder
from fireside.cli import running_server
from fireside.cli.data_folder import data_folder_option
from fireside.errors import FiresideError
from fireside.placement.plan import spell_bytes
from fireside.progress import Progress
from fireside.progress_display import describe_progress
from fireside.server.models import ModelStatus, Status


@click.command()
@data_folder_option
def command(folder: DataFolder) -> None:
    """Show the running server's address, models and work. The exit status is 1 if none is running."""
    if not (server := running_server.find(folder)):
        raise FiresideError(f"No server is running in {folder.path}. Start one with `fireside`.")
    status = server.call("GET", "/api/status", gives=Status)
    click.echo("\n".join([f"Fireside is at {click.style(server.url, bold=True)}", *_lines(status)]))


def _lines(status: Status) -> Iterator[str]:
    for model in status.model, *status.other_models:
        yield _describe(model)
        yield from filter(None, [model.error])
    running, waiting = (status.engine.running, status.engine.waiting) if status.engine else (0, 0)
    yield f"Replies: {running:,} running, {waiting + status.queued_replies:,} waiting"
    used, free, total = (spell_bytes(each) for each in msgspec.structs.astuple(status.memory))
    yield f"Memory: {used} for models, {free} free of {total}"
    for download in status.downloads:
        if download.state != "done":
            progress = describe_progress(download.progress or Progress("downloading"))
            yield f"{download.model}: {download.error or progress}"


def _describe(model: ModelStatus) -> str:
    if not model.name:
        return "No model is loaded."
    if model.state == "loading" or not model.info:
        return f"{model.name}: {describe_progress(model.progress or Progress('loading'))}"
    return f"{model.info.name} is {model.presence}" + (
        f": {model.info.summary}." if model.presence == "loaded" else "."
    )
