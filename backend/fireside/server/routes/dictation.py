"""Speech to text, for the page. A recording is only ever in memory."""

from typing import Annotated

import msgspec
from msgspec import Meta

from fireside.chat.commands import Command
from fireside.chat.errors import BusyError
from fireside.progress import Progress
from fireside.server.calls import services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("dictation", "/api")

MOST_WAITING = 8  # each holds one of the server's threads


class Spoken(Command, frozen=True):
    language: Annotated[str, Meta(max_length=3)] | None = None


class Dictated(msgspec.Struct, frozen=True):
    text: str


class DictationStatus(msgspec.Struct, frozen=True):
    download: Progress | None  # of the speech model


@routes.on("GET /dictation", Who.PERSON)
def show() -> DictationStatus:
    return DictationStatus(services().dictation.download)


@routes.on("POST /dictation", Who.PERSON)
def transcribe(query: Spoken, body: bytes) -> Dictated:
    if services().dictation.count_waiting() >= MOST_WAITING:
        raise BusyError("Too many recordings are waiting. Try again in a moment.", 2)
    return Dictated(services().dictation.transcribe(body, query.language).text)
