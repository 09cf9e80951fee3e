"""A conversation that the library holds, and its file."""

import json
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from fireside.engine_api.settings import Tokens
from fireside.errors import FiresideError, OptionError
from fireside.llm.arguments import MessageLike, read_messages, read_pictures, read_settings, takes_settings
from fireside.llm.calls import Call
from fireside.llm.protocol import Began, PlainMessage, Transport
from fireside.llm.question import Question
from fireside.llm.results import Events, Result, Stream, record
from fireside.picture import PictureSource
from fireside.text.messages import Message
from fireside.validation import as_text

Said = str | Sequence[MessageLike]


class SavedSession(msgspec.Struct):
    fireside_session: Literal[1]  # the format
    settings: dict[str, Any]
    window_start: Tokens
    messages: list[PlainMessage]


class Session:
    """One conversation. When it outgrows the context, the oldest turns are kept from the model."""

    def __init__(
        self, transport: Transport, messages: list[Message], settings: Mapping[str, Any], window_start: int = 0
    ) -> None:
        read_settings(settings)
        self.messages = messages
        self._transport, self._settings, self._window_start = transport, settings, window_start
        self._latest_turn: weakref.ref[Stream] | None = None

    @takes_settings
    def send(self, text: Said, *, pictures: Iterable[PictureSource] = (), **settings: Any) -> Result:
        """Say something, or add messages such as the results of tools, and wait for the whole reply.

        Each picture is a path, a file's bytes or a Pillow image.
        """
        return self.stream(text, pictures=pictures, **settings)._wait()

    @takes_settings
    async def asend(self, text: Said, *, pictures: Iterable[PictureSource] = (), **settings: Any) -> Result:
        """Like `send`, to be awaited."""
        return await self.stream(text, pictures=pictures, **settings)._await()

    @takes_settings
    def stream(self, text: Said, *, pictures: Iterable[PictureSource] = (), **settings: Any) -> Stream:
        """Like `send`, but gives the text as it comes. A reply that is cut short is kept as far as it got."""
        said, settings = _said(text, pictures), {**self._settings, **settings}
        read_settings(settings)  # a slip must not stop the reply that is open
        if earlier := self._latest_turn and self._latest_turn():
            earlier.close()
        call, question = Call(self._transport), Question([*self.messages, *said], settings)
        stream = Stream(call, question.results[0], self._take_turn(call, question, said))
        self._latest_turn = weakref.ref(stream)
        return stream

    def fork(self) -> "Session":
        """A copy that goes its own way from here. The two share what is cached."""
        return Session(self._transport, list(self.messages), self._settings, self._window_start)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the messages, their pictures and the settings to a JSON file, for `llm.restore`."""
        messages = list(map(PlainMessage.of, self.messages))
        saved = SavedSession(1, read_settings(self._settings)[0], self._window_start, messages)
        target = Path(path).expanduser()
        try:
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:  # so that a failure spares an earlier save
                (draft := Path(folder, "draft")).write_text(json.dumps(msgspec.to_builtins(saved)))
                draft.replace(target)
        except OSError as error:
            raise FiresideError(f"Cannot write {path} ({error.strerror}). Choose another place.") from None

    def _take_turn(self, call: Call, question: Question, said: list[Message]) -> Events:
        (result,), limit, rest = question.results, None, dict[str, int]()
        try:
            with call:
                while True:  # round again only when the reply reaches the edge of the context
                    for event in record(call.submit(question.request(self._window_start, **rest)), [result]):
                        if isinstance(event, Began):
                            self._window_start, limit = event.window_start, limit or event.max_tokens or sys.maxsize
                        yield event
                    wanted = (limit or 0) - len(result.token_ids)
                    if result.finish_reason != "length" or wanted <= 0 or question.has_grammar:
                        return
                    result.finish_reason, rest = "cancelled", {} if limit == sys.maxsize else {"max_tokens": wanted}
        finally:
            if result.token_ids or result.finish_reason == "stop":
                self.messages += [*said, result.message]


def restore(transport: Transport, path: str | os.PathLike[str], settings: Mapping[str, Any]) -> Session:
    try:
        saved = msgspec.convert(json.loads(Path(path).expanduser().read_bytes()), SavedSession)
    except OSError as error:
        raise FiresideError(f"Cannot read {path} ({error.strerror}). Name a saved session.") from None
    except (ValueError, RecursionError):
        raise FiresideError(f"{path} is damaged, or is no session that this version can read.") from None
    messages = [message.read() for message in saved.messages]
    return Session(transport, messages, saved.settings | dict(settings), saved.window_start)


def _said(text: Said, pictures: Iterable[PictureSource]) -> list[Message]:
    opened = read_pictures(pictures)
    if not (text and isinstance(text, list | tuple)):
        return [Message("user", as_text(text, "A message"), pictures=opened)]
    if opened:
        raise OptionError("With a list of messages, give each its own pictures.")
    return read_messages(text)
