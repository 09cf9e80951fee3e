"""Chooses among the matrix kernels by the number of rows, and launches them."""

from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fireside.kernels.cuda.formats import TILE_OUTPUTS
from fireside.kernels.cuda.matmul_plans import (
    INT8_TILE_BYTES,
    Input,
    Output,
    multiplies_int8,
    plan_gemm,
    plan_gemv,
    plan_gemv_batch,
    plan_prepare,
)
from fireside.kernels.cuda.packing import CudaMatrix, Layout
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import LANES, Target, ceil_div, vector_width
from fireside.kernels.interface import Norm

MOST_BATCH_ROWS = 16  # of a block of `gemv_batch`
MOST_ROW_BLOCKS = 4
SMALL_PRODUCT_TILES = 80  # for each multiprocessor


class JoinedMatrix(NamedTuple):
    parts: tuple[CudaMatrix, ...]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)


class Prepared(NamedTuple):
    """Rows as `gemv_batch` and `gemm` read them."""

    rows: Tensor
    stride: int  # from a row to the next, or in int8 from a tile of it to the next
    inverse_rms: Tensor | None
    width: int
    scaled: bool = False  # whether their products must be multiplied by `inverse_rms`


def linear(queue: Queue, x: Tensor, parts: tuple[CudaMatrix, ...], out: Tensor, norm: Norm | None, add: bool) -> None:
    layouts, rows, sink = tuple(part.layout for part in parts), x.shape[0], Output(out.dtype, add)
    inputs, outputs = layouts[0].inputs, sum(layout.outputs for layout in layouts)
    if x.shape[1] != inputs or out.shape != (rows, outputs):
        raise ValueError(f"A matrix of {outputs} x {inputs} cannot take {x.shape} to {out.shape}.")

    if rows == 1:
        plan = plan_gemv(queue.target, layouts, input_of(x, norm), sink)
        if plan.kernel.shared_bytes <= queue.target.shared_bytes:
            queue.launch_streaming(plan.kernel, (plan.column_blocks,), *_fields(parts), x, *norm_arguments(norm), out)
            return

    few = _suits_gemv_batch(queue.target, layouts, rows)

    def input_form(part: CudaMatrix) -> tuple[bool, int, int]:
        int8 = not few and multiplies_int8(queue.target, part.layout)
        return int8, id(part.input_columns), part.layout.k_tiles

    first_output = 0
    for (int8, *_), run in groupby(parts, input_form):
        alike = tuple(run)
        prepared = prepare(queue, x, alike[0].layout, norm, int8, alike[0].input_columns)
        for together in [alike] if few else [(part,) for part in alike]:
            width = sum(part.layout.outputs for part in together)
            own = out if width == outputs else out[:, first_output : first_output + width]
            if few:
                _gemv_batch(queue, prepared, together, own, sink)
            else:
                _gemm(queue, prepared, together[0], own, sink)
            first_output += width


def prepare(
    queue: Queue,
    x: Tensor,
    layout: Layout,
    norm: Norm | None,
    int8: bool,
    columns: Tensor | None,
    chosen: tuple[Tensor, Tensor] | None = None,
) -> Prepared:
    """With a stack's table and the choices, a row for each choice in the order of its own matrix."""
    scaled = norm is not None or queue.target.turing
    if not (scaled or int8 or layout.ordered) and x.dtype == torch.bfloat16 and vector_width(x, 8) > 1:
        return Prepared(x, x.stride(0), None, layout.inputs)
    rows, width = (chosen[1] if chosen else x).shape[0], layout.padded_inputs
    row_bytes = layout.k_tiles * INT8_TILE_BYTES if int8 else 2 * width
    prepared, inverse_rms = queue.scratch("prepared", rows * row_bytes), queue.scratch("inverse_rms", 4 * rows)
    specialised = plan_prepare(queue.target, layout, input_of(x, norm), chosen is not None, int8)
    grouping = (*chosen, rows // x.shape[0]) if chosen else (None, None, 1)
    launch = queue.launch if chosen else queue.launch_unless_fresh
    launch(specialised, (rows,), x, x.stride(0), *norm_arguments(norm), columns, prepared, inverse_rms, *grouping)
    return Prepared(prepared, rows if int8 else width, inverse_rms, width, scaled)


def input_of(x: Tensor, norm: Norm | None) -> Input:
    return Input(x.dtype, vector_width(x, 4), norm is not None)


def norm_arguments(norm: Norm | None) -> tuple[Tensor | None, float]:
    return (norm.weight, float(norm.epsilon)) if norm else (None, 0.0)


def _suits_gemv_batch(target: Target, layouts: tuple[Layout, ...], rows: int) -> bool:
    """Reading a small matrix again for each block of rows takes less time than `gemm` needs to start and end."""
    row_blocks = ceil_div(rows, MOST_BATCH_ROWS)
    tiles = row_blocks * sum(layout.n_tiles * layout.k_tiles for layout in layouts)
    return row_blocks <= (MOST_ROW_BLOCKS if tiles <= SMALL_PRODUCT_TILES * target.multiprocessors else 1)


def _gemv_batch(queue: Queue, x: Prepared, parts: tuple[CudaMatrix, ...], out: Tensor, sink: Output) -> None:
    rows, layouts = out.shape[0], tuple(part.layout for part in parts)
    row_blocks = ceil_div(rows, MOST_BATCH_ROWS)
    plan = plan_gemv_batch(queue.target, layouts, 8 if rows <= 8 else 16, x.width, x.scaled, sink, row_blocks)
    arguments = (x.rows, x.stride, x.inverse_rms, rows, out, out.stride(0))
    queue.launch_streaming(plan.kernel, (plan.column_blocks, row_blocks), *_fields(parts), *arguments)


def _gemm(queue: Queue, x: Prepared, matrix: CudaMatrix, out: Tensor, sink: Output) -> None:
    rows, layout, vector = out.shape[0], matrix.layout, vector_width(out, 4)
    planned_rows = 32 if rows <= 32 else ceil_div(rows, 64) * 64
    plan = plan_gemm(queue.target, layout, planned_rows, x.width, x.scaled, sink, vector)
    partial = (
        queue.scratch("partial", 4 * plan.splits * rows * layout.n_tiles * TILE_OUTPUTS) if plan.reduction else None
    )
    grid = (ceil_div(rows, plan.block_rows), plan.column_blocks, plan.splits)
    arguments = (x.rows, x.stride, x.inverse_rms, rows, out, out.stride(0), partial)
    queue.launch(plan.kernel, grid, *matrix.fields, *arguments, None, None, None, 1)
    if plan.reduction:
        blocks = ceil_div(layout.outputs // vector, plan.reduction.warps * LANES)
        queue.launch(plan.reduction, (rows, blocks), partial, matrix.row_factors, x.inverse_rms, out, out.stride(0))


def _fields(parts: tuple[CudaMatrix, ...]) -> tuple[Any, ...]:
    return tuple(field for part in parts for field in part.fields)
