"""A decoder with the cache and the buffers that it runs on. They never move, so that decode steps can be replayed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from types import EllipsisType

import numpy as np
import torch
from torch import Tensor

from fireside.distributed.messages import Allocate, Allocated, Command, ComputeLogits, Replay, StepInput
from fireside.kernels.interface import Batch
from fireside.kernels.paging import SLOTS, Sizes, Span, pages_for
from fireside.model.cache_spec import AttentionSpec, CacheGroup, RecurrentSpec, SharedSpec, plan_groups
from fireside.model.context import ForwardContext
from fireside.model.decoder import Decoder, Stage
from fireside.model.mtp import MtpRunner
from fireside.model.ops import Op, compile_ahead, execute, record
from fireside.model.step_pictures import RowRotations, StepPictures

_TYPICAL_ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)  # below SLOTS; those between them use the same kernels
_COMMON_PREFILL = 256  # its kernels take the longest, and the first message needs most of them


class ModelRunner:
    """Workers repeat every call on a runner of their own, which the driver's next one replaces."""

    def __init__(self, decoder: Decoder, sizes: Sizes) -> None:
        self._decoder, whole = decoder, decoder.config.shard(0, 1)
        self.groups = plan_groups(whole.cache_specs, sizes.context, sizes.chunk, sizes.pages)
        device, self._chunk = decoder.kernels.device, sizes.chunk
        with self._together(Allocate(sizes)):
            self.token_table = _integers(device, SLOTS, sizes.context + 1)
            self._buffers = [_Buffers(decoder, stage, sizes, self.groups, self.token_table) for stage in decoder.stages]
            self._logits = torch.empty(SLOTS, decoder.config.vocabulary, device=device)
        self.mtp = self._buffers[0].mtp_runner(decoder, self._logits)
        self.workers = decoder.driver.receive(Allocated) if decoder.driver else []
        self._replays: dict[tuple[int, bool, bool, bool], Callable[[], None]] = {}
        self._latest: ForwardContext | None = None

    def cache_of(self, group: int) -> list[Tensor]:
        """All of a group's cache in this process, in parts of uint8 [layers, blocks, bytes]."""
        return [part.flatten(2).view(torch.uint8) for buffers in self._buffers for part in buffers.caches[group]]

    def warm_up(self) -> Tensor:
        """Record the commonest step, so that nobody waits for its kernels to compile. Returns its logits' place."""
        self._recorded(1, one_row_each=True, adapted=bool(self._decoder.adapters))
        return self._logits[:1]

    def compile_ahead(self) -> None:
        """Start on the kernels for steps of every size, so that none holds up a reply later."""
        decoder, kinds = self._decoder, dict[object, int]()
        for index, (layer, loaded) in enumerate(zip(decoder.config.layers, decoder.layers, strict=True)):
            sizes = [matrix.nbytes for matrices in loaded.packed.values() for matrix in matrices]
            kinds.setdefault((repr(layer), loaded.kernels, bool(loaded.offloading), *sizes), index)
        prefills = range(SLOTS, self._chunk + 2 * SLOTS, SLOTS)
        counts = [
            min(self._chunk, _COMMON_PREFILL),
            *_TYPICAL_ROWS,
            *(min(rows, self._chunk + SLOTS) for rows in prefills),
        ]
        compile_ahead(op for rows in counts for op in self._every_step(rows, list(kinds.values())))

    def replay(self, step: StepInput) -> Tensor:
        """Run at most SLOTS rows. Their logits are good until the next call."""
        with self._together(Replay(step)):
            count, adapted = self._upload(step)
            self._recorded(count, count == len(step.spans), adapted)()
        return self._logits[:count]

    def forward(self, step: StepInput, embeddings: Mapping[int, Tensor] | None = None) -> None:
        """`embeddings` are those of pictures, by the first row that each is for."""
        with self._together(step):
            count, adapted = self._upload(step, embeddings)
            contexts = self._contexts(count, count == len(step.spans), step.spans, adapted)
            execute(self._forward(contexts))
            self._latest = contexts[0]

    def compute_logits(self, rows: list[int]) -> Tensor:
        """For at most SLOTS of the rows of the last `forward`. They are good until the next call."""
        assert self._latest
        scratch, logits = self._latest.scratch, self._logits[: len(rows)]
        with self._together(ComputeLogits(rows)):
            wanted = _integers(logits.device, len(rows))
            upload(rows, wanted)
            execute(self._decoder.compute_logits(scratch.hidden.index_select(0, wanted), logits))
        return logits

    def upload_block_tables(self, parts: list[tuple[int, int, int, list[int]]]) -> None:
        for buffers in self._buffers:
            for group, slot, first, blocks in parts:
                upload(blocks, buffers.block_tables[group], slot, first)

    def _together(self, command: Command) -> AbstractContextManager[None]:
        return self._decoder.driver.executing(command) if self._decoder.driver else nullcontext()

    def _upload(self, step: StepInput, embeddings: Mapping[int, Tensor] | None = None) -> tuple[int, bool]:
        """Returns how many rows there are, and whether any has an adapter."""
        slots, positions = list[int](), list[int]()
        for slot, start, length in step.spans:
            slots += [slot] * length
            positions += range(start, start + length)
        values, adapted = slots + positions, max(step.adapters) >= 0
        if step.states:
            pairs = list(zip(step.spans, step.states, strict=True))
            values += [read for span, (read, _) in pairs for _ in range(span.length)]
            values += [
                writes.get(span.start + row + 1, -1) for span, (_, writes) in pairs for row in range(span.length)
            ]
        self.upload_block_tables(step.block_tables)
        for buffers in self._buffers:
            upload(values, buffers.rows)
            rotations = buffers.rotations.gather(step.rope_axes) if buffers.rotations and step.rope_axes else None
            buffers.pictures = StepPictures(embeddings or {}, rotations, step.bidirectional)
            if adapted:
                each = zip(step.spans, step.adapters, strict=True)
                upload([adapter for span, adapter in each for _ in range(span.length)], buffers.adapters)
        return len(slots), adapted

    def _contexts(self, rows: int, one_row_each: bool, spans: list[Span] | None, adapted: bool) -> list[ForwardContext]:
        return [
            context for buffers in self._buffers for context in buffers.contexts(rows, one_row_each, spans, adapted)
        ]

    def _recorded(self, rows: int, one_row_each: bool, adapted: bool) -> Callable[[], None]:
        key = rows, one_row_each, adapted, self._buffers[0].pictures.rope_tables is None
        if key not in self._replays:
            contexts = self._contexts(rows, one_row_each, None, adapted)
            self._replays[key] = record(self._step(contexts, self._logits[:rows]))
        return self._replays[key]

    def _every_step(self, rows: int, indices: list[int]) -> Iterator[Op]:
        """Those layers' ops for so many rows: of one prompt, of short runs such as drafts, and of as many sequences."""
        decoder, layers = self._decoder, self._decoder.layers
        for one_row_each, spans in [(False, [Span(0, 0, rows)]), (False, None), *[(True, None)] * (rows <= SLOTS)]:
            contexts = self._contexts(rows, one_row_each, spans, bool(decoder.adapters))
            if decoder.embed:
                yield Op(decoder.kernels, partial(decoder.embed, contexts[0]))
            for index in indices:
                yield from layers[index].forward(contexts[index])
            if self.mtp:
                yield from self.mtp.follow(contexts[0])
        if rows <= SLOTS:
            yield from decoder.compute_logits(contexts[0].scratch.hidden, self._logits[:rows])
            yield from self.mtp.every_draft(rows) if self.mtp else ()

    def _forward(self, contexts: list[ForwardContext]) -> Iterator[Op]:
        yield from self._decoder.forward(contexts)
        if self.mtp:
            yield from self.mtp.follow(contexts[0])

    def _step(self, contexts: list[ForwardContext], logits: Tensor) -> Iterator[Op]:
        yield from self._forward(contexts)
        yield from self._decoder.compute_logits(contexts[0].scratch.hidden, logits)


