"""Products whose matrix differs from row to row, for experts and adapters. The choices are known only on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fireside.errors import OptionError
from fireside.kernels.cuda.linear import input_of, norm_arguments, prepare
from fireside.kernels.cuda.matmul_plans import (
    GEMV_GROUP_ROWS,
    Output,
    grouped_shape,
    multiplies_int8,
    plan_gemv,
    plan_grouped_gemm,
    plan_grouped_gemv,
)
from fireside.kernels.cuda.packing import CudaMatrix, Layout
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import LANES, Kernel, ceil_div, kernel, vector_width
from fireside.kernels.interface import Norm

MOST_GEMV_CHOICES = 2**15  # it numbers them in 16 bits
MOST_GATHERED_INPUTS = 2**31  # gemm_16_bit.cuh keeps where a row starts in an int
GEMV_ROWS_EACH = 4  # if a matrix is chosen more often on average, `gemm` is quicker than `grouped_gemv`


class _Table(NamedTuple):
    """Kernels are compiled for a layout, so each gets its own. There is seldom more than one."""

    matrices: Tensor  # a `Matrix` of tile.cuh for each in the stack, which is null if its layout is another
    orders: list[Tensor | None]  # the different ones among their `input_columns`


class CudaStack:
    def __init__(self, matrices: Sequence[CudaMatrix]) -> None:
        self.matrices = matrices
        self.count = sum(matrix.count for matrix in matrices)
        self.nbytes = sum(matrix.nbytes for matrix in matrices)
        self.tables = {layout: _table(matrices, layout) for layout in dict.fromkeys(each.layout for each in matrices)}


def grouped_gemm(
    queue: Queue, x: Tensor, stack: CudaStack, choices: Tensor, out: Tensor, norm: Norm | None, add: bool
) -> None:
    target, rows, sink = queue.target, choices.shape[0], Output(out.dtype, add)
    count, vector = stack.count, vector_width(out, 4)
    for layout, table in stack.tables.items():
        if x.shape[1] != layout.inputs or out.shape != (rows, layout.outputs) or rows % x.shape[0]:
            raise ValueError(f"Matrices of {layout.outputs} x {layout.inputs} cannot take {x.shape} to {out.shape}.")
        repeats = rows // x.shape[0]

        if _ungrouped(rows, count, layout):
            early = target.overlap and queue.follows("gemv", choices)
            plan = plan_gemv(target, (layout,), input_of(x, norm), sink, min(1 << (rows - 1).bit_length(), 16), early)
            if plan.kernel.shared_bytes <= target.shared_bytes:
                arguments = (choices, repeats, x, x.stride(0), *norm_arguments(norm), out, out.stride(0))
                queue.launch(plan.kernel, (plan.column_blocks, rows), table.matrices, count, *arguments)
                continue

        few = rows <= min(MOST_GEMV_CHOICES, GEMV_ROWS_EACH * count)
        int8 = not few and multiplies_int8(target, layout)
        if len(table.orders) == 1:
            prepared = prepare(queue, x, layout, norm, int8, table.orders[0])
        else:
            prepared, repeats = prepare(queue, x, layout, norm, int8, None, (table.matrices, choices)), 1
        inputs = (prepared.rows, prepared.stride, prepared.inverse_rms)

        if few:
            grouping, groups, reused = _group(queue, choices, GEMV_GROUP_ROWS, count)
            early = reused and target.overlap
            plan = plan_grouped_gemv(target, layout, prepared.width, repeats, prepared.scaled, sink, vector, early)
            tasks = groups * plan.column_blocks
            blocks = max(min(tasks, target.multiprocessors * plan.resident), ceil_div(tasks, LANES))
            queue.launch(plan.kernel, (blocks,), *inputs, out, out.stride(0), table.matrices, count, *grouping, groups)
        else:
            if not int8 and rows // repeats * prepared.stride > MOST_GATHERED_INPUTS:
                raise OptionError("A step this long is too much for experts or adapters. Lower --prefill-chunk.")
            shape = grouped_shape(ceil_div(rows, count))
            plan = plan_grouped_gemm(target, layout, shape, prepared.width, prepared.scaled, sink, vector)
            grouping, groups, _ = _group(queue, choices, plan.block_rows, count)
            gathering = (*[None] * 4, *inputs, rows, out, out.stride(0), None, table.matrices, *grouping, repeats)
            queue.launch(plan.kernel, (plan.column_blocks, groups), *gathering)


def _group(queue: Queue, choices: Tensor, group_rows: int, matrices: int) -> tuple[tuple[Tensor, Tensor], int, bool]:
    """The outputs of group_choices.cu, the most groups there can be, and whether an earlier product has made them."""
    rows = len(choices)
    most = min(rows, rows // group_rows + matrices)
    grouping = queue.scratch("group_choices", 4 * most), queue.scratch("members", 4 * most * group_rows)
    reused = queue.launch_unless_fresh(plan_grouping(group_rows, matrices), (1,), choices, rows, *grouping, most)
    return grouping, most, reused


def plan_grouping(group_rows: int, matrices: int) -> Kernel:
    return kernel("group_choices", 32, ROWS=group_rows, MATRICES=matrices)


def _ungrouped(rows: int, matrices: int, layout: Layout) -> bool:
    """Whether so few rows share a matrix, or it is so small, that finding out which do would take longer."""
    return rows <= 8 or 4 * rows <= min(matrices, 64) or (rows <= 64 and rows * layout.nbytes <= 2**24)


def _table(matrices: Sequence[CudaMatrix], layout: Layout) -> _Table:
    addresses = []
    for matrix in matrices:
        starts = [0 if field is None or matrix.layout != layout else field.data_ptr() for field in matrix.fields]
        strides = [layout.nbytes, 0 if matrix.row_factors is None else matrix.row_factors[0].nbytes, 0, 0]
        addresses.append(np.arange(matrix.count)[:, None] * strides * (matrix.layout == layout) + starts)
    orders = {id(matrix.input_columns): matrix.input_columns for matrix in matrices if matrix.layout == layout}
    return _Table(torch.from_numpy(np.vstack(addresses)).to(matrices[0].tiles.device), list(orders.values()))
