"""Chooses among the three matrix kernels, and fits each to the matrix and the card."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from fireside.kernels.cuda.packing import STEP_COLUMNS, TILE_OUTPUTS, CudaMatrix, Layout
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import LANES, TYPE_NAMES, Kernel, Target, ceil_div, kernel, vector_width
from fireside.kernels.interface import Norm

MOST_BATCH_ROWS = 32  # more rows are quicker on the prompt kernel
MOST_BLOCK_TILES = 16  # their sums must fit in registers
RING_BYTES = 70 * 1024  # of weights on their way to a block: enough to cover the memory's latency

PROMPT_WARPS = 8
PROMPT_SHAPES = [(128, 2), (128, 1), (64, 1)]  # (rows, tiles for each warp)
PROMPT_BLOCK_COST = 48  # what a block costs beside its products, as so many more rows
PROMPT_STATIC_BYTES = 1024  # of shared memory, for the rows' gains
MOST_PROMPT_STAGES = 8

SUMS_PADDING = 4  # floats after each row of sums in shared memory

Macros = dict[str, int | str]


class Source(NamedTuple):
    dtype: torch.dtype
    vector: int  # how many numbers can be loaded at once
    norm: bool


class Sink(NamedTuple):
    dtype: torch.dtype
    add: bool


class Plan(NamedTuple):
    kernel: Kernel
    block_rows: int
    column_blocks: int


def linear(queue: Queue, x: Tensor, matrix: CudaMatrix, out: Tensor, norm: Norm | None, add: bool) -> None:
    layout, target, rows = matrix.layout, queue.target, len(x)
    if x.shape[1] != layout.inputs or out.shape != (rows, layout.outputs):
        raise ValueError(f"A matrix of {layout.outputs} x {layout.inputs} cannot take {x.shape} to {out.shape}.")
    source, sink = Source(x.dtype, vector_width(x, 4), norm is not None), Sink(out.dtype, add)
    staging = (norm.weight if norm else None, float(norm.epsilon if norm else 0), matrix.input_columns)

    if rows == 1 and (plan := plan_row(target, layout, source, sink)).kernel.shared_bytes <= target.shared_bytes:
        queue.launch_streaming(plan.kernel, (plan.column_blocks,), matrix.records, matrix.bias, x, *staging, out)
        return

    width, stride, gains = layout.inputs, x.stride(0), None
    if norm or layout.ordered or x.dtype != torch.bfloat16 or vector_width(x, 8) == 1:
        staged, gains = queue.scratch("staged", 2 * rows * layout.columns), queue.scratch("gains", 4 * rows)
        queue.launch(plan_staging(target, layout, source), (rows,), x, stride, *staging, staged, gains)
        x, width, stride = staged, layout.columns, layout.columns
    is_batch = rows <= MOST_BATCH_ROWS
    if is_batch:
        plan = plan_batch(target, layout, 8 if rows <= 8 else 16, width, source.norm, sink)
    else:
        plan = plan_prompt(target, layout, ceil_div(rows, 64) * 64, width, source.norm, sink, vector_width(out, 4))
    grid = (ceil_div(rows, plan.block_rows), plan.column_blocks)
    launch = queue.launch_streaming if is_batch else queue.launch
    launch(plan.kernel, grid, matrix.records, matrix.bias, x, stride, gains, rows, out, out.stride(0))


@cache
def plan_staging(target: Target, layout: Layout, source: Source) -> Kernel:
    return kernel("stage_rows", _warps(target, 1), _staged_row_bytes(layout), **_input_macros(layout, source))


@cache
def plan_row(target: Target, layout: Layout, source: Source, sink: Sink) -> Plan:
    macros = _matrix_macros(layout, sink) | _input_macros(layout, source)
    return _plan_few_rows("linear_row", target, layout, 1, _staged_row_bytes(layout), macros)


@cache
def plan_batch(target: Target, layout: Layout, rows: int, width: int, gains: bool, sink: Sink) -> Plan:
    window_bytes = _warps(target, rows) * rows * 2 * (STEP_COLUMNS + 8)
    macros = _matrix_macros(layout, sink) | {"INPUTS": width, "GAINS": gains}
    return _plan_few_rows("linear_batch", target, layout, rows, window_bytes, macros)


def _plan_few_rows(name: str, target: Target, layout: Layout, rows: int, input_bytes: int, macros: Macros) -> Plan:
    """Every multiprocessor gets about as many tiles, in as few blocks as can hold them."""
    warps = _warps(target, rows)
    warp_room = (target.shared_bytes - input_bytes) // warps
    most_tiles = max(1, min(MOST_BLOCK_TILES, (warp_room // (4 * rows) - SUMS_PADDING) // TILE_OUTPUTS))
    waves = ceil_div(layout.tiles, target.multiprocessors * most_tiles)
    blocks = min(layout.tiles, target.multiprocessors * waves)
    stages = max(2, min(RING_BYTES // warps, warp_room) // layout.record_bytes)
    sums_bytes = 4 * rows * (ceil_div(layout.tiles, blocks) * TILE_OUTPUTS + SUMS_PADDING)
    shared_bytes = warps * max(stages * layout.record_bytes, sums_bytes) + input_bytes
    if target.overlap and waves == 1:
        # A kernel that starts early would put two blocks wherever there is room for them, and they would end late.
        shared_bytes = max(shared_bytes, target.shared_bytes // 2 + 1024)
    macros |= {"ROWS": rows, "BLOCKS": blocks, "STAGES": stages}
    return Plan(kernel(name, warps, shared_bytes, **macros), rows, blocks)


def _warps(target: Target, rows: int) -> int:
    """Only a data-centre card's memory needs 16 to keep up with it, and 16 rows leave registers for only 8."""
    return 16 if target.data_centre and rows <= 8 else 8