class _Buffers:
    """One stage's, on its device. Only the first stage reads tokens, so all name its table."""

    def __init__(
        self, decoder: Decoder, stage: Stage, sizes: Sizes, groups: list[CacheGroup], token_table: Tensor
    ) -> None:
        specs, device, most_rows = decoder.config.cache_specs, stage.kernels.device, sizes.chunk + SLOTS
        self.caches: list[list[Tensor]] = [[] for _ in groups]  # a tensor for each run of equal layers
        self._layers: dict[int, tuple[int, Tensor]] = {}  # each layer's group and cache
        cached = decoder.config.cached_layers(stage.indices)
        for number, group in enumerate(groups):
            for spec, run in groupby((layer for layer in group.layers if layer in cached), specs.__getitem__):
                layers = list(run)
                if isinstance(spec, RecurrentSpec):
                    cache = torch.empty(len(layers), group.blocks, spec.floats, device=device)
                else:
                    assert isinstance(spec, AttentionSpec)
                    shape = len(layers), group.blocks, spec.kv_heads, spec.head_size
                    cache = stage.kernels.new_cache(*shape, sizes.cache_bits)
                self.caches[number].append(cache)
                self._layers |= {layer: (number, own) for layer, own in zip(layers, cache, strict=True)}
        self._sources = [spec.layer if isinstance(spec := specs[i], SharedSpec) else i for i in stage.indices]
        self._has_state = groups[-1].recurrent
        self.rows = _integers(device, 4 * most_rows)  # a step's slots, then positions, state reads and state writes
        self.adapters = _integers(device, most_rows)
        self.block_tables = [_integers(device, SLOTS, pages_for(sizes.context)) for _ in groups]
        self._token_table = token_table
        self._scratch = stage.new_scratch(most_rows, decoder.mtp.buffers if decoder.mtp and 0 in stage.indices else ())
        section = decoder.vision and decoder.vision.mrope_section
        self.rotations = RowRotations(stage.rope_tables, section, most_rows) if section else None
        self.pictures = StepPictures()

    def mtp_runner(self, decoder: Decoder, logits: Tensor) -> MtpRunner | None:
        if not (mtp := decoder.mtp):
            return None
        layers = map(self._layers.__getitem__, mtp.config.cache_layers(len(decoder.config.layers)))
        caches = [(self.block_tables[group], cache) for group, cache in layers]
        return MtpRunner(mtp, caches, self._scratch, self._token_table, logits)

    def contexts(self, rows: int, one_row_each: bool, spans: list[Span] | None, adapted: bool) -> list[ForwardContext]:
        slots, positions, reads, writes = self.rows[: 4 * rows].view(4, rows)
        adapters, states = self.adapters[:rows] if adapted else None, (reads, writes) if self._has_state else ()
        batches = [
            Batch(slots, positions, self._token_table, block_table, one_row_each, spans, adapters, *states)
            for block_table in self.block_tables
        ]
        scratch = replace(self._scratch.first(rows), pictures=self.pictures)
        layers = map(self._layers.__getitem__, self._sources)
        return [ForwardContext(batches[group], cache, scratch) for group, cache in layers]


def upload(values: list[int], table: Tensor, row: int | EllipsisType = ..., start: int = 0) -> None:
    """Write part of a vector, or of a table's row."""
    place = row, slice(start, start + len(values))
    if table.is_cpu:  # a step has just flushed the caches, and NumPy has far less code to fetch than PyTorch
        table.numpy()[place] = values
    else:  # from pinned memory, since a copy from any other would wait for the steps already launched
        source = torch.from_numpy(np.asarray(values, np.int32))  # NumPy reads a long list several times as fast
        table[place].copy_(source.pin_memory(), non_blocking=True)


def _integers(device: torch.device, *shape: int) -> Tensor:
    if device.type == "cpu":  # NumPy's zeros take no memory until they are used, and most of a token table never is
        return torch.from_numpy(np.zeros(shape, np.int32))
    return torch.zeros(shape, dtype=torch.int32, device=device)
