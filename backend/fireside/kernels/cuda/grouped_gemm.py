"""Products whose matrix differs from row to row; see csrc/cuda/grouped_gemm.cuh."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from fireside.kernels.cuda.linear import Sink, Source, plan_batch, plan_staging
from fireside.kernels.cuda.packing import CudaMatrix, Layout
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import Kernel, Target, kernel, vector_width
from fireside.kernels.interface import Norm

MOST_LONE_ROWS = 8  # so few rarely share a matrix, and are not worth a launch to find out
GROUP_ROWS = 16


class CudaStack:
    def __init__(self, matrices: Sequence[CudaMatrix]) -> None:
        self.matrices = matrices
        self.nbytes = sum(matrix.nbytes for matrix in matrices)
        # Kernels are compiled for a layout, so each gets its own table. There is seldom more than one.
        self.candidates = {
            layout: torch.tensor([_candidate(matrix, layout) for matrix in matrices], device=matrices[0].records.device)
            for layout in dict.fromkeys(matrix.layout for matrix in matrices)
        }


def grouped_gemm(
    queue: Queue, x: Tensor, stack: CudaStack, choices: Tensor, out: Tensor, norm: Norm | None, add: bool
) -> None:
    rows, matrices = len(choices), len(stack.matrices)
    group_rows, groups, filled, members = MOST_LONE_ROWS, rows, 1, None
    if rows > MOST_LONE_ROWS:
        group_rows, groups, filled = GROUP_ROWS, min(rows, rows // GROUP_ROWS + matrices), GROUP_ROWS
        members = queue.scratch("members", 4 * groups * group_rows)
        queue.launch(plan_grouping(matrices), (1,), choices, rows, members, groups * group_rows)

    source, sink = Source(x.dtype, vector_width(x, 4), norm is not None), Sink(out.dtype, add)
    norming = (norm.weight if norm else None, float(norm.epsilon if norm else 0))
    for layout, candidates in stack.candidates.items():
        if x.shape[1] != layout.inputs or out.shape != (rows, layout.outputs) or rows % len(x):
            raise ValueError(f"Matrices of {layout.outputs} x {layout.inputs} cannot take {x.shape} to {out.shape}.")
        staging, product, blocks = plan_grouped_gemm(queue.target, layout, source, sink, group_rows, _sharers(rows))
        staged = queue.scratch("staged", 2 * groups * group_rows * layout.columns)
        gains = queue.scratch("gains", 4 * groups * group_rows)
        chosen = (candidates, choices, members)
        queue.launch(staging, (groups, filled), *chosen, x, x.stride(0), rows // len(x), *norming, staged, gains)
        queue.launch(product, (groups, blocks), *chosen, staged, gains, out, out.stride(0))


def plan_grouping(matrices: int) -> Kernel:
    return kernel("group_choices", 16, ROWS=GROUP_ROWS, MATRICES=matrices)


@cache
def plan_grouped_gemm(
    target: Target, layout: Layout, source: Source, sink: Sink, group_rows: int, sharers: int
) -> tuple[Kernel, Kernel, int]:
    """The two kernels, and the blocks of a group. Each is planned as if it had its share of the card to itself."""
    staging = plan_staging(target, layout, source)
    share = target._replace(multiprocessors=max(1, target.multiprocessors // sharers))
    product = plan_batch(share, layout, group_rows, layout.columns, source.norm, sink)
    return (
        staging._replace(name="stage_grouped", macros=(*staging.macros, ("ROWS", group_rows))),
        product.kernel._replace(name="grouped_gemm"),
        product.column_blocks,
    )


def _sharers(rows: int) -> int:
    """About how many groups run at once. Each value costs a compilation, so there are few."""
    return rows if rows <= 2 else 8


def _candidate(matrix: CudaMatrix, layout: Layout) -> list[int]:
    parts = (matrix.records, matrix.bias, matrix.input_columns)
    return [part.data_ptr() if part is not None and matrix.layout == layout else 0 for part in parts]
