"""`fireside models`: the models on this computer."""

import click

from fireside.chat.store.folder import DataFolder
from fireside.cli import running_server
from fireside.cli.data_folder import data_folder_option
from fireside.loader.catalog import list_models
from fireside.placement.plan import spell_bytes
from fireside.server.models import ListedModel


@click.command()
@data_folder_option
def command(folder: DataFolder) -> None:
    """List the models on this computer, as the other commands take them. A running server adds which are loaded."""
    if server := running_server.find(folder):
        listed = server.call("GET", "/api/models", gives=list[ListedModel])
        rows = [(each.model, each.bytes, _remark(each)) for each in listed]
    else:
        rows = [(each.model, each.disk_bytes, each.problem or "") for each in list_models([folder.models])]
    if not rows:
        click.echo("There are no models yet. Download one with `fireside pull`.", err=True)
    width = max((len(model) for model, _, _ in rows), default=0)
    for model, size, remark in rows:
        click.echo(f"{model:{width}}  {spell_bytes(size):>8}  {remark}".rstrip())


def _remark(model: ListedModel) -> str:
    if model.loaded:
        return "loaded"
    return model.problem or ("does not fit" if model.fits is False else "partly on the CPU" if model.spills else "")
