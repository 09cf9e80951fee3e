"""The object that `fireside.load` and `fireside.connect` both give."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from fireside.errors import ContextLengthError, FiresideError
from fireside.llm.arguments import MessageLike, is_batch, plain, takes_settings, with_own_settings
from fireside.llm.calls import Call
from fireside.llm.protocol import Transport
from fireside.llm.question import Question
from fireside.llm.results import Events, Result, Stream, record
from fireside.llm.session import Session, restore
from fireside.loader.info import ModelInfo
from fireside.options import ModelOptions
from fireside.text.messages import Message
from fireside.validation import as_text, as_token_ids, parse

if TYPE_CHECKING:
    import torch

Prompt = str | list[int] | Sequence[MessageLike]
Batch = list[str] | list[list[int]] | list[list[Any]]

READ_AT_ONCE = 64  # of a batch's replies; no more run at once, and waiting for a later one would hold up the rest


class LLM(AbstractContextManager["LLM", None]):
    """A model, here or on a server. Any number of threads and tasks may use it at once."""

    def __init__(self, transport: Transport) -> None:
        self.tokenizer = transport.tokenizer
        self._transport = transport

    @property
    def info(self) -> ModelInfo:
        return self._transport.info

    @overload
    def generate(self, prompt: Batch, *, n: None = None, **settings: Any) -> list[Result]: ...

    @overload
    def generate(self, prompt: str | list[int], *, n: None = None, **settings: Any) -> Result: ...

    @overload
    def generate(self, prompt: Any, *, n: int | None = None, **settings: Any) -> Any: ...

    @takes_settings
    def generate(self, prompt: Any, *, n: int | None = None, **settings: Any) -> Any:
        """Continue a text or token ids, or answer a list of messages. With `n`, a list of so many results.

        A list of prompts runs as one batch, and gives a list. One that fails has its `error` set.
        """
        return _generate(Call(self._transport), prompt, settings | {"n": n})

    @takes_settings
    async def agenerate(self, prompt: Any, *, n: int | None = None, **settings: Any) -> Any:
        """Like `generate`, to be awaited."""
        call = Call(self._transport)
        return await call.on_thread(partial(_generate, call, prompt, settings | {"n": n}))

    @takes_settings
    def stream(self, prompt: Prompt, **settings: Any) -> Stream:
        """Like `generate`, but gives the text as it comes."""
        call, question = Call(self._transport), Question(prompt, settings)

        def events() -> Events:
            with call:
                yield from record(call.submit(question.request()), question.results)

        return Stream(call, question.results[0], events())

    @takes_settings
    def session(self, system: str | None = None, **settings: Any) -> Session:
        """Start a conversation. The settings hold for all its turns."""
        return Session(self._transport, [Message("system", as_text(system, "A message"))] if system else [], settings)

    @takes_settings
    def restore(self, path: str | os.PathLike[str], **settings: Any) -> Session:
        """The session that `Session.save` wrote. Settings that are given replace its own."""
        return restore(self._transport, path, settings)

    def logits(self, token_ids: Iterable[int], *, adapter: str | None = None) -> "torch.Tensor":
        """What the model expects after each token, as float32 [tokens, vocabulary]. Only after `load`."""
        return self._transport.logits(as_token_ids(token_ids), adapter)

    def resize(self, *, context: int | None = None, prefill_chunk: int | None = None) -> None:
        """Change either without reloading the weights. One that is left out stays. Only after `load`."""
        checked = parse(ModelOptions, plain({"context": context, "prefill_chunk": prefill_chunk}))
        self._transport.resize(checked.context, checked.prefill_chunk)

    def close(self) -> None:
        """Stop all replies, and free the memory of a model that was loaded here."""
        self._transport.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LLM {self._transport}>"


def _generate(call: Call, prompt: Any, shared: Mapping[str, Any]) -> Any:
    questions, answers = [], []
    for each, own in map(with_own_settings, prompt if (batch := is_batch(prompt)) else [prompt]):
        settings = {**shared, **own}
        n = plain(settings.pop("n"))
        questions.append(question := Question(each, settings, 1 if n is None else n))
        answers.append(question.results[0] if n is None else question.results)
    with call:
        _read_in_turn([(question, record(call.submit(question.request()), question.results)) for question in questions])
    if errors := [error for question in questions if (error := question.results[0].error)]:
        # What befalls every prompt is no prompt's own fault, unless it is their length.
        if not batch or (len(errors) == len(questions) and not isinstance(errors[0], ContextLengthError)):
            raise errors[0]
        count = f"{len(errors):,} of {len(questions):,} prompts failed"
        warnings.warn(f"{count}: see each result's error. The first: {errors[0]}", stacklevel=3)
    return answers if batch else answers[0]


def _read_in_turn(replies: list[tuple[Question, Events]]) -> None:
    """One after another, most would be read only once the model had finished. A failure goes into its results."""
    reading, waiting = deque(replies[:READ_AT_ONCE]), deque(replies[READ_AT_ONCE:])
    while reading:
        question, events = reply = reading.popleft()
        try:
            if next(events, None) is not None:
                reading.append(reply)
                continue
        except FiresideError as error:
            for result in question.results:
                result.finish_reason, result.error = "error", error
        if waiting:
            reading.append(waiting.popleft())
