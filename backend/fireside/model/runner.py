"""A decoder with the cache and the buffers that it runs on. They never move, so that decode steps can be replayed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fireside.distributed.messages import Allocate, Allocated, Command, Predict, Replay, Rows
from fireside.kernels.interface import Batch
from fireside.kernels.paging import SLOTS, Span, pages_for
from fireside.model.cache_spec import AttentionSpec
from fireside.model.context import ForwardContext
from fireside.model.decoder import Decoder, Stage
from fireside.model.ops import Op, execute, record
from fireside.placement.estimate import Sizes

Pick = Callable[[Tensor, Batch], None]  # kernel calls that follow the logits of a batch


class Forward:
    """Workers repeat every call on a `Forward` of their own, which the driver's next one replaces."""

    def __init__(self, decoder: Decoder, sizes: Sizes, pick: Pick | None = None) -> None:
        self._decoder, self._pick = decoder, pick
        device = decoder.kernels.device
        with self._together(Allocate(sizes)):
            self.token_table = _integers(device, SLOTS, sizes.context + 1)
            self._buffers = [_Buffers(decoder, stage, sizes, self.token_table) for stage in decoder.stages]
            self._logits = torch.empty(SLOTS, decoder.config.vocabulary, device=device)
        self.caches = [buffers.cache for buffers in self._buffers]
        self.workers_frame_bytes = (
            [each.frame_bytes for each in decoder.driver.receive(Allocated)] if decoder.driver else []
        )
        self._replays: dict[tuple[int, bool, bool], Callable[[], None]] = {}
        self._read: ForwardContext | None = None

    def warm_up(self) -> None:
        """Record the commonest step, so that its kernels are compiled before anyone waits for them."""
        self._recorded(1, one_row_each=True, adapted=bool(self._decoder.adapters))

    def replay(self, rows: Rows) -> Tensor:
        """Read at most SLOTS rows, and pick after each. Logits are good until the next call, here as in `predict`."""
        with self._together(Replay(rows)):
            count, adapted = self._upload(rows)
            self._recorded(count, count == len(rows.spans), adapted)()
        return self._logits[:count]

    def read(self, rows: Rows) -> None:
        with self._together(rows):
            count, adapted = self._upload(rows)
            contexts = self._contexts(count, count == len(rows.spans), rows.spans, adapted)
            execute(self._decoder.forward(contexts))
            self._read = contexts[0]

    def predict(self, rows: list[int], pick: bool = False) -> Tensor:
        """The logits of at most SLOTS of the rows that were last read."""
        assert self._read
        (batch, _, scratch), logits = self._read, self._logits[: len(rows)]
        with self._together(Predict(rows)):
            wanted = _integers(logits.device, len(rows))
            upload(rows, wanted)
            execute(self._decoder.compute_logits(scratch.hidden.index_select(0, wanted), logits))
            if pick and self._pick:
                slots, positions = batch.slots.index_select(0, wanted), batch.positions.index_select(0, wanted)
                self._pick(logits, Batch(slots, positions, batch.token_table, batch.block_table, False, None))
        return logits

    def _together(self, command: Command) -> AbstractContextManager[None]:
        return self._decoder.driver.executing(command) if self._decoder.driver else nullcontext()

    def _upload(self, rows: Rows) -> tuple[int, bool]:
        """Returns how many rows there are, and whether any has an adapter."""
        slots = [span.slot for span in rows.spans for _ in range(span.length)]
        positions = [position for span in rows.spans for position in range(span.start, span.start + span.length)]
        adapted = max(rows.adapters) >= 0
        for buffers in self._buffers:
            for slot, frames in rows.frames.items():
                upload(frames, buffers.block_table[slot, : len(frames)])
            upload(slots + positions, buffers.rows[: 2 * len(slots)])
            if adapted:
                pairs = zip(rows.spans, rows.adapters, strict=True)
                upload([adapter for span, adapter in pairs for _ in range(span.length)], buffers.adapters[: len(slots)])
        return len(slots), adapted

    def _contexts(self, rows: int, one_row_each: bool, spans: list[Span] | None, adapted: bool) -> list[ForwardContext]:
        return [
            context for buffers in self._buffers for context in buffers.contexts(rows, one_row_each, spans, adapted)
        ]

    def _recorded(self, rows: int, one_row_each: bool, adapted: bool) -> Callable[[], None]:
        key = rows, one_row_each, adapted
        if key not in self._replays:
            contexts = self._contexts(rows, one_row_each, None, adapted)
            self._replays[key] = record(self._step(contexts, self._logits[:rows]))
        return self._replays[key]

    def _step(self, contexts: list[ForwardContext], logits: Tensor) -> Iterator[Op]:
        yield from self._decoder.forward(contexts)
        yield from self._decoder.compute_logits(contexts[0].scratch.hidden, logits)
        if self._pick:
            yield Op(self._decoder.kernels, partial(self._pick, logits, contexts[0].batch))


class _Buffers:
    """One stage's, on its device. Only the first stage reads tokens, so all name its table."""

    def __init__(self, decoder: Decoder, stage: Stage, sizes: Sizes, token_table: Tensor) -> None:
        config, kernels, most_rows = decoder.config, stage.kernels, sizes.chunk + SLOTS
        spec = config.cache_specs[0]
        assert isinstance(spec, AttentionSpec)
        self.cache = kernels.new_cache(len(stage.layers), sizes.pages, spec.kv_heads, spec.head_size, sizes.cache_bits)
        self.rows = _integers(kernels.device, 2 * most_rows)  # a step's slots, then its positions
        self.adapters = _integers(kernels.device, most_rows)
        self.block_table = _integers(kernels.device, SLOTS, pages_for(sizes.context))
        self._token_table = token_table
        self._scratch = stage.new_scratch(most_rows)

    def contexts(self, rows: int, one_row_each: bool, spans: list[Span] | None, adapted: bool) -> list[ForwardContext]:
        slots, positions = self.rows[:rows], self.rows[rows : 2 * rows]
        adapters = self.adapters[:rows] if adapted else None
        batch = Batch(slots, positions, self._token_table, self.block_table, one_row_each, spans, adapters)
        scratch = self._scratch.first(rows)
        return [ForwardContext(batch, cache, scratch) for cache in self.cache]


def upload(values: list[int] | Tensor, target: Tensor) -> None:
    """From pinned memory, since a copy from any other would wait for the steps already launched."""
    source = torch.from_numpy(np.asarray(values, np.int32))  # NumPy reads a long list several times as fast
    target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)


def as_bytes(cache: Tensor) -> Tensor:
    """A cache as [layers, frames, bytes]."""
    return cache.flatten(2).view(torch.uint8)


def _integers(device: torch.device, *shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int32, device=device)
