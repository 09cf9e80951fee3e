"""`fireside.load`: a model on a thread of your own process."""

import os
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from msgspec.structs import replace

from fireside.engine_api.settings import Sampling
from fireside.errors import DeviceError, FiresideError
from fireside.llm.arguments import offering, plain
from fireside.llm.model import LLM
from fireside.llm.protocol import Event, Replies, Request
from fireside.llm.rendering import Rendered
from fireside.loader.info import ModelInfo
from fireside.loader.loading import plan_model
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.placement.plan import Plan
from fireside.progress import OnProgress
from fireside.progress_display import slow_progress_display
from fireside.text.chat_format import load_chat_format
from fireside.text.messages import Message
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Done, Generation
from fireside.validation import parse, split_numbers
from fireside.worker.engines import AnyEngine, open_engine


class LocalTransport:
    loaded: ClassVar[weakref.WeakSet["LocalTransport"]] = weakref.WeakSet()  # only to explain where memory has gone

    def __init__(self, engine: AnyEngine, options: ModelOptions | None = None) -> None:
        self.engine, self.tokenizer = engine, engine.tokenizer
        self._close = weakref.finalize(self, engine.close)
        self._options = options or ModelOptions()
        # Read late, so that a model with a broken template still continues raw prompts.
        home, name = Path(self.info.path), self._options.prompt_format
        self.chat_format = cache(partial(load_chat_format, home, self.tokenizer, name, self.info.vision))
        self.loaded.add(self)

    @property
    def info(self) -> ModelInfo:
        return self.engine.info

    def start(self, request: Request[Message]) -> Replies:
        try:
            rendered = Rendered(request, self, parse(Sampling, self.info.sampling_defaults))
            generation = Generation(self.engine, [rendered.prompt], rendered.sampling, request.n)
        except FiresideError as error:
            return Replies(_raising(error), lambda: None)
        return Replies(_events(rendered, generation), generation.cancel)

    def logits(self, token_ids: list[int], adapter: str | None) -> torch.Tensor:
        return torch.from_numpy(self.engine.logits(token_ids, adapter))

    def resize(self, context: int | None, prefill_chunk: int | None) -> None:
        chunk = prefill_chunk or self._options.prefill_chunk
        self.engine.resize(context, chunk)
        self._options = replace(self._options, prefill_chunk=chunk)

    def close(self) -> None:
        self._close()
        self.loaded.discard(self)

    def __str__(self) -> str:
        return f"{self.info.name}, {self.info.bits} bits, on {', '.join(self.info.devices)}"


def _events(rendered: Rendered, generation: Generation) -> Iterator[Event]:
    with generation:
        yield rendered.began
        for event in generation.events():
            match event:
                case Delta(choice):
                    yield rendered.piece(event, generation.outputs[choice])
                case Done(choice, output):
                    yield rendered.ended(choice, output)


def _raising(error: FiresideError) -> Iterator[Event]:
    yield from ()
    raise error


@offering(ModelOptions())
def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL, *, on_progress: OnProgress | None = None, **options: Any
) -> LLM:
    """Load a folder, a file or a Hugging Face id. `options` are the command line's, spelled with underscores."""
    checked = _parse_options(options)
    # As when a notebook's cell is run again, whose variable holds the old model until the new one has loaded.
    crowding = [
        f"{other.info.name} is still loaded here. Its close() would free memory." for other in LocalTransport.loaded
    ]
    try:
        with _listener(on_progress) as listen:
            llm = LLM(LocalTransport(open_engine(os.fspath(model), checked, listen), checked))
    except DeviceError as error:
        for note in crowding:
            error.add_note(note)
        raise
    for note in *llm.info.notes, *(crowding if llm.info.plan.notes else ()):
        warnings.warn(note, stacklevel=2)
    return llm


@offering(ModelOptions())
def plan(
    model: str | os.PathLike[str] = DEFAULT_MODEL, *, on_progress: OnProgress | None = None, **options: Any
) -> Plan:
    """Where `load` would put the model's layers now, and what they would take. No weight is read."""
    with _listener(on_progress) as listen:
        return plan_model(os.fspath(model), _parse_options(options), listen)


def _listener(on_progress: OnProgress | None) -> AbstractContextManager[OnProgress]:
    return slow_progress_display() if on_progress is None else nullcontext(on_progress)


def _parse_options(options: Mapping[str, Any]) -> ModelOptions:
    spelled = plain(options)
    if isinstance(lora := spelled.get("lora"), str | None):
        spelled["lora"] = [lora] if lora else []
    if isinstance(devices := spelled.get("device"), list | torch.device):
        spelled["device"] = ",".join(map(str, devices if isinstance(devices, list) else [devices]))
    if isinstance(sizes := spelled.get("gpu_split"), str | int | float | None):
        spelled["gpu_split"] = [] if sizes is None else split_numbers(str(sizes))
    return parse(ModelOptions, spelled)
