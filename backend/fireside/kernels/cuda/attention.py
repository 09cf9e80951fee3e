"""The size of a cache page, and which attention kernel takes which rows."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from fireside.kernels.cuda.driver import Argument
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import Kernel, Target, ceil_div, kernel
from fireside.kernels.interface import Attention, Batch
from fireside.kernels.paging import PAGE_TOKENS, Span

TILE_TOKENS = 16
CACHE_GROUP = 32
NO_WINDOW = 2**30

SHORTEST_PREFILL = 16  # fewer rows of a sequence are quicker one by one, where a long context is split among blocks
DECODE_BLOCKS_PER_SM = 2
MOST_SPLITS = 32  # of one context; merging more takes longer than it saves
PREFILL_WARPS = 4
WIDE_PREFILL_ROWS = PREFILL_WARPS * 32
STORE_WARPS = 8


class Shape(NamedTuple):
    """Everything about a layer's attention that its kernels are compiled for."""

    heads: int
    kv_heads: int
    head_size: int
    cache_bits: int
    query_norm: bool
    key_norm: bool
    soft_cap: bool

    @property
    def width(self) -> int:
        return _padded_size(self.head_size)

    @property
    def block_queries(self) -> int:
        return min(self.heads // self.kv_heads, 16)

    @property
    def tile_bytes(self) -> int:
        return 16 * 2 * (self.width + 8)

    @property
    def buffer_bytes(self) -> int:
        return self.tile_bytes + (_kv_tile_bytes(self.head_size, 8) if self.cache_bits == 8 else 0)

    @property
    def partials_bytes(self) -> int:
        return self.block_queries * 4 * (self.width + 2)

    def macros(self) -> dict[str, int]:
        return {name.upper(): value for name, value in self._asdict().items()} | {"PAGE_TOKENS": PAGE_TOKENS}


def page_bytes(kv_heads: int, head_size: int, bits: int) -> int:
    return kv_heads * 2 * PAGE_TOKENS // TILE_TOKENS * _kv_tile_bytes(head_size, bits)


class PagedAttention:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._blocks_at_once = DECODE_BLOCKS_PER_SM * queue.target.multiprocessors
        # A count for each context that is split among blocks. The kernel leaves them all at zero.
        self._arrivals = torch.zeros(self._blocks_at_once, dtype=torch.int32, device=queue.device)

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        queue, shape = self._queue, _shape_of(attention, cache)
        params = _params(qkv, cache, attention, batch, out)
        if not batch.one_row_each:
            queue.launch(plan_store(shape), (len(qkv), ceil_div(shape.kv_heads, STORE_WARPS)), *params)
        for first_row, rows, span in _runs(batch):
            if span:
                self._prefill(shape, params, first_row, span)
            else:
                self._decode(shape, params, first_row, rows, store=batch.one_row_each)

    def _prefill(self, shape: Shape, params: list[Argument], first_row: int, span: Span) -> None:
        fills_the_card = span.length * shape.heads >= WIDE_PREFILL_ROWS * self._queue.target.multiprocessors
        specialised, block_rows = plan_prefill(shape, wide=fills_the_card)
        grid = (shape.heads, ceil_div(span.length, block_rows))
        self._queue.launch(specialised, grid, *params, first_row, span.start, span.length)

    def _decode(self, shape: Shape, params: list[Argument], first_row: int, rows: int, store: bool) -> None:
        queue = self._queue
        groups = shape.kv_heads * ceil_div(shape.heads // shape.kv_heads, shape.block_queries)
        spare = self._blocks_at_once // (rows * groups)
        splits = min(max(spare, 1), MOST_SPLITS)
        partials = queue.scratch("partials", rows * groups * splits * shape.partials_bytes) if splits > 1 else None
        specialised = plan_decode(queue.target, shape, store, crowded=not spare)
        queue.launch(specialised, (splits, groups, rows), *params, first_row, partials, self._arrivals)


@cache
def plan_store(shape: Shape) -> Kernel:
    return kernel("store_kv", STORE_WARPS, **shape.macros())


@cache
def plan_decode(target: Target, shape: Shape, store: bool, crowded: bool) -> Kernel:
    """Blocks are half as large when there are too many to run at once."""
    warp_bytes = 2 * shape.buffer_bytes  # the partials that later take their place are never larger
    warps = min(4 if crowded else 8, (target.shared_bytes - shape.tile_bytes) // warp_bytes)
    return kernel("attention_decode", warps, warps * warp_bytes + shape.tile_bytes, **shape.macros(), STORE=store)


@cache
def plan_prefill(shape: Shape, wide: bool) -> tuple[Kernel, int]:
    """The kernel and the rows of its block. `wide` blocks read shared memory half as much, but are half as many."""
    small_heads = shape.width <= 128  # larger ones leave registers for no more than this
    query_tiles = 2 if wide and small_heads else 1
    kv_tiles = 4 if small_heads else 2
    shared_bytes = 2 * kv_tiles * shape.buffer_bytes + PREFILL_WARPS * query_tiles * shape.tile_bytes
    macros = shape.macros() | {"QUERY_TILES": query_tiles, "KV_TILES": kv_tiles}
    return kernel("attention_prefill", PREFILL_WARPS, shared_bytes, **macros), PREFILL_WARPS * query_tiles * 16


def _runs(batch: Batch) -> Iterator[tuple[int, int, Span | None]]:
    """The first row and the length of each long span, and of each run of rows between them."""
    if batch.spans is None:
        yield 0, len(batch.slots), None
        return
    row = 0
    for long_span, spans in groupby(batch.spans, lambda span: span if span.length >= SHORTEST_PREFILL else None):
        rows = sum(span.length for span in spans)
        yield row, rows, long_span
        row += rows


def _shape_of(attention: Attention, cache: Tensor) -> Shape:
    bits = 16 if cache.shape[1] == page_bytes(attention.kv_heads, attention.head_size, 16) else 8
    norms = attention.query_norm is not None, attention.key_norm is not None
    return Shape(attention.heads, attention.kv_heads, attention.head_size, bits, *norms, bool(attention.soft_cap))


def _params(qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> list[Argument]:
    """The fields of Params in csrc/cuda/attention.cuh."""
    norms = attention.query_norm, attention.key_norm
    return [
        *(qkv, out, cache, batch.slots, batch.positions, batch.block_table, attention.rotations),
        *(norm.weight if norm else None for norm in norms),
        *(qkv.stride(0), out.stride(0), batch.block_table.stride(0), min(attention.window or NO_WINDOW, NO_WINDOW)),
        *(float(norm.epsilon if norm else 0) for norm in norms),
        *(float(attention.scale), float(attention.soft_cap or 0)),
    ]


def _padded_size(head_size: int) -> int:
    return ceil_div(head_size, CACHE_GROUP) * CACHE_GROUP


def _kv_tile_bytes(head_size: int, bits: int) -> int:
    width = _padded_size(head_size)
    return TILE_TOKENS * (2 * width if bits == 16 else width + 2 * width // CACHE_GROUP)
