"""The library: a model on a thread of your own process."""

import inspect
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar, overload

import msgspec
import numpy as np
import torch
from msgspec.structs import asdict, replace

from fireside.engine_api.messages import TokenLogprobs
from fireside.engine_api.settings import DEFAULT_MAX_TOKENS, Sampling, Tokens
from fireside.errors import TEXT_ONLY, DeviceError, PictureError
from fireside.loader.info import ModelInfo
from fireside.loader.loading import plan_model
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.picture import PictureSource, open_picture
from fireside.placement.plan import Plan
from fireside.progress import OnProgress
from fireside.progress_display import slow_progress_display
from fireside.text.chat_format import ChatFormat, load_chat_format
from fireside.text.messages import Message
from fireside.text.output_parser import Delta, ReasoningDelta
from fireside.text.pipeline import Done, Generation, Output
from fireside.text.prompt import RenderedPrompt
from fireside.text.reasoning import Effort
from fireside.text.window import fit
from fireside.validation import as_text, as_token_ids, parse, split_numbers
from fireside.worker.engines import AnyEngine, open_engine

REASONING_MAX_TOKENS = 8192  # the default in a session whose model may reason

Deltas = Generator[Delta, None, None]
Function = TypeVar("Function", bound=Callable[..., Any])


class _Reasoning(msgspec.Struct):
    reasoning_effort: Effort | None = None
    reasoning_budget: Tokens | None = None


def _offering(*defaults: msgspec.Struct) -> Callable[[Function], Function]:
    """Spells out a function's last `**` parameter, for `help` and for completion in a notebook."""

    def offer(function: Function) -> Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        named = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for each in defaults
            for name, default in asdict(each).items()
        ]
        function.__signature__ = signature.replace(parameters=[*own, *named])  # type: ignore[attr-defined]
        return function

    return offer


_takes_sampling = _offering(Sampling(max_tokens=DEFAULT_MAX_TOKENS))
_takes_chat_settings = _offering(Sampling(max_tokens=DEFAULT_MAX_TOKENS), _Reasoning())
_takes_options = _offering(ModelOptions())


