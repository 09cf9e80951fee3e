"""`fireside chat`: a conversation in the terminal."""

import re
import sys
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any

import click

from fireside.chat.store.folder import DataFolder
from fireside.cli.answering import Answerer, find_answerer, server_options
from fireside.cli.loading import print_plan
from fireside.cli.options import FOR_SERVING, chat_options, dry_run_option, model_options, sampling_options
from fireside.cli.server_chat import ServerChat
from fireside.errors import FiresideError
from fireside.options import DEFAULT_MODEL, ModelOptions

HINT = "End a line with \\ to go on. /new starts again, Ctrl-C stops a reply, and /quit or Ctrl-D leaves."

Pieces = Generator[tuple[bool, str], None, None]  # each after whether it is reasoning


@click.command("chat")
@click.argument("model", required=False)
@chat_options
@server_options
@sampling_options(without=["token_healing"])
@model_options(without=FOR_SERVING)
@dry_run_option
def command(
    model: str | None,
    system: str | None,
    folder: DataFolder,
    no_server: bool,
    sampling: dict[str, Any],
    options: ModelOptions,
    dry_run: bool,
    **reasoning: object,
) -> None:
    """Chat in the terminal. A running server answers, and keeps the chat for the page. Without one nothing is saved."""
    if dry_run:
        print_plan(model or DEFAULT_MODEL, options)
        return
    answerer = find_answerer(model, options, folder, no_server)
    with answerer.llm as llm:
        reply_to = _new_chat(answerer, system, sampling, reasoning)
        if sys.stdin.isatty():
            with suppress(ImportError):
                import readline  # noqa: F401  (gives input() editing and history)
            kept = f"The chat is kept at {answerer.server.url}" if answerer.server else "Nothing is saved."
            click.secho(f"{llm.info.name}. {kept}\n{HINT}", dim=True)
        while (text := _read_message()) != "/quit":
            if text == "/new":
                reply_to = _new_chat(answerer, system, sampling, reasoning)
            elif re.fullmatch(r"/\w+", text):
                click.secho(HINT, dim=True, err=True)
            elif text:
                _print(reply_to(text))


def _new_chat(
    answerer: Answerer, system: str | None, sampling: dict[str, Any], reasoning: dict[str, object]
) -> Callable[[str], Pieces]:
    if answerer.server:
        settings = {"model": answerer.model, "system_prompt": system, "sampling": sampling, **reasoning}
        return ServerChat(answerer.server, settings).reply
    session = answerer.llm.session(system, **sampling, **reasoning)

    def reply_to(question: str) -> Pieces:
        with session.stream(question) as stream:
            yield from stream.with_reasoning()

    return reply_to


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


def _print(pieces: Pieces) -> None:
    """Reasoning goes to standard error, so that a pipe gets the answer alone."""
    was_reasoning = None
    try:
        with suppress(KeyboardInterrupt), closing(pieces):
            for is_reasoning, text in pieces:
                if was_reasoning and not is_reasoning:
                    click.echo("\n", err=True)
                click.secho(text, nl=False, err=is_reasoning, dim=is_reasoning or None)
                was_reasoning = is_reasoning
        click.echo()
    except FiresideError as error:
        if was_reasoning is not None:  # it broke off within a line
            click.echo(err=was_reasoning)
        click.secho(str(error), fg="red", err=True)
