"""`fireside generate`: continue a prompt."""

import sys
from typing import Any

import click

from fireside.chat.store.folder import DataFolder
from fireside.cli.answering import find_answerer, server_options
from fireside.cli.loading import print_plan
from fireside.cli.options import FOR_CHATTING, dry_run_option, model_options, sampling_options
from fireside.options import DEFAULT_MODEL, ModelOptions


@click.command("generate")
@click.argument("model", required=False)
@click.option("--prompt", "-p", help="The text to continue. Default: standard input.")
@server_options
@sampling_options()
@model_options(without=FOR_CHATTING)
@dry_run_option
def command(
    model: str | None,
    prompt: str | None,
    folder: DataFolder,
    no_server: bool,
    sampling: dict[str, Any],
    options: ModelOptions,
    dry_run: bool,
) -> None:
    """Continue a prompt, as it is: no chat template is applied. Only the new text is printed."""
    if dry_run:
        print_plan(model or DEFAULT_MODEL, options)
        return
    if prompt is None:
        if sys.stdin.isatty():
            raise click.UsageError("There is no prompt. Give one with --prompt, or pipe one in.")
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    with find_answerer(model, options, folder, no_server).llm as llm:
        try:
            for text in llm.stream(prompt, **sampling):
                click.echo(text, nl=False)
        finally:
            click.echo()
