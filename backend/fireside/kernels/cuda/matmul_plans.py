"""Fits each matrix kernel to a matrix and a card."""

from functools import cache
from typing import NamedTuple

import torch

from fireside.kernels.cuda.formats import TILE_COLUMNS, TILE_OUTPUTS
from fireside.kernels.cuda.packing import Layout
from fireside.kernels.cuda.target import LANES, TYPE_NAMES, Kernel, Target, ceil_div, kernel, template

# The weights on their way to a multiprocessor: enough to cover the memory's latency, since more delay the input.
RING_BYTES = 70 * 1024
SPLIT_RING_TILES = 48  # GGUF's formats differ widely in size, and all do best with the same count
BLOCK_RESERVE_BYTES = 1024  # of shared memory, which the driver takes for each block
SUMS_PADDING = 4  # floats after each row of sums in shared memory

GEMV_GROUP_ROWS = 8
TASKS_BYTES = 64 * LANES + 16  # in grouped_gemv.cu

MOST_LOOKAHEAD = 6
INT8_TILE_BYTES = TILE_COLUMNS + 16  # the size of Int8Inputs in csrc/cuda/int8_inputs.cuh
GEMM_BLOCK_COST = 48  # what a block costs beside its products, as so many more rows
MOST_SPLIT_ROWS = 128
FEWEST_SPLIT_TILES = 4

Macros = dict[str, int | str]


class Input(NamedTuple):
    dtype: torch.dtype
    vector: int  # how many numbers can be loaded at once
    norm: bool


class Output(NamedTuple):
    dtype: torch.dtype
    add: bool


class Plan(NamedTuple):
    kernel: Kernel
    block_rows: int
    column_blocks: int
    reduction: Kernel | None = None  # follows it, if K is split
    splits: int = 1
    resident: int = 1  # blocks on a multiprocessor


class GemmShape(NamedTuple):
    rows: int
    warp_tiles: int
    resident: int = 1  # blocks on a multiprocessor
    warps: int = 8


PREFILL_SHAPES = [GemmShape(128, 2), GemmShape(128, 1), GemmShape(64, 1)]
# With two blocks to a multiprocessor, one rounds its weights or writes its results while the other multiplies.
INT8_SHAPES = [GemmShape(128, 2, 2, warps=4), GemmShape(96, 2, 2, warps=4), *PREFILL_SHAPES]
SMALLEST_SHAPE = GemmShape(32, 1)  # for 16-bit weights in 64 KB
GROUPED_SHAPES = [(8, GemmShape(16, 1, 3)), (24, GemmShape(32, 1, 3)), (96, GemmShape(64, 1, 2))]


def multiplies_int8(target: Target, layout: Layout) -> bool:
    """Whether `gemm` rounds both sides to bytes. Hopper's own instruction is fast enough without."""
    return layout.format.int8_levels is not None and not target.warpgroups


@cache
def plan_prepare(target: Target, layout: Layout, source: Input, grouped: bool = False, int8: bool = False) -> Kernel:
    macros = _input_macros(layout, source)
    macros |= {"PADDED_INPUTS": layout.padded_inputs, "REORDERED": layout.ordered, "INT8": int8}
    warps = 16 if _needs_many_warps(target, (layout,)) else 8  # as `gemv` has, so that both sum a norm in one order
    return kernel("prepare_input", warps, _input_row_bytes(layout), **macros, GROUPED=grouped)


