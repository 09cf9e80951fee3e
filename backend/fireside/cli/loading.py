"""Loads a model for a command that runs it in its own process."""

from typing import TYPE_CHECKING

import click

from fireside.cli.terminal import progress_display
from fireside.collector import collector_paused
from fireside.model.options import ModelOptions

if TYPE_CHECKING:
    from fireside.llm import LLM


def load_in_terminal(model: str, options: ModelOptions) -> "LLM":
    # Imported late, so that --help and a mistyped flag do not wait for torch.
    with collector_paused():
        from fireside.engine.engine import Engine
        from fireside.llm import LLM

    with progress_display() as show:
        engine = Engine(model, options, show)
    for note in engine.info.notes:
        click.secho(note, fg="yellow", err=True)
    return LLM(engine, options.prompt_format)