@cache
def plan_prompt(target: Target, layout: Layout, rows: int, width: int, gains: bool, sink: Sink, vector: int) -> Plan:
    """Large blocks read the least, but small ones keep every multiprocessor busy when there are few rows."""
    room = target.shared_bytes - PROMPT_STATIC_BYTES
    macros = _matrix_macros(layout, sink) | {"INPUTS": width, "GAINS": gains, "OUT_VECTOR": vector}
    choices = []
    for block_rows, warp_tiles in PROMPT_SHAPES:
        block_tiles = PROMPT_WARPS * warp_tiles
        stage_bytes = 2 * block_rows * STEP_COLUMNS + block_tiles * layout.record_bytes
        stages = min(MOST_PROMPT_STAGES, room // stage_bytes)
        shared_bytes = max(stages * stage_bytes, block_rows * 4 * (block_tiles * TILE_OUTPUTS + SUMS_PADDING))
        if stages < 2 + target.warpgroups or shared_bytes > room:
            continue
        shape = {"ROWS": block_rows, "WARP_TILES": warp_tiles, "STAGES": stages, "WARPGROUPS": target.warpgroups}
        specialised = kernel("linear_prompt", PROMPT_WARPS, shared_bytes, **macros, **shape)
        plan = Plan(specialised, block_rows, ceil_div(layout.tiles, block_tiles))
        waves = ceil_div(ceil_div(rows, block_rows) * plan.column_blocks, target.multiprocessors)
        choices.append((waves * (block_rows * warp_tiles + PROMPT_BLOCK_COST), plan))
    return min(choices, key=lambda choice: choice[0])[1]


def _staged_row_bytes(layout: Layout) -> int:
    return 2 * layout.columns + 4 * LANES


def _input_macros(layout: Layout, source: Source) -> Macros:
    return {
        "IN_TYPE": TYPE_NAMES[source.dtype],
        "IN_VECTOR": source.vector,
        "INPUTS": layout.inputs,
        "COLUMNS": layout.columns,
        "NORM": source.norm,
        "ORDERED": layout.ordered,
    }


def _matrix_macros(layout: Layout, sink: Sink) -> Macros:
    return {
        "BITS": layout.bits,
        "GROUP_SIZE": layout.group_size,
        "OFFSETS": layout.offsets,
        "TILES": layout.tiles,
        "STEPS": layout.steps,
        "OUTPUTS": layout.outputs,
        "BIAS": layout.bias,
        "GATE": layout.gate or "none",
        "OUT_TYPE": TYPE_NAMES[sink.dtype],
        "ADD": sink.add,
    }
