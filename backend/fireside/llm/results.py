"""A reply as the caller gets it: whole, or as it comes."""

import json
import threading
from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from fireside.engine_api.messages import TokenLogprobs
from fireside.errors import FiresideError
from fireside.llm.calls import Call
from fireside.llm.protocol import Began, Ended, Event, Piece
from fireside.text.messages import Message, ToolCall

Events = Generator[Event, None, None]


@dataclass
class Result:
    text: str = ""
    token_ids: list[int] = field(default_factory=list, repr=False)
    finish_reason: Literal["stop", "length", "tool_calls", "cancelled", "error"] = "cancelled"
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of the prompt's, which needed no prefill
    first_token_seconds: float = 0.0
    tokens_per_second: float = 0.0
    logprobs: list[TokenLogprobs] = field(default_factory=list, repr=False)  # one for each token, if asked for
    reasoning: str = ""  # in a chat; `text` is then the answer alone
    reasoning_seconds: float = 0.0
    tool_calls: list[ToolCall] = field(default_factory=list)
    model: str = ""  # the one that answered
    error: FiresideError | None = None  # why this one of a batch failed
    _answer_ids: list[int] = field(default_factory=list, repr=False, compare=False)
    _schema: Any = field(default=None, repr=False, compare=False)
    _prefix: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def message(self) -> Message:
        """To put in the messages of the next turn. It keeps the reply's token ids, and so its place in the cache."""
        ids, calls = tuple(self._answer_ids), tuple(self.tool_calls)
        return Message("assistant", self.text, token_ids=ids, calls=calls, reasoning=self.reasoning)

    @property
    def parsed(self) -> Any:
        """The answer as an instance of the `schema`, or as JSON values if that was a dict. None if it has none."""
        if self._schema is None or self.tool_calls:
            return None
        if self.finish_reason != "stop":
            raise self.error or FiresideError("The reply was cut short, so its JSON is not whole. Raise max_tokens.")
        text = self.text.removeprefix(self._prefix)
        if isinstance(self._schema, dict):
            return json.loads(text)
        import pydantic

        return pydantic.TypeAdapter(self._schema).validate_json(text)


def record(events: Iterator[Event], results: Sequence[Result]) -> Events:
    """Passes each event on, once it has been added to the result of its choice."""
    for event in events:
        match event:
            case Began(model):
                for result in results:
                    result.model = model
            case Piece(choice):
                _extend(results[choice], event)
            case Ended(choice):
                _conclude(results[choice], event)
        yield event


class Stream(Iterator[str], AsyncIterator[str]):
    """A reply's text as it comes, for `for` or `async for`. Closing or dropping the stream stops the reply."""

    def __init__(self, call: Call, result: Result, events: Events) -> None:
        self.result = result  # grows with the text, and is whole once the stream has ended
        self._call, self._events, self._prefix = call, events, result.text
        self._reading = threading.RLock()  # a generator cannot be closed while another thread is in it

    def __next__(self) -> str:
        return next(text for is_reasoning, text in self.with_reasoning() if not is_reasoning)

    async def __anext__(self) -> str:
        text = await self._call.on_thread(lambda: next(self, None), self.close)
        if text is None:
            raise StopAsyncIteration
        return text

    def with_reasoning(self) -> Iterator[tuple[bool, str]]:
        """Each piece of the reply, after whether it is reasoning. Iterating the stream itself gives only the answer."""
        return iter(self._next_piece, None)

    async def awith_reasoning(self) -> AsyncIterator[tuple[bool, str]]:
        while piece := await self._call.on_thread(self._next_piece, self.close):
            yield piece

    def close(self) -> None:
        self._call.cancel()
        with self._reading:
            self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _next_piece(self) -> tuple[bool, str] | None:
        with self._reading:
            for event in self._events:
                if isinstance(event, Began) and self._prefix:
                    prefix, self._prefix = self._prefix, ""
                    return False, prefix
                if isinstance(event, Piece) and event.text:
                    return event.part == "reasoning", event.text
        return None

    def _wait(self) -> Result:
        with self:
            for _ in self.with_reasoning():
                pass
        return self.result

    async def _await(self) -> Result:
        return await self._call.on_thread(self._wait)


def _extend(result: Result, piece: Piece) -> None:
    result.token_ids += piece.token_ids
    result.logprobs += piece.logprobs
    if piece.part == "reasoning":
        result.reasoning += piece.text
    elif piece.part == "answer":
        result.text += piece.text
        result._answer_ids += piece.token_ids


def _conclude(result: Result, ended: Ended) -> None:
    usage = ended.usage
    result.finish_reason = "length" if ended.reason == "context" else ended.reason
    result.tool_calls = ended.calls
    result.reasoning_seconds += ended.reasoning_seconds
    result.tokens_per_second = usage.tokens_per_second
    if not result.prompt_tokens:  # a reply that went on in a new window is described by how it began
        result.prompt_tokens, result.cached_tokens = usage.prompt_tokens, usage.cached_tokens
        result.first_token_seconds = usage.first_token_seconds
