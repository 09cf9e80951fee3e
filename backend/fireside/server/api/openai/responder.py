"""Writes one request's generation as a response, or as a stream of chunks."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from fireside.engine import messages
from fireside.engine.messages import PrefillProgress, Waiting
from fireside.engine.settings import Sampling
from fireside.server.api.openai.errors import ApiError, unavailable
from fireside.server.api.openai.responses import Answer, CompletionDetails, PromptDetails, Reason, Usage
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Done, Generation, GenerationError, Output
from fireside.text.prompt import RenderedPrompt
from fireside.text.tokenizer import Tokenizer

QUIET_SECONDS = 15  # after which a stream sends a comment, so that no proxy takes it for dead
LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for what JSON cannot write

_STOPPED = "The model stopped before it had finished. Try again."


class Adapter(ABC):
    """One request as the pipeline takes it, and the pipeline's events as its route's choices."""

    id_prefix: ClassVar[str]
    chunk_kind: ClassVar[Literal["chat.completion.chunk", "text_completion"]]
    whole_kind: ClassVar[Literal["chat.completion", "text_completion"]]
    prompts: list[RenderedPrompt]
    sampling: Sampling

    @abstractmethod
    def first_chunk(self, choice: int) -> Struct | None: ...

    @abstractmethod
    def chunk(self, delta: Delta, output: Output) -> Struct | None:
        """`output` already includes `delta`."""

    @abstractmethod
    def last_chunk(self, choice: int, output: Output) -> Struct: ...

    @abstractmethod
    def whole(self, choice: int, output: Output) -> Struct: ...


class Responder:
    def __init__(
        self, model: str, adapter: Adapter, generation: Generation, on_reply: Callable[[messages.Usage], None]
    ) -> None:
        self._model, self._adapter, self._generation, self._on_reply = model, adapter, generation, on_reply
        self._id, self._created = adapter.id_prefix + secrets.token_hex(12), int(time.time())

    def whole(self) -> Answer[Struct]:
        for _ in self._progress():
            pass
        choices = [self._adapter.whole(choice, output) for choice, output in enumerate(self._generation.outputs)]
        return Answer(self._id, self._adapter.whole_kind, self._created, self._model, choices, self._usage())

    def stream(self, include_usage: bool) -> Iterator[bytes]:
        """Server-sent events. Raises if the engine refuses the request, while the status can still say so."""
        progress = self._progress()
        first = [*map(self._adapter.first_chunk, range(len(self._generation.outputs))), next(progress)]

        def events() -> Iterator[bytes]:
            yield b"".join(map(self._encoded, first))
            try:
                yield from map(self._encoded, progress)
            except ApiError as error:
                yield _event(error.body)
                return
            yield (self._chunk([], self._usage()) if include_usage else b"") + b"data: [DONE]\n\n"

        return filter(None, events())

    def _progress(self) -> Iterator[Struct | str | None]:
        """A chunk's choice, or words on why there is none yet."""
        try:
            with self._generation as generation:
                for event in generation.events(QUIET_SECONDS):
                    match event:
                        case None:
                            yield "waiting"
                        case Waiting(position=place):
                            yield f"place {place} in the queue" if place else "starting"
                        case PrefillProgress(computed_tokens=read, prompt_tokens=total):
                            yield f"read {read} of {total} tokens"
                        case Delta():
                            yield self._adapter.chunk(event, generation.outputs[event.choice])
                        case Done(choice, output):
                            if output.finish_reason == "cancelled":
                                raise unavailable(_STOPPED)
                            self._on_reply(output.usage)
                            yield self._adapter.last_chunk(choice, output)
        except GenerationError as error:
            faults = {"request": ApiError(str(error)), "engine": ApiError(str(error), code="internal", status=500)}
            raise faults.get(error.fault, unavailable(_STOPPED)) from None

    def _usage(self) -> Usage:
        """A prompt counts once, however many choices share it."""
        outputs = self._generation.outputs
        n = len(outputs) // len(self._adapter.prompts)
        by_prompt = [[output.usage for output in outputs[start : start + n]] for start in range(0, len(outputs), n)]
        read = sum(choices[0].prompt_tokens for choices in by_prompt)
        cached = sum(min(usage.cached_tokens for usage in choices) for choices in by_prompt)
        written = sum(output.usage.reply_tokens for output in outputs)
        reasoning = sum(output.reasoning_tokens for output in outputs)
        return Usage(read, written, read + written, PromptDetails(cached), CompletionDetails(reasoning))

    def _encoded(self, news: Struct | str | None) -> bytes:
        """Many clients read only the first choice of a chunk, so each has one."""
        return f": {news}\n\n".encode() if isinstance(news, str) else self._chunk([news]) if news else b""

    def _chunk(self, choices: list[Struct], usage: Usage | None = None) -> bytes:
        return _event(Answer(self._id, self._adapter.chunk_kind, self._created, self._model, choices, usage))


def finish_reason(output: Output) -> Reason:
    return output.finish_reason if output.finish_reason in ("stop", "tool_calls") else "length"


def token_name(tokenizer: Tokenizer, token: int) -> str:
    """As OpenAI writes a token, which may be part of a character."""
    data = tokenizer.spelled([token])
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def stops(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, [given] if isinstance(given, str) else given))


def _event(data: object) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"