@dataclass
class Result:
    text: str = ""
    token_ids: list[int] = field(default_factory=list, repr=False)
    finish_reason: Literal["stop", "length", "cancelled"] = "cancelled"
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of the prompt's, which were not read again
    first_token_seconds: float = 0.0
    tokens_per_second: float = 0.0
    logprobs: list[TokenLogprobs] = field(default_factory=list, repr=False)  # one for each token, if asked for
    reasoning: str = ""  # in a session; `text` is then the answer alone
    reasoning_seconds: float = 0.0
    _answer_ids: list[int] = field(default_factory=list, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text


class Stream(Iterator[str]):
    """A reply's text as it comes. Closing or dropping the stream stops the reply."""

    def __init__(self, write: Callable[[Result], Deltas]) -> None:
        self.result = Result()  # grows with the text, and is whole once the stream has ended
        self._deltas = write(self.result)

    def __next__(self) -> str:
        return next(text for is_reasoning, text in self.with_reasoning() if not is_reasoning)

    def with_reasoning(self) -> Iterator[tuple[bool, str]]:
        """Each piece of the reply, after whether it is reasoning. Iterating the stream itself gives only the answer."""
        return ((isinstance(delta, ReasoningDelta), delta.text) for delta in self._deltas if delta.text)

    def close(self) -> None:
        self._deltas.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LLM:
    """A loaded model, as `fireside.load` returns it. Any number of threads may use it at once."""

    _open: ClassVar[weakref.WeakSet["LLM"]] = weakref.WeakSet()  # only to explain where the memory has gone

    def __init__(self, engine: AnyEngine, options: ModelOptions | None = None) -> None:
        self.tokenizer = engine.tokenizer
        self._engine = engine
        self._close = weakref.finalize(self, engine.close)
        self._options = options or ModelOptions()
        self._open.add(self)

    @property
    def info(self) -> ModelInfo:
        return self._engine.info

    @overload
    def generate(self, prompt: str | list[int], **sampling: Any) -> Result: ...

    @overload
    def generate(self, prompt: list[str] | list[list[int]], **sampling: Any) -> list[Result]: ...

    @_takes_sampling
    def generate(self, prompt: str | Sequence[Any], **sampling: Any) -> Result | list[Result]:
        """Continue a text or a list of token ids. A list of prompts runs as one batch, and gives a list."""
        batch = isinstance(prompt, list | tuple) and all(isinstance(item, str | list | tuple) for item in prompt)
        settings = self._settings(sampling)
        prompts = [self._encode(item) for item in (prompt if batch else [prompt])]
        results = [Result() for _ in prompts]
        _exhaust(self._run(prompts, settings, results))
        return results if batch else results[0]

    @_takes_sampling
    def stream(self, prompt: str | list[int], **sampling: Any) -> Stream:
        """Like `generate`, but gives the text as it comes."""
        encoded, settings = self._encode(prompt), self._settings(sampling)
        return Stream(lambda result: self._run([encoded], settings, [result]))

    @_takes_chat_settings
    def session(self, system: str | None = None, **sampling: Any) -> "Session":
        """Start a conversation. `sampling` holds for all its turns."""
        return Session(self, system, sampling)

    def logits(self, token_ids: Iterable[int], *, adapter: str | None = None) -> torch.Tensor:
        """What the model expects after each token, as float32 [tokens, vocabulary]."""
        return torch.from_numpy(self._engine.logits(as_token_ids(token_ids), adapter))

    def resize(self, *, context: int | None = None, prefill_chunk: int | None = None) -> None:
        """Change the context or the prefill chunk without reloading the weights. One that is left out stays."""
        checked = parse(ModelOptions, _plain({"context": context, "prefill_chunk": prefill_chunk}))
        chunk = checked.prefill_chunk or self._options.prefill_chunk
        self._engine.resize(checked.context, chunk)
        self._options = replace(self._options, prefill_chunk=chunk)

    def close(self) -> None:
        """Stop all replies and free the model's memory."""
        self._close()
        self._open.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LLM {self.info.name}, {self.info.bits} bits, on {', '.join(self.info.devices)}>"

    def _settings(self, sampling: Mapping[str, object]) -> Sampling:
        values = {"max_tokens": DEFAULT_MAX_TOKENS, **self.info.sampling_defaults, **_plain(sampling)}
        for name in "stop", "banned_phrases", "dry_breakers":
            if isinstance(text := values.get(name, ()), str | None):
                values[name] = [text] if text else []
        return parse(Sampling, values)

    def _encode(self, prompt: Any) -> RenderedPrompt:
        if isinstance(prompt, str):
            return RenderedPrompt(self.tokenizer.encode(prompt))
        return RenderedPrompt(as_token_ids(prompt, "text or a flat list of token ids (for a chat, use llm.session)"))

    def _run(self, prompts: list[RenderedPrompt], settings: Sampling, results: list[Result]) -> Deltas:
        """Add each prompt's reply to its result. However this is left, Ctrl-C included, no request stays open."""
        with Generation(self._engine, prompts, settings) as generation:
            for event in generation.events():
                match event:
                    case Delta(choice):
                        _extend(results[choice], event)
                        yield event
                    case Done(choice, output):
                        _conclude(results[choice], output)


class Session:
    """One conversation. When it outgrows the context, the oldest turns are kept from the model."""

    def __init__(self, llm: LLM, system: str | None, sampling: Mapping[str, object]) -> None:
        self.messages = [Message("system", as_text(system, "A message"))] if system else []
        self._llm = llm
        self._sampling = sampling
        self._format = load_chat_format(Path(llm.info.path), llm.tokenizer, llm._options.prompt_format, llm.info.vision)
        self._window_start = 0
        self._latest_turn: weakref.ref[Stream] | None = None
        self._settings({})

    @_takes_chat_settings
    def send(self, text: str, *, pictures: Iterable[PictureSource] = (), **sampling: Any) -> Result:
        """Say something, and wait for the whole reply. Each picture is a path, a file's bytes or a Pillow image."""
        stream = self.stream(text, pictures=pictures, **sampling)
        _exhaust(stream)
        return stream.result

    @_takes_chat_settings
    def stream(self, text: str, *, pictures: Iterable[PictureSource] = (), **sampling: Any) -> Stream:
        """Like `send`, but gives the text as it comes. A reply that is cut short is kept as far as it got."""
        chat_format, settings = self._settings(sampling)
        sources = [pictures] if isinstance(pictures, PictureSource) else list(pictures)
        if sources and not self._format.vision:
            raise PictureError(TEXT_ONLY)
        question = Message("user", as_text(text, "A message"), pictures=tuple(map(open_picture, sources)))
        if earlier := self._latest_turn and self._latest_turn():
            earlier.close()
        stream = Stream(lambda result: self._take_turn(question, chat_format, settings, result))
        self._latest_turn = weakref.ref(stream)
        return stream

    def _settings(self, given: Mapping[str, object]) -> tuple[ChatFormat, Sampling]:
        values = _plain({**self._sampling, **given})
        asked = parse(_Reasoning, {name: values.pop(name) for name in _Reasoning.__struct_fields__ if name in values})
        if self._format.can_reason and asked.reasoning_effort != "none":
            values = {"max_tokens": REASONING_MAX_TOKENS} | values
        chat_format = self._format.with_reasoning(asked.reasoning_effort, asked.reasoning_budget)
        return chat_format, replace(self._llm._settings(values), token_healing=False)

    def _take_turn(self, question: Message, chat_format: ChatFormat, settings: Sampling, result: Result) -> Deltas:
        limit = settings.max_tokens or sys.maxsize
        try:
            while True:  # round again only when the reply reaches the edge of the context
                begun = [_as_message(result)] if result.token_ids else []
                wanted = limit - len(result.token_ids)
                window = fit(
                    chat_format,
                    [*self.messages, question, *begun],
                    context=self._llm.info.context,
                    reply_tokens=min(limit, self._llm.info.context // 4),
                    start=self._window_start,
                    continue_last=bool(begun),
                )
                self._window_start = window.start
                prompt = chat_format.prompt(window.prompt, begun[0] if begun else None)
                yield from self._llm._run([prompt], replace(settings, max_tokens=wanted), [result])
                if result.finish_reason != "length" or len(result.token_ids) >= limit:
                    return
                result.finish_reason = "cancelled"
        finally:
            if result.token_ids or result.finish_reason == "stop":
                self.messages += [question, _as_message(result)]


@_takes_options
def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL, *, on_progress: OnProgress | None = None, **options: Any
) -> LLM:
    """Load a folder, a file or a Hugging Face id. `options` are the command line's, spelled with underscores."""
    checked = _parse_options(options)
    # As when a notebook's cell is run again, whose variable holds the old model until the new one has loaded.
    crowding = [f"{other.info.name} is still loaded here. Its close() would free memory." for other in LLM._open]
    try:
        with _listener(on_progress) as listen:
            llm = LLM(open_engine(os.fspath(model), checked, listen), checked)
    except DeviceError as error:
        for note in crowding:
            error.add_note(note)
        raise
    for note in *llm.info.notes, *(crowding if llm.info.plan.notes else ()):
        warnings.warn(note, stacklevel=2)
    return llm


@_takes_options
def plan(
    model: str | os.PathLike[str] = DEFAULT_MODEL, *, on_progress: OnProgress | None = None, **options: Any
) -> Plan:
    """Where `load` would put the model's layers now, and what they would take. No weight is read."""
    with _listener(on_progress) as listen:
        return plan_model(os.fspath(model), _parse_options(options), listen)


def _listener(on_progress: OnProgress | None) -> AbstractContextManager[OnProgress]:
    return slow_progress_display() if on_progress is None else nullcontext(on_progress)


def _plain(value: Any) -> Any:
    """With NumPy's and PyTorch's values and paths as Python's own numbers, lists and strings."""
    match value:
        case np.generic() | np.ndarray() | torch.Tensor():
            return value.tolist()
        case Path() | torch.device():
            return str(value)
        case Mapping():
            return {_plain(key): _plain(item) for key, item in value.items()}
        case list() | tuple() | set() | range():
            return [_plain(item) for item in value]
    return value


def _parse_options(options: Mapping[str, Any]) -> ModelOptions:
    spelled = _plain(options)
    if isinstance(lora := spelled.get("lora"), str | None):
        spelled["lora"] = [lora] if lora else []
    if isinstance(devices := spelled.get("device"), list):
        spelled["device"] = ",".join(map(str, devices))
    if isinstance(sizes := spelled.get("gpu_split"), str | int | float | None):
        spelled["gpu_split"] = [] if sizes is None else split_numbers(str(sizes))
    return parse(ModelOptions, spelled)


def _as_message(result: Result) -> Message:
    return Message("assistant", result.text, token_ids=tuple(result._answer_ids), reasoning=result.reasoning)


def _extend(result: Result, delta: Delta) -> None:
    result.token_ids += delta.token_ids
    result.logprobs += delta.logprobs
    if isinstance(delta, ReasoningDelta):
        result.reasoning += delta.text
    else:
        result.text += delta.text
        result._answer_ids += delta.token_ids


def _conclude(result: Result, output: Output) -> None:
    usage = output.usage
    assert output.finish_reason != "tool_calls", "none were offered"
    result.finish_reason = "length" if output.finish_reason == "context" else output.finish_reason
    result.reasoning_seconds += output.reasoning_seconds
    result.tokens_per_second = usage.tokens_per_second
    if not result.prompt_tokens:  # a reply that went on in a new window is described by how it began
        result.prompt_tokens, result.cached_tokens = usage.prompt_tokens, usage.cached_tokens
        result.first_token_seconds = usage.first_token_seconds


def _exhaust(deltas: Deltas | Stream) -> None:
    with closing(deltas):
        for _ in deltas:
            pass
