"""The one way to generate: rendered prompts go to an engine, and typed events come back."""

import queue
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from msgspec.structs import replace

from fireside.engine_api.messages import Event as EngineEvent
from fireside.engine_api.messages import (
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
from fireside.engine_api.settings import Sampling
from fireside.errors import FiresideError
from fireside.randomness import random_bits
from fireside.text.output_parser import Delta, OutputParser, ReasoningDelta, TextDelta, ToolCallDelta
from fireside.text.pictures import split_pictures
from fireside.text.prompt import RenderedPrompt


class EngineClient(Protocol):
    """An engine in this process, in a child or on a cluster."""

    def submit(self, request: GenerationRequest, emit: Callable[[EngineEvent], None]) -> None: ...

    def cancel(self, request_id: int) -> None: ...


class GenerationError(FiresideError):
    def __init__(self, message: str, fault: Fault = "request") -> None:
        super().__init__(message)
        self.fault = fault


@dataclass
class Call:
    name: str
    arguments: str = ""  # JSON, unless the reply was cut short


@dataclass
class Output:
    """The sum of one reply's events so far."""

    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    answer_ids: list[int] = field(default_factory=list)  # the tokens of `text`
    logprobs: list[TokenLogprobs] = field(default_factory=list)  # of every token
    prompt_logprobs: list[TokenLogprobs] = field(default_factory=list)  # from the prompt's second token on
    end_logprobs: TokenLogprobs | None = None  # of the end token, which is not among the others
    reasoning_tokens: int = 0
    reasoning_seconds: float = 0.0
    finish_reason: FinishReason | Literal["tool_calls"] = "cancelled"
    stop_string: str | None = None
    usage: Usage = field(default=Usage(0, 0, 0, 0.0, 0.0))
    _reasoning_began: float | None = None

    def add(self, delta: Delta, arrived: float) -> None:
        self.logprobs += delta.logprobs
        match delta:
            case TextDelta():
                self.text += delta.text
                self.answer_ids += delta.token_ids
            case ReasoningDelta():
                self.reasoning += delta.text
                self.reasoning_tokens += len(delta.token_ids)
                self._reasoning_began = self._reasoning_began or arrived
                self.reasoning_seconds = arrived - self._reasoning_began if self.reasoning else 0.0
            case ToolCallDelta():
                for _, name, arguments in delta.fragments:
                    self.calls += [Call(name)] if name else []
                    self.calls[-1].arguments += arguments


class Done(NamedTuple):
    choice: int
    output: Output


Event = Waiting | PrefillProgress | Delta | Done


class Generation(AbstractContextManager["Generation", None]):
    """`n` replies to each prompt, submitted at once. Leaving its `with` block cancels those that are still open."""

    def __init__(
        self, engine: EngineClient, prompts: Sequence[RenderedPrompt], sampling: Sampling, n: int = 1, **fields: Any
    ) -> None:
        """`fields` are further ones of GenerationRequest, such as the priority and the cache salt."""
        self.outputs = [Output() for _ in range(n * len(prompts))]
        self._engine = engine
        self._parsers: list[OutputParser] = []
        self._events = queue.SimpleQueue[tuple[EngineEvent, float]]()  # with when each came, since it may be read late
        self._open: dict[int, int] = {}  # the choice of each request
        self._began, self._prompt_tokens = time.monotonic(), [len(each.token_ids) for each in prompts for _ in range(n)]
        try:
            for choice in range(len(self.outputs)):
                prompt = prompts[choice // n]
                # The engine cannot tell a call from the answer, and a stop string must not cut one.
                stop = sampling.stop if prompt.syntax and prompt.syntax.offer else ()
                self._parsers.append(OutputParser(choice, prompt.syntax, prompt.token_ids, stop))
                request = _request(prompt, replace(sampling, stop=()) if stop else sampling, choice % n, fields)
                self._open[request.id] = choice
                engine.submit(request, self._receive)
        except BaseException:
            self.cancel()
            raise

    def events(self, timeout: float | None = None) -> Iterator[Event | None]:
        """Until every reply is done, with None after each `timeout` of silence. Raises GenerationError if one fails."""
        while self._open:
            try:
                event, arrived = self._events.get(timeout=timeout)
            except queue.Empty:
                yield None
                continue
            match event:
                case TokenDelta(request, text, token_ids, logprobs):
                    parser = self._parsers[self._open[request]]
                    self._count(self._open[request], len(token_ids), arrived - self._began)
                    yield from self._recorded(parser.push(text, token_ids, logprobs), arrived)
                    if parser.stop_string:
                        self._engine.cancel(request)
                case Finished(request, reason, usage, stop_string, end_logprobs):
                    parser, output = self._parsers[choice := self._open.pop(request)], self.outputs[choice]
                    yield from self._recorded(parser.finish(ended_itself=reason == "stop"), arrived)
                    reason = "stop" if parser.stop_string else reason
                    output.finish_reason = "tool_calls" if reason == "stop" and parser.made_calls else reason
                    output.usage, output.stop_string = usage, parser.stop_string or stop_string
                    output.end_logprobs = end_logprobs
                    yield Done(choice, output)
                case PrefillProgress(request, computed, _, logprobs) if logprobs:
                    self.outputs[self._open[request]].prompt_logprobs[computed - len(logprobs) : computed] = logprobs
                    yield event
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

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def _recorded(self, deltas: list[Delta], arrived: float) -> Iterator[Delta]:
        for delta in deltas:
            self.outputs[delta.choice].add(delta, arrived)
            yield delta

    def _count(self, choice: int, more_tokens: int, seconds: float) -> None:
        """Until the engine gives its own figures, which it never does for a reply that is abandoned."""
        output = self.outputs[choice]
        tokens, first = output.usage.reply_tokens + more_tokens, output.usage.first_token_seconds or seconds
        speed = (tokens - 1) / (seconds - first) if seconds > first else 0.0
        output.usage = Usage(self._prompt_tokens[choice], 0, tokens, first, speed)

    def _receive(self, event: EngineEvent) -> None:
        self._events.put((event, time.monotonic()))


def _request(prompt: RenderedPrompt, sampling: Sampling, choice: int, fields: dict[str, Any]) -> GenerationRequest:
    stop = (*prompt.stop, *sampling.stop)
    sampling = replace(
        sampling,
        seed=None if sampling.seed is None else sampling.seed ^ choice,
        stop=(),
        banned_tokens=(*prompt.banned_tokens, *sampling.banned_tokens),
        token_healing=sampling.token_healing and not prompt.syntax,  # the parser takes each token's text whole
    )
    token_ids, pictures = split_pictures(prompt.token_ids)
    return GenerationRequest(
        id=random_bits(63),
        prompt=token_ids,
        pictures=pictures,
        sampling=sampling,
        stop=stop,
        grammar=prompt.grammar,
        reasoning=prompt.reasoning,
        restore_points=prompt.restore_points,
        **fields,
    )
