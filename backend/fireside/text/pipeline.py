"""The one way to generate: rendered prompts go to an engine, and typed events come back."""

import queue
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from msgspec.structs import replace

from fireside.engine.messages import Event as EngineEvent
from fireside.engine.messages import (
    Failed,
    Fault,
    Finished,
    FinishReason,
    GenerationRequest,
    PrefillProgress,
    TokenDelta,
    TokenLogprobs,
    Usage,
    Waiting,
)
from fireside.engine.settings import Sampling
from fireside.errors import FiresideError
from fireside.text.prompt import RenderedPrompt

MAX_STOP_STRINGS = 64


class EngineClient(Protocol):
    """An engine in this process, in a child or on a cluster."""

    def submit(self, request: GenerationRequest, emit: Callable[[EngineEvent], None]) -> None: ...

    def cancel(self, request_id: int) -> None: ...


class GenerationError(FiresideError):
    def __init__(self, message: str, fault: Fault = "request") -> None:
        super().__init__(message)
        self.fault = fault


@dataclass
class Output:
    """The sum of one reply's events so far."""

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprobs] = field(default_factory=list)
    finish_reason: FinishReason = "cancelled"
    usage: Usage = field(default=Usage(0, 0, 0, 0.0, 0.0))


class TextDelta(NamedTuple):
    choice: int
    text: str
    token_ids: list[int]
    logprobs: list[TokenLogprobs]


class Done(NamedTuple):
    choice: int
    output: Output


Event = Waiting | PrefillProgress | TextDelta | Done


class Generation:
    """`n` replies to each prompt, submitted at once. Leaving its `with` block cancels those that are still open."""

    def __init__(
        self, engine: EngineClient, prompts: Sequence[RenderedPrompt], sampling: Sampling, n: int = 1, **fields: Any
    ) -> None:
        """`fields` are further ones of GenerationRequest, such as the priority and the cache salt."""
        self.outputs = [Output() for _ in range(n * len(prompts))]
        self._engine = engine
        self._events = queue.SimpleQueue[EngineEvent]()
        self._open: dict[int, int] = {}  # the choice of each request
        try:
            for choice in range(len(self.outputs)):
                request = _request(prompts[choice // n], sampling, choice % n, fields)
                self._open[request.id] = choice
                engine.submit(request, self._receive)
        except BaseException:
            self.cancel()
            raise

    def events(self, timeout: float | None = None) -> Iterator[Event | None]:
        """Until every reply is done, with None after each `timeout` of silence. Raises GenerationError if one fails."""
        while self._open:
            try:
                event = self._events.get(timeout=timeout)
            except queue.Empty:
                yield None
                continue
            match event:
                case TokenDelta(request, text, token_ids, logprobs):
                    output = self.outputs[self._open[request]]
                    output.text += text
                    output.token_ids += token_ids
                    output.logprobs += logprobs
                    yield TextDelta(self._open[request], text, token_ids, logprobs)
                case Finished(request, reason, usage):
                    output = self.outputs[choice := self._open.pop(request)]
                    output.finish_reason, output.usage = reason, usage
                    yield Done(choice, output)
                case Failed(message=message, fault=fault):
                    raise GenerationError(message, fault)
                case _:
                    yield event

    def wait(self) -> list[Output]:
        with self:
            for _ in self.events():
                pass
        return self.outputs

    def cancel(self) -> None:
        """Safe from any thread. Each reply is still followed by its Done."""
        for request_id in list(self._open):
            self._engine.cancel(request_id)

    def abort(self) -> None:
        """Make `events` raise. Unlike `cancel`, this never blocks."""
        self._receive(Failed(0, "The reply was abandoned.", "lost"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def _receive(self, event: EngineEvent) -> None:
        self._events.put(event)


def _request(prompt: RenderedPrompt, sampling: Sampling, choice: int, fields: dict[str, Any]) -> GenerationRequest:
    seed = None if sampling.seed is None else sampling.seed ^ choice
    sampling = replace(sampling, seed=seed, stop=(*prompt.stop, *sampling.stop)[:MAX_STOP_STRINGS])
    return GenerationRequest(
        id=secrets.randbits(63), prompt=prompt.token_ids, sampling=sampling, grammar=prompt.grammar, **fields
    )
