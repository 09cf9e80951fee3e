"""`fireside ask`: one question, and only its answer."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click

from fireside.chat.documents.reading import MAX_FILE_BYTES, document_text
from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.prompt.message_text import with_attachments
from fireside.chat.records import Attachment
from fireside.chat.store.folder import DataFolder
from fireside.cli.answering import find_answerer, server_options
from fireside.cli.options import FOR_SERVING, chat_options, model_options, sampling_options
from fireside.errors import OptionError
from fireside.options import ModelOptions
from fireside.picture import is_picture, read_picture
from fireside.text.messages import Message

PIPED = "Input"  # what the model is told that piped text is called


@click.command("ask")
@click.argument("question", default="")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option("--model", "-m", help="A folder, a file or a Hugging Face id. Default: the running server's.")
@chat_options
@server_options
@sampling_options(without=["token_healing"])
@model_options(without=FOR_SERVING)
def command(
    question: str,
    files: tuple[Path, ...],
    model: str | None,
    system: str | None,
    folder: DataFolder,
    no_server: bool,
    sampling: dict[str, Any],
    options: ModelOptions,
    **reasoning: object,
) -> None:
    """Answer QUESTION about the files and whatever is piped in. Only the answer is printed, and nothing is saved.

    A file may be text, a document such as a PDF, or a picture. Without a QUESTION, the piped text is the question.
    """
    texts, pictures = [], []
    for name, data in _material(files):
        if is_picture(data):
            pictures.append(read_picture(data, name))
        else:
            texts.append(Attachment(name, document_text(name, data)))
    if not question and [each.name for each in texts] == [PIPED]:
        question = texts.pop().text.strip()
    if not question.strip():
        raise OptionError('There is no question. Write one, as in: fireside ask "What is this?" notes.txt')
    messages = [Message("system", system)] if system else []
    messages.append(Message("user", with_attachments(question, texts), pictures=pictures))
    with (
        find_answerer(model, options, folder, no_server).llm as llm,
        llm.stream(messages, **sampling, **reasoning) as stream,
    ):
        has_begun = False
        try:
            for text in stream:
                click.echo(text if has_begun else text.lstrip(), nl=False)
                has_begun |= bool(text.strip())
        finally:
            click.echo(nl=has_begun)
    if stream.result.finish_reason == "length":
        click.secho("The answer was cut short. Raise --max-tokens, or give less to read.", fg="yellow", err=True)


def _material(files: tuple[Path, ...]) -> Iterator[tuple[str, bytes]]:
    for path in files:
        name = click.format_filename(path)
        try:
            with path.open("rb") as file:
                yield name, _read(name, file)
        except OSError as error:
            raise FormatError(f"Cannot read {name}: {error.strerror}. Name files after a question in quotes.") from None
    if sys.stdin and not sys.stdin.isatty() and (piped := _read(PIPED, sys.stdin.buffer)).strip():
        yield PIPED, piped


def _read(name: str, file: BinaryIO) -> bytes:
    if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise TooLargeError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MB. Ask about a part of it.")
    return data