@cache
def plan_gemv(
    target: Target, layouts: tuple[Layout, ...], source: Input, sink: Output, choices: int = 0, early: bool = False
) -> Plan:
    """With `choices`, about so many products with a stack's matrices share the card.

    Few of those can fetch their weights `early`, so several small blocks to a multiprocessor hide each other's waits.
    """
    input_bytes, resident = max(map(_input_row_bytes, layouts)), 1
    if choices:
        fitting = target.shared_bytes // (input_bytes + layouts[0].format.codebook_bytes + RING_BYTES // 3)
        resident = max(1, min(2 if choices <= 8 else 3, fitting))
        target = target._replace(multiprocessors=max(1, target.multiprocessors * resident // min(choices, 8)))
    warps = _gemv_warps(layouts[0], many=_needs_many_warps(target, layouts) and not choices)
    macros = _input_macros(layouts[0], source) | _output_macros(layouts[0], sink)
    macros |= {"GROUPED": choices > 0, "EARLY": early}
    return _plan_gemv("gemv", target, layouts, 1, warps, resident, input_bytes, macros)


@cache
def plan_gemv_batch(
    target: Target, layouts: tuple[Layout, ...], rows: int, width: int, norm: bool, sink: Output, row_blocks: int = 1
) -> Plan:
    """`rows` are those of each of the row blocks, which share out the card."""
    target = target._replace(multiprocessors=max(1, target.multiprocessors // row_blocks))
    deep = layouts[0].k_tiles > 32 and sum(layout.n_tiles for layout in layouts) <= 4 * target.multiprocessors
    many = _needs_many_warps(target, layouts) and rows <= 8 and (deep or not layouts[0].format.split)
    warps = _gemv_warps(layouts[0], many)
    if target.turing and rows > 8:
        warps = min(warps, 6)  # or their windows and 16-bit tiles would not fit
    macros = _output_macros(layouts[0], sink) | {"INPUTS": width, "NORM": norm}
    return _plan_gemv("gemv_batch", target, layouts, rows, warps, 1, warps * rows * 2 * (TILE_COLUMNS + 8), macros)


def _needs_many_warps(target: Target, layouts: tuple[Layout, ...]) -> bool:
    """To keep up with a data-centre card's memory, or where a warp has only one small tile on its way."""
    return target.data_centre or (target.turing and all(each.format.stage_bytes < 1800 for each in layouts))


def _gemv_warps(layout: Layout, many: bool) -> int:
    """Most batches leave registers for only 8.

    A narrow matrix gets fewer if some would have half the work of the others, or none.
    """
    most = 16 if many else 8
    turns = ceil_div(layout.k_tiles, most)
    return most if turns > 2 else max(4, 2 * ceil_div(layout.k_tiles, 2 * turns))


def _plan_gemv(
    name: str,
    target: Target,
    layouts: tuple[Layout, ...],
    rows: int,
    warps: int,
    resident: int,
    input_bytes: int,
    macros: Macros,
) -> Plan:
    """Every multiprocessor gets about as many bytes, in as few blocks as can hold them."""
    fixed_bytes = input_bytes + max(layout.format.codebook_bytes for layout in layouts)
    warp_room = (_shared_room(target, resident) - fixed_bytes) // warps
    fitting_tiles = max(1, (warp_room // (4 * rows) - SUMS_PADDING) // TILE_OUTPUTS)
    blocks = [
        ceil_div(layout.n_tiles, min(fitting_tiles, _most_block_tiles(layout, rows, warps * resident)))
        for layout in layouts
    ]
    waves = ceil_div(sum(blocks), target.multiprocessors)
    for _ in range(min(waves * target.multiprocessors, sum(layout.n_tiles for layout in layouts)) - sum(blocks)):
        loads = [
            (count < layout.n_tiles, ceil_div(layout.n_tiles, count) * layout.row_bytes)
            for layout, count in zip(layouts, blocks, strict=True)
        ]
        blocks[loads.index(max(loads))] += 1

    parts, warp_bytes = [], 0
    for layout, count in zip(layouts, blocks, strict=True):
        block_tiles, stage_bytes = ceil_div(layout.n_tiles, count), layout.format.stage_bytes
        stages = (SPLIT_RING_TILES if layout.format.split else RING_BYTES // stage_bytes) // (resident * warps)
        stages = min(stages, warp_room // stage_bytes, block_tiles * ceil_div(layout.k_tiles, warps))
        stages = 1 if target.turing else max(2, stages)
        warp_bytes = max(warp_bytes, stages * stage_bytes, 4 * rows * (block_tiles * TILE_OUTPUTS + SUMS_PADDING))
        parts.append(template("Part", layout.type_name, count, stages))
    shared_bytes = warps * warp_bytes + fixed_bytes
    if waves == 1:
        shared_bytes = _claimed(target, shared_bytes, resident)
    specialised = kernel(name, warps, shared_bytes, **macros, ROWS=rows, RESIDENT=resident, PARTS=",".join(parts))
    return Plan(specialised, rows, sum(blocks))


def _most_block_tiles(layout: Layout, rows: int, resident_warps: int) -> int:
    """Their sums must fit in registers, beside the input's sum for each group."""
    own = layout.format
    if resident_warps <= 8 and own.group_size == 32 and own.lane_words <= 8 and not own.split:
        return 16  # narrow codes and plain scales leave just enough, and one wave of blocks is quicker than two
    crowded = rows * resident_warps > 64 and own.group_size < 64
    return 8 if crowded or resident_warps > 16 else 16


@cache
def plan_grouped_gemv(
    target: Target, layout: Layout, width: int, repeats: int, norm: bool, sink: Output, vector: int, early: bool
) -> Plan:
    """`column_blocks` are the tasks of a group."""
    warps = 2 * ceil_div(layout.k_tiles, 2 * ceil_div(layout.k_tiles, 8))

    def bytes_with(tiles: int) -> int:
        input_and_sums = GEMV_GROUP_ROWS * (2 * (TILE_COLUMNS + 8) + 4 * (tiles * TILE_OUTPUTS + SUMS_PADDING))
        return warps * (tiles * layout.format.stage_bytes + input_and_sums) + TASKS_BYTES + layout.format.codebook_bytes

    tiles = next(tiles for tiles in (4, 2, 1) if bytes_with(tiles) <= target.shared_bytes)
    fitting = (target.shared_bytes + BLOCK_RESERVE_BYTES) // (bytes_with(tiles) + BLOCK_RESERVE_BYTES)
    resident = max(1, min(fitting, 16 // warps))  # which leaves a thread 128 registers
    macros = _gemm_macros(layout, width, norm, sink, vector)
    sizes = {"ROWS": GEMV_GROUP_ROWS, "TILES": tiles, "RESIDENT": resident, "REPEATS": repeats, "EARLY": early}
    shared_bytes = _claimed(target, bytes_with(tiles), resident)
    specialised = kernel("grouped_gemv", warps, shared_bytes, **macros, **sizes)
    return Plan(specialised, GEMV_GROUP_ROWS, ceil_div(layout.n_tiles, tiles), resident=resident)


@cache
def plan_gemm(target: Target, layout: Layout, rows: int, width: int, norm: bool, sink: Output, vector: int) -> Plan:
    """Large blocks read the least, but small ones keep every multiprocessor busy when there are few rows.

    Where even those would leave some idle, K is split among them too.
    """
    macros = _gemm_macros(layout, width, norm, sink, vector)
    if rows <= MOST_SPLIT_ROWS and (plan := _plan_batch_gemm(target, layout, rows, macros)):
        return plan
    costs = {}
    for shape in _prefill_shapes(target, layout):
        if plan := _plan_gemm(target, layout, shape, macros):
            waves = ceil_div(ceil_div(rows, shape.rows) * plan.column_blocks, target.multiprocessors * shape.resident)
            costs[plan] = waves * (shape.rows * shape.warp_tiles + GEMM_BLOCK_COST)
    return min(costs, key=costs.__getitem__) if costs else _first_fitting(target, layout, [SMALLEST_SHAPE], macros)


def _plan_batch_gemm(target: Target, layout: Layout, rows: int, macros: Macros) -> Plan | None:
    """The busiest multiprocessor sets the time. Blocks of four warps are dealt out more evenly, but read more input."""

    def blocks(shape: GemmShape) -> int:
        return ceil_div(layout.n_tiles, shape.warps)

    def busiest_warps(shape: GemmShape) -> int:
        return ceil_div(blocks(shape), target.multiprocessors) * shape.warps

    def splits(shape: GemmShape) -> int:
        return min(target.multiprocessors * shape.resident // blocks(shape), layout.k_tiles // FEWEST_SPLIT_TILES)

    shape = GemmShape(rows, 1, 2 if target.data_centre and rows <= 64 else 1)
    small = GemmShape(rows, 1, 4, warps=4) if target.data_centre and rows <= 32 else shape
    if splits(shape) > shape.resident:  # fewer would leave the busiest as much to do
        return _plan_gemm(target, layout, small, macros, splits=splits(small))
    if shape.warps < busiest_warps(small) < 0.9 * busiest_warps(shape):
        shape = small
    resident = min(shape.resident, busiest_warps(shape) // shape.warps)
    return _plan_gemm(target, layout, shape._replace(resident=resident), macros)


def _prefill_shapes(target: Target, layout: Layout) -> list[GemmShape]:
    if multiplies_int8(target, layout):
        return INT8_SHAPES
    return PREFILL_SHAPES if target.data_centre else PREFILL_SHAPES[1:]  # the first would have too few stages


def grouped_shape(rows_each: int) -> GemmShape:
    """For a stack whose matrices are each chosen about so many times."""
    return next((shape for most, shape in GROUPED_SHAPES if rows_each <= most), PREFILL_SHAPES[0])


@cache
def plan_grouped_gemm(
    target: Target, layout: Layout, shape: GemmShape, width: int, norm: bool, sink: Output, vector: int
) -> Plan:
    macros = _gemm_macros(layout, width, norm, sink, vector)
    shapes = _prefill_shapes(target, layout) if shape == PREFILL_SHAPES[0] else [shape]
    if shape.rows == 64 and multiplies_int8(target, layout):
        shapes = [GemmShape(64, 2, 3, warps=4), shape]
    return _first_fitting(target, layout, [*shapes, SMALLEST_SHAPE], macros, grouped=True)


def _first_fitting(
    target: Target, layout: Layout, shapes: list[GemmShape], macros: Macros, grouped: bool = False
) -> Plan:
    return next(plan for shape in shapes if (plan := _plan_gemm(target, layout, shape, macros, grouped=grouped)))


def _plan_gemm(
    target: Target, layout: Layout, shape: GemmShape, macros: Macros, splits: int = 1, grouped: bool = False
) -> Plan | None:
    """With fewer blocks on a multiprocessor if need be, and None if not even 8 warps fit."""
    block_tiles = shape.warps * shape.warp_tiles
    int8 = multiplies_int8(target, layout)
    input_bytes = shape.rows * (INT8_TILE_BYTES if int8 else 2 * TILE_COLUMNS)
    ahead_bytes, in_use_bytes = input_bytes + block_tiles * layout.format.stage_bytes, input_bytes << target.warpgroups
    sum_row_bytes = 4 * (block_tiles * TILE_OUTPUTS + SUMS_PADDING)
    fixed_bytes = 8 * shape.rows + layout.format.codebook_bytes
    for resident in range(shape.resident, 8 // shape.warps - 1, -1):
        room = _shared_room(target, resident) - fixed_bytes
        if in_use_bytes + ahead_bytes <= room:
            break
    else:
        return None
    sum_rows = next(rows for rows in (shape.rows, shape.rows // 2, shape.rows // 4) if rows * sum_row_bytes <= room)
    lookahead = min(1 if target.turing else MOST_LOOKAHEAD, (room - in_use_bytes) // ahead_bytes, layout.k_tiles)
    sizes = {"ROWS": shape.rows, "WARP_TILES": shape.warp_tiles, "LOOKAHEAD": lookahead, "RESIDENT": resident}
    modes: Macros = {"WGMMA": target.warpgroups, "INT8": int8, "GROUPED": grouped, "SPLIT_K": splits > 1}
    modes["LEVELS"] = ",".join(map(str, layout.format.int8_levels or ()))
    shared_bytes = max(in_use_bytes + lookahead * ahead_bytes, sum_rows * sum_row_bytes) + fixed_bytes
    if splits > 1 or (shape.rows <= 32 and not grouped):
        shared_bytes = _claimed(target, shared_bytes, resident)
    specialised = kernel("gemm", shape.warps, shared_bytes, **macros, **sizes, **modes, SUM_ROWS=sum_rows)
    reduction = kernel("reduce_split_k", 8, 0, **macros, SPLITS=splits) if splits > 1 else None
    return Plan(specialised, shape.rows, ceil_div(layout.n_tiles, block_tiles), reduction, splits)


def _shared_room(target: Target, resident: int) -> int:
    return (target.shared_bytes + BLOCK_RESERVE_BYTES) // resident - BLOCK_RESERVE_BYTES


def _claimed(target: Target, shared_bytes: int, resident: int) -> int:
    """A kernel that starts early would put more blocks wherever there is room for them, and they would end late."""
    if not target.overlap:
        return shared_bytes
    return max(shared_bytes, (_shared_room(target, resident + 1) // 1024 + 2) * 1024)


def _input_row_bytes(layout: Layout) -> int:
    return 2 * layout.padded_inputs + 4 * LANES


def _input_macros(layout: Layout, source: Input) -> Macros:
    return {
        "IN_TYPE": TYPE_NAMES[source.dtype],
        "IN_VECTOR": source.vector,
        "INPUTS": layout.inputs,
        "NORM": source.norm,
    }


def _output_macros(layout: Layout, sink: Output) -> Macros:
    return {"GATE": layout.gate or "none", "OUT_TYPE": TYPE_NAMES[sink.dtype], "ADD": sink.add}


def _gemm_macros(layout: Layout, width: int, norm: bool, sink: Output, vector: int) -> Macros:
    macros: Macros = {"LAYOUT": layout.type_name, "INPUTS": width, "NORM": norm, "OUT_VECTOR": vector}
    return macros | _output_macros(layout, sink)
