"""`fireside chat`: a conversation in the terminal."""

import re
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, get_args

import click

from fireside.cli.loading import load_in_terminal, print_plan
from fireside.cli.options import FOR_SERVING, dry_run_option, model_options, sampling_options
from fireside.errors import FiresideError
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.text.reasoning import Effort

if TYPE_CHECKING:
    from fireside.llm import Session

HINT = "End a line with \\ to go on. /new starts again, Ctrl-C stops a reply, and /quit or Ctrl-D leaves."


@click.command("chat")
@click.argument("model", default=DEFAULT_MODEL)
@click.option("--system", help="The system prompt.")
@click.option("--reasoning-effort", type=click.Choice(get_args(Effort)), help="How much to think. none turns it off.")
@click.option("--reasoning-budget", type=click.IntRange(0), help="The most tokens to think for.")
@sampling_options(without=["token_healing"])
@model_options(without=FOR_SERVING)
@dry_run_option
def command(
    model: str, system: str | None, sampling: dict[str, Any], options: ModelOptions, dry_run: bool, **reasoning: object
) -> None:
    """Chat in the terminal. Nothing is saved; `fireside serve` keeps conversations."""
    if dry_run:
        print_plan(model, options)
        return
    with load_in_terminal(model, options) as llm:
        session = llm.session(system, **sampling, **reasoning)
        if sys.stdin.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401  (gives input() editing and history)
            click.secho(f"{llm.info.name}. {HINT}", dim=True)
        while (text := _read_message()) != "/quit":
            if text == "/new":
                session = llm.session(system, **sampling, **reasoning)
            elif re.fullmatch(r"/\w+", text):
                click.secho(HINT, dim=True, err=True)
            elif text:
                _answer(session, text)


def _read_message() -> str:
    first, later = ("\n> ", "  ") if sys.stdin.isatty() else ("", "")
    try:
        text = input(first)
        while text.endswith("\\"):
            text = f"{text[:-1]}\n{input(later)}"
    except EOFError:
        return "/quit"
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
        click.echo()
        return "/help"  # It may have been meant for a reply that had just ended, so the conversation stays.
    return text.strip()


def _answer(session: "Session", question: str) -> None:
    try:
        with suppress(KeyboardInterrupt), closing(session.stream(question)) as stream:
            was_reasoning = False
            for (
                is_reasoning,
                text,
            ) in stream.with_reasoning():  # to standard error, so that a pipe gets the answer alone
                if was_reasoning and not is_reasoning:
                    click.echo("\n", err=True)
                click.secho(text, nl=False, err=is_reasoning, dim=is_reasoning or None)
                was_reasoning = is_reasoning
        click.echo()
    except FiresideError as error:
        click.secho(str(error), fg="red", err=True)
