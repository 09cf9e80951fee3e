"""The size of a cache page, and which attention kernel takes which rows."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from fireside.kernels.cuda.driver import Argument
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.runs import runs_of
from fireside.kernels.cuda.target import Kernel, Target, ceil_div, kernel
from fireside.kernels.interface import Attention, Batch
from fireside.kernels.paging import PAGE_TOKENS, Span

TILE_TOKENS = 16
CACHE_GROUP = 32
NO_WINDOW = 2**30

DECODE_BLOCKS_PER_SM = 2
MOST_SPLITS = 32  # of one context; merging more takes longer than it saves
SPARSE_SPLITS = DECODE_BLOCKS_PER_SM * MOST_SPLITS  # with room for as many, each block has a multiprocessor to itself
PREFILL_TEAMS = 4
WIDE_PREFILL_ROWS = PREFILL_TEAMS * 32
DECODE_SLICE_WIDTH = 128  # the columns of a wide head that one warp takes
STORE_WARPS = 8


class Shape(NamedTuple):
    """Everything about a layer's attention that its kernels are compiled for."""

    heads: int
    kv_heads: int
    head_size: int
    cache_bits: int
    rotated_pairs: int
    query_norm: bool = False
    key_norm: bool = False
    value_norm: bool = False
    values_from_keys: bool = False
    soft_cap: bool = False
    sinks: bool = False
    query_scales: bool = False
    output_gate: bool = False
    rotations_by_row: bool = False

    @property
    def width(self) -> int:
        return _padded_size(self.head_size)

    @property
    def block_queries(self) -> int:
        return min(self.heads // self.kv_heads, 16)

    @property
    def query_tile_bytes(self) -> int:
        return 16 * 2 * (self.width + 8)

    @property
    def partials_bytes(self) -> int:
        return self.block_queries * 4 * (self.width + 4)

    def buffer_bytes(self, target: Target, slices: int) -> int:
        """Of a KV tile in shared memory, over all its slices."""
        staged = self.cache_bits == 8 and not target.turing
        packed = TILE_TOKENS * (self.width + slices * 2 * self.width // CACHE_GROUP) if staged else 0
        return TILE_TOKENS * 2 * (self.width + 8 * slices) + packed

    def macros(self, slices: int) -> dict[str, int]:
        fields = {name.upper(): value for name, value in self._asdict().items()}
        return fields | {"PAGE_TOKENS": PAGE_TOKENS, "PADDED_SIZE": self.width, "SLICES": slices}


def page_bytes(kv_heads: int, head_size: int, bits: int) -> int:
    width = _padded_size(head_size)
    return kv_heads * 2 * PAGE_TOKENS * (2 * width if bits == 16 else width + 2 * width // CACHE_GROUP)


class PagedAttention:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._blocks_at_once = DECODE_BLOCKS_PER_SM * queue.target.multiprocessors
        # A count for each context that is split among blocks. The kernel leaves them all at zero.
        self._arrivals = torch.zeros(self._blocks_at_once, dtype=torch.int32, device=queue.device)

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        queue, shape = self._queue, _shape_of(attention, cache)
        params = _params(qkv, cache, attention, batch, out)
        if not (batch.one_row_each or attention.shared_kv):
            queue.launch(plan_store(shape), (len(qkv), ceil_div(shape.kv_heads, STORE_WARPS)), *params)
        for first_row, rows, span in runs_of(batch):
            if span:
                self._prefill(shape, params, first_row, span)
            else:
                self._decode(shape, params, first_row, rows, store=batch.one_row_each and not attention.shared_kv)

    def _prefill(self, shape: Shape, params: list[Argument], first_row: int, span: Span) -> None:
        fills_the_card = span.length * shape.heads >= WIDE_PREFILL_ROWS * self._queue.target.multiprocessors
        specialised, block_rows = plan_prefill(self._queue.target, shape, wide=fills_the_card)
        grid = (shape.heads, ceil_div(span.length, block_rows))
        self._queue.launch(specialised, grid, *params, first_row, span.start, span.length)

    def _decode(self, shape: Shape, params: list[Argument], first_row: int, rows: int, store: bool) -> None:
        queue = self._queue
        groups = shape.kv_heads * ceil_div(shape.heads // shape.kv_heads, shape.block_queries)
        spare = self._blocks_at_once // (rows * groups)
        splits = min(max(spare, 1), MOST_SPLITS)
        partials = queue.scratch("partials", rows * groups * splits * shape.partials_bytes) if splits > 1 else None
        most_warps = 16 if spare >= SPARSE_SPLITS else 8 if spare else 4  # the more blocks, the smaller
        specialised = plan_decode(queue.target, shape, store, most_warps)
        queue.launch(specialised, (splits, groups, rows), *params, first_row, partials, self._arrivals)


@cache
def plan_store(shape: Shape) -> Kernel:
    return kernel("store_kv", STORE_WARPS, **shape.macros(1))


@cache
def plan_decode(target: Target, shape: Shape, store: bool, most_warps: int) -> Kernel:
    slices = 1 if shape.width % DECODE_SLICE_WIDTH else shape.width // DECODE_SLICE_WIDTH

    def plan(teams: int) -> Kernel:
        buffers = teams * 2 * shape.buffer_bytes(target, slices)  # the partials that take their place are no larger
        shared_bytes = buffers + shape.query_tile_bytes + _exchange_bytes(teams, slices, 1)
        return kernel("attention_decode", teams * slices, shared_bytes, **shape.macros(slices), STORE=store)

    plans = map(plan, range(min(most_warps // slices, 8), 0, -1))
    return next(each for each in plans if each.shared_bytes <= target.shared_bytes)


@cache
def plan_prefill(target: Target, shape: Shape, wide: bool) -> tuple[Kernel, int]:
    """The kernel and the rows of its block. `wide` blocks read shared memory half as much, but are half as many."""
    small_heads = shape.width <= 128  # larger ones leave registers for no more than this
    query_tiles, slices = 2 if wide and small_heads else 1, ceil_div(shape.width, 256)

    def plan(teams: int, kv_tiles: int) -> tuple[Kernel, int]:
        shared_bytes = 2 * kv_tiles * shape.buffer_bytes(target, slices) + teams * query_tiles * shape.query_tile_bytes
        shared_bytes += _exchange_bytes(teams, slices, query_tiles * kv_tiles)
        macros = shape.macros(slices) | {"QUERY_TILES": query_tiles, "KV_TILES": kv_tiles}
        return kernel("attention_prefill", teams * slices, shared_bytes, **macros), teams * query_tiles * 16

    plans = [plan(PREFILL_TEAMS, 4 if small_heads else 2), *(plan(teams, 1) for teams in range(PREFILL_TEAMS, 0, -1))]
    return next(each for each in plans if each[0].shared_bytes <= target.shared_bytes)


def _exchange_bytes(teams: int, slices: int, score_tiles: int) -> int:
    """The size of ScoreExchange in csrc/cuda/attention.cuh."""
    return teams * slices * score_tiles * 16 * TILE_TOKENS * 4 if slices > 1 else 16


def _shape_of(attention: Attention, cache: Tensor) -> Shape:
    bits = 16 if cache.shape[1] == page_bytes(attention.kv_heads, attention.head_size, 16) else 8
    return Shape(
        *(attention.heads, attention.kv_heads, attention.head_size, bits, attention.rotations.shape[1]),
        query_norm=attention.query_norm is not None,
        key_norm=attention.key_norm is not None,
        value_norm=attention.value_norm is not None,
        values_from_keys=attention.values_from_keys,
        soft_cap=bool(attention.soft_cap),
        sinks=attention.sinks is not None,
        query_scales=attention.query_scales is not None,
        output_gate=attention.output_gate,
        rotations_by_row=attention.rotations_by_row,
    )


def _params(qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> list[Argument]:
    """The fields of Params in csrc/cuda/attention.cuh."""
    norms = attention.query_norm, attention.key_norm, attention.value_norm
    return [
        *(qkv, out, cache, batch.slots, batch.positions, batch.block_table),
        *(attention.rotations, attention.query_scales, attention.sinks),
        *(norm.weight if norm else None for norm in norms),
        *(qkv.stride(0), out.stride(0), batch.block_table.stride(0), min(attention.window or NO_WINDOW, NO_WINDOW)),
        attention.qkv_width - out.shape[1],
        *(float(norm.epsilon if norm else 0) for norm in norms),
        *(float(attention.scale), float(attention.soft_cap or 0)),
    ]


def _padded_size(head_size: int) -> int:
    unit = CACHE_GROUP if head_size <= 256 else 128  # wider heads are always cut into slices
    return ceil_div(head_size, unit) * unit
