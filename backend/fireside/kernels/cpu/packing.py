"""Repacks weights into strips, in the library's threads and straight from where they lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from fireside.kernels.cpu import operations as native
from fireside.kernels.cpu.checks import checked, require
from fireside.kernels.cpu.layouts import Layout, block_layout, float_layout, group_layout
from fireside.kernels.cpu.library import Library, Program
from fireside.kernels.cpu.memory import Slabs
from fireside.kernels.interface import Activation
from fireside.kernels.weights import (
    GROUP_SIZES,
    MOST_SCALE_COLUMNS,
    BlockWeight,
    DenseWeight,
    Embedding,
    QuantizedWeight,
    Weight,
)

_FLOATS = {torch.float16: "float16", torch.bfloat16: "bfloat16"}

Rows = tuple[Tensor, ...]  # the codes of some rows, and any scales and offsets that go among them


@dataclass(frozen=True)
class CpuMatrix:
    shape: native.Shape
    packed: Tensor  # see csrc/cpu/strips.h
    grid: Tensor | None  # shared by all of its type
    order: Tensor | None
    row_scales: Tensor | None
    bias: Tensor | None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.packed, self.order, self.row_scales, self.bias) if part is not None)


class CpuStack:
    def __init__(self, matrices: Sequence[CpuMatrix]) -> None:
        sizes = {(each.shape.inputs, each.shape.outputs // (2 if each.shape.gate else 1)) for each in matrices}
        require(len(sizes) == 1, "the matrices of a stack differ in size")
        self.inputs, self.outputs = sizes.pop()
        self.nbytes = sum(matrix.nbytes for matrix in matrices)
        self.products = Program([native.Linear(**vars(matrix)) for matrix in matrices])


def pack(library: Library, slabs: Slabs, weight: Weight, count: int, gate: Activation | None) -> list[CpuMatrix]:
    """The `count` equal matrices that are consecutive rows of the weight."""
    outputs, rest = divmod(weight.outputs, count)
    require(outputs > 0 and weight.inputs > 0 and not rest, "a matrix is empty or not whole")
    require(not gate or outputs % 2 == 0, "a gated matrix has an odd number of rows")
    layout, pieces = _sources(weight)
    order = _order(weight)
    shape = native.Shape(native.ACTIVATIONS[gate], outputs, weight.inputs, weight.columns, **layout.shape)
    row_scales, bias = _by_matrix(_row_scales(weight), count, outputs), _by_matrix(weight.bias, count, outputs)

    packed, moves = slabs.take(count * library.packed_bytes(shape)), torch.from_numpy(layout.moves)
    common = {"shape": shape, "moves": moves, "packed": packed, "block_bytes": layout.block_bytes}
    starts = accumulate((piece[0].shape[0] for piece in pieces), initial=0)
    library.run(Program([_pack_rows(piece, start, common) for piece, start in zip(pieces, starts, strict=False)]))
    grid = _grid(layout)
    return [CpuMatrix(shape, part, grid, order, row_scales[i], bias[i]) for i, part in enumerate(packed.chunk(count))]


def table_fields(table: Embedding) -> dict[str, object]:
    """Those of an `Embed`. The table is not repacked, so only the rows that are looked up become resident."""
    if isinstance(table, Tensor):
        layout, rows, width, row_scales = float_layout(_FLOATS[table.dtype]), table, table.shape[1], None
    else:
        require(table.order is None and not table.scale_columns, "the table has an order or scales in blocks")
        layout = float_layout("float8") if table.kind.float_codes else block_layout(table.kind, for_embedding=True)
        rows, width, row_scales = _checked_blocks(table, table.blocks), table.columns, _row_scales(table)
    require(rows.is_contiguous(), "the table was not placed")
    return {
        "shape": native.Shape(0, len(rows), width, width, **layout.shape),
        "table": rows,
        "row_bytes": rows[0].nbytes,
        "moves": torch.from_numpy(layout.moves),
        "grid": _grid(layout),
        "row_scales": row_scales,
    }


def _sources(weight: Weight) -> tuple[Layout, list[Rows]]:
    if isinstance(weight, DenseWeight):
        return float_layout(_FLOATS[weight.values.dtype]), [(weight.values,)]
    if isinstance(weight, QuantizedWeight):
        groups, rest = divmod(weight.columns, weight.group_size)
        sizes = GROUP_SIZES if weight.bits >= 4 else GROUP_SIZES[1:]
        require(weight.group_size in sizes and not rest, "the columns are not whole groups of a known size")
        halves = [part.contiguous() for part in (weight.scales, weight.offsets) if part is not None]
        rows = (
            checked(weight.codes.contiguous(), *weight.codes.shape, dtype=torch.uint8),
            *(checked(part, weight.outputs, groups, dtype=torch.float16) for part in halves),
        )
        return group_layout(weight.bits, weight.group_size, weight.offsets is not None), [rows]

    kind, size = weight.kind, weight.scale_columns
    pieces = [_checked_blocks(weight, piece) for piece in weight.pieces]
    if not size or weight.scales is None:
        return float_layout("float8") if kind.float_codes else block_layout(kind), [(piece,) for piece in pieces]
    require(kind.float_codes and size % 16 == 0 and size <= MOST_SCALE_COLUMNS, "such blocks of scales have no kernel")
    scales = checked(weight.scales.contiguous(), weight.outputs, -(-weight.columns // size))
    return float_layout("float8", size), list(zip(pieces, torch.split(scales, [*map(len, pieces)]), strict=True))


def _pack_rows(rows: Rows, first_row: int, common: dict[str, object]) -> native.Pack:
    arrays = {name: part.contiguous() for name, part in zip(("values", "scales", "offsets"), rows, strict=False)}
    row_bytes = tuple(part.shape[1] * part.element_size() for part in rows)
    return native.Pack(first_row=first_row, rows=rows[0].shape[0], row_bytes=row_bytes, **arrays, **common)


def _checked_blocks(weight: BlockWeight, piece: Tensor) -> Tensor:
    return checked(piece, piece.shape[0], weight.kind.size(weight.columns), dtype=torch.uint8)


def _grid(layout: Layout) -> Tensor | None:
    return None if layout.grid is None else torch.from_numpy(layout.grid)


def _row_scales(weight: Weight) -> Tensor | None:
    if not isinstance(weight, BlockWeight) or weight.scales is None or weight.scale_columns:
        return None
    return checked(weight.scales.contiguous(), weight.outputs, 1).flatten()


def _by_matrix(values: Tensor | None, count: int, outputs: int) -> Sequence[Tensor | None]:
    return [None] * count if values is None else checked(values.contiguous(), count * outputs).chunk(count)


def _order(weight: Weight) -> Tensor | None:
    if weight.order is None:
        require(weight.columns == weight.inputs, "the columns are not the inputs, and there is no order")
        return None
    require(int(weight.order.max()) < weight.inputs, "the order names an input that does not exist")
    return checked(weight.order.contiguous(), weight.columns, dtype=torch.int32)
