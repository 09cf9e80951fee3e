"""Writes one request's generation as an answer, or as a stream of server-sent events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from fireside.chat.generation.requests import Request
from fireside.engine_api.messages import PrefillProgress, Usage, Waiting
from fireside.engine_api.settings import Sampling
from fireside.server.api.errors import ApiError, stopped
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Done, Generation, GenerationError, Output
from fireside.text.prompt import RenderedPrompt

QUIET_SECONDS = 15  # after which a stream sends a comment, so that no proxy takes it for dead

_OBJECT = b"data: {"


class Adapter(ABC):
    """One request as the pipeline takes it, and the pipeline's events as its API writes them.

    All but `whole` give server-sent events. They are called for an answer that is not streamed too.
    """

    prompts: list[RenderedPrompt]
    sampling: Sampling
    n = 1  # replies to each prompt
    prefill_only = prompt_logprobs = False

    def begin(self) -> bytes:
        return b""

    @abstractmethod
    def add(self, delta: Delta, output: Output) -> bytes:
        """`output` already includes `delta`."""

    @abstractmethod
    def finish(self, choice: int, output: Output) -> bytes: ...

    def end(self, outputs: Sequence[Output]) -> bytes:
        return b""

    def fail(self, error: ApiError) -> bytes:
        return server_event(error.body)

    @abstractmethod
    def whole(self, outputs: Sequence[Output]) -> object: ...


class Responder:
    def __init__(
        self,
        adapter: Adapter,
        generation: Generation,
        call: Request,
        on_reply: Callable[[Usage], None],
        extra: Mapping[str, object],
    ) -> None:
        """`extra` fields join the answer, or a stream's first event."""
        self._adapter, self._generation, self._call, self._on_reply = adapter, generation, call, on_reply
        self._extra = extra

    def whole(self) -> object:
        for _ in self._progress():
            pass
        whole = self._adapter.whole(self._generation.outputs)
        if isinstance(whole, list):  # llama.cpp's several answers, each with its prompt
            return whole
        return msgspec.to_builtins(whole) | self._extra if self._extra else whole

    def stream(self) -> Iterator[bytes]:
        """Raises if the engine refuses the request, while the status can still say so."""
        progress = self._progress()
        first = self._adapter.begin() + next(progress)

        def events() -> Iterator[bytes]:
            yield first
            try:
                yield from progress
                yield self._adapter.end(self._generation.outputs)
            except ApiError as error:
                self._call.error = error.body.error.code
                yield self._adapter.fail(error)

        return map(self._with_extra, filter(None, events()))

    def _with_extra(self, events: bytes) -> bytes:
        if not self._extra or _OBJECT not in events:
            return events
        fields, self._extra = msgspec.json.encode(self._extra)[1:-1], {}
        return events.replace(_OBJECT, _OBJECT + fields + b",", 1)

    def _progress(self) -> Iterator[bytes]:
        """Events, or comments on why there are none yet."""
        try:
            with self._generation as generation:
                for event in generation.events(QUIET_SECONDS):
                    match event:
                        case None:
                            yield _comment("waiting")
                        case Waiting(position=place):
                            yield _comment(f"place {place} in the queue" if place else "starting")
                        case PrefillProgress(computed_tokens=read, prompt_tokens=total):
                            yield _comment(f"read {read} of {total} tokens")
                        case Delta():
                            yield self._adapter.add(event, generation.outputs[event.choice])
                        case Done(choice, output):
                            if output.finish_reason == "cancelled":
                                raise stopped(self._call)
                            self._on_reply(output.usage)
                            yield self._adapter.finish(choice, output)
        except GenerationError as error:
            faults = {"request": ApiError(str(error)), "engine": ApiError(str(error), code="internal", status=500)}
            raise faults.get(error.fault, stopped(self._call)) from None


def server_event(data: object, name: str | None = None) -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + msgspec.json.encode(data) + b"\n\n"


def _comment(text: str) -> bytes:
    return f": {text}\n\n".encode()
