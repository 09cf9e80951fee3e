"""One request's replies, from the engine to an answer or a stream of chunks."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from fireside.engine import messages
from fireside.engine.messages import API_PREFIX, PrefillProgress, Waiting
from fireside.engine.settings import Sampling
from fireside.server.api.openai.errors import ApiError, unavailable
from fireside.server.api.openai.responses import Answer, CompletionDetails, PromptDetails, Reason, Usage
from fireside.text.pipeline import Done, Generation, GenerationError, TextDelta
from fireside.text.prompt import RenderedPrompt
from fireside.text.tokenizer import Tokenizer
from fireside.worker.remote import RemoteModel

QUIET_SECONDS = 15  # after which a stream sends a comment, so that no proxy takes it for dead
LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for what JSON cannot write


class Writer(ABC):
    """Turns one reply's events into a stream's choices, and afterwards into a whole one."""

    id_prefix: ClassVar[str]
    chunk_kind: ClassVar[Literal["chat.completion.chunk", "text_completion"]]
    whole_kind: ClassVar[Literal["chat.completion", "text_completion"]]
    reasoning_tokens = 0

    def __init__(self, index: int, prompt: list[int]) -> None:
        self.index, self.prompt = index, prompt

    @abstractmethod
    def begin(self) -> Sequence[Struct]: ...

    @abstractmethod
    def push(self, piece: TextDelta) -> Sequence[Struct]: ...

    @abstractmethod
    def finish(self, reason: Reason) -> Sequence[Struct]: ...

    @abstractmethod
    def whole(self) -> Struct: ...


@dataclass(frozen=True)
class Order:
    """What the engine is to do. `writers` has `n` in a row for each prompt."""

    writers: Sequence[Writer]
    n: int
    sampling: Sampling
    grammar: str | None


class Exchange:
    def __init__(
        self,
        model: RemoteModel,
        order: Order,
        person: str,
        ending: Future[None],
        on_reply: Callable[[messages.Usage], None],
    ) -> None:
        """All that is still open is cancelled at the `ending`."""
        self._model, self._order, self._on_reply = model, order, on_reply
        self._kind = order.writers[0]
        self._id, self._created = self._kind.id_prefix + secrets.token_hex(12), int(time.time())
        prompts = [RenderedPrompt(writer.prompt, grammar=order.grammar) for writer in order.writers[:: order.n]]
        self._generation = Generation(
            model, prompts, order.sampling, order.n, user=person, cache_salt=person, owner=API_PREFIX + person
        )
        ending.add_done_callback(lambda _: self._generation.abort())

    def whole(self) -> Answer[Struct]:
        for _ in self._progress():
            pass
        choices = [writer.whole() for writer in self._order.writers]
        return Answer(self._id, self._kind.whole_kind, self._created, self._model.info.name, choices, self._usage())

    def stream(self, include_usage: bool) -> Iterator[bytes]:
        """Server-sent events. Raises if the engine refuses the request, while the status can still say so."""
        opening = self._encoded([choice for writer in self._order.writers for choice in writer.begin()])
        progress = self._progress()
        opening += self._encoded(next(progress))

        def events() -> Iterator[bytes]:
            yield opening
            try:
                yield from map(self._encoded, progress)
            except ApiError as error:
                yield _event(error.body)
                return
            yield (self._chunk([], self._usage()) if include_usage else b"") + b"data: [DONE]\n\n"

        return filter(None, events())

    def _progress(self) -> Iterator[Sequence[Struct] | str]:
        """New choices, or words on why there are none yet."""
        try:
            with self._generation:
                for event in self._generation.events(QUIET_SECONDS):
                    match event:
                        case None:
                            yield "waiting"
                        case Waiting(position=place):
                            yield f"place {place} in the queue" if place else "starting"
                        case PrefillProgress(computed_tokens=read, prompt_tokens=total):
                            yield f"read {read} of {total} tokens"
                        case TextDelta():
                            yield self._order.writers[event.choice].push(event)
                        case Done(choice, output):
                            if output.finish_reason == "cancelled":
                                raise GenerationError("", "lost")
                            self._on_reply(output.usage)
                            yield self._order.writers[choice].finish(
                                "stop" if output.finish_reason == "stop" else "length"
                            )
        except GenerationError as error:
            if error.fault == "lost":
                raise unavailable("The model stopped before it had finished. Try again.") from None
            raise (
                ApiError(str(error)) if error.fault == "request" else ApiError(str(error), code="internal", status=500)
            ) from None

    def _usage(self) -> Usage:
        """A prompt counts once, however many choices share it."""
        n, usages = self._order.n, [output.usage for output in self._generation.outputs]
        by_prompt = [usages[start : start + n] for start in range(0, len(usages), n)]
        read = sum(choices[0].prompt_tokens for choices in by_prompt)
        cached = sum(min(usage.cached_tokens for usage in choices) for choices in by_prompt)
        written = sum(usage.reply_tokens for usage in usages)
        reasoning = sum(writer.reasoning_tokens for writer in self._order.writers)
        return Usage(read, written, read + written, PromptDetails(cached), CompletionDetails(reasoning))

    def _encoded(self, news: Sequence[Struct] | str) -> bytes:
        """Many clients read only the first choice of a chunk, so each has one."""
        return f": {news}\n\n".encode() if isinstance(news, str) else b"".join(self._chunk([one]) for one in news)

    def _chunk(self, choices: list[Struct], usage: Usage | None = None) -> bytes:
        return _event(Answer(self._id, self._kind.chunk_kind, self._created, self._model.info.name, choices, usage))


def token_name(tokenizer: Tokenizer, token: int) -> str:
    """As OpenAI writes a token, which may be part of a character."""
    data = tokenizer.token_bytes(token)
    try:
        return data.decode() or tokenizer.spelling(token)
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def stops(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, [given] if isinstance(given, str) else given))


def _event(data: object) -> bytes:
    return b"data: " + msgspec.json.encode(data) + b"\n\n"
