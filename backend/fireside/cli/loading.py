"""Loads a model for a command that runs it in its own process."""

from typing import TYPE_CHECKING

import click

from fireside.checkpoints.source import Synthetic
from fireside.collector import collector_paused
from fireside.options import ModelOptions
from fireside.progress_display import progress_display
from fireside.worker.engines import open_engine

if TYPE_CHECKING:
    from fireside.llm.model import LLM


def load_in_terminal(model: str, options: ModelOptions) -> "LLM":
    # Imported late, so that --help and a mistyped flag do not wait for torch.
    with collector_paused():
        from fireside.llm.local import LocalTransport
        from fireside.llm.model import LLM

    with progress_display() as show:
        engine = open_engine(model, options, show)
    for note in engine.info.notes:
        click.secho(note, fg="yellow", err=True)
    return LLM(LocalTransport(engine, options))


def print_plan(model: str | Synthetic, options: ModelOptions) -> None:
    """For --dry-run."""
    with collector_paused():
        from fireside.loader.loading import plan_model

    with progress_display() as show:
        plan = plan_model(model, options, show)
    click.echo("\n".join([str(plan), *plan.notes]))
