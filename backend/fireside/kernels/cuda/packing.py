"""Lays a weight out as the records of csrc/cuda/record.cuh."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fireside.errors import ModelError
from fireside.kernels.cuda.target import ceil_div
from fireside.kernels.interface import Activation
from fireside.kernels.weights import DenseWeight, QuantizedWeight, unpack_nibbles

TILE_OUTPUTS = 16
STEP_COLUMNS = 128
MOST_COLUMNS = 49152  # a row of the input must fit in the shared memory of any card
_PACKED_AT_ONCE = 2**24  # weights; bounds the memory that packing takes


class Layout(NamedTuple):
    """Everything about a matrix that its kernels are compiled for."""

    bits: int
    group_size: int
    offsets: bool
    ordered: bool
    bias: bool
    gate: Activation | None
    inputs: int
    outputs: int  # half of the rows, if gated
    tiles: int
    steps: int

    @property
    def columns(self) -> int:
        return self.steps * STEP_COLUMNS

    @property
    def record_bytes(self) -> int:
        factors = STEP_COLUMNS // self.group_size * (1 + self.offsets) if self.bits < 16 else 0
        return TILE_OUTPUTS * (STEP_COLUMNS * self.bits // 8 + 2 * factors)


@dataclass(frozen=True)
class CudaMatrix:
    layout: Layout
    records: Tensor  # [tiles, steps, record_bytes], uint8
    bias: Tensor | None  # float32, for each packed row
    input_columns: Tensor | None  # [inputs], 16 bits: the column that multiplies each, or -1

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.records, self.bias, self.input_columns) if part is not None)


def layout_of(weight: DenseWeight | QuantizedWeight, gate: Activation | None) -> Layout:
    if isinstance(weight, DenseWeight):
        columns, form = weight.inputs, (16, STEP_COLUMNS, False, False)
    else:
        columns = weight.columns
        form = (weight.bits, weight.group_size, weight.offsets is not None, weight.order is not None)
    if columns > MOST_COLUMNS:
        raise ModelError(
            f"The CUDA kernels take matrices of up to {MOST_COLUMNS:,} inputs, not {columns:,}. Use a CPU."
        )
    outputs = weight.outputs // 2 if gate else weight.outputs
    tiles, steps = ceil_div(weight.outputs, TILE_OUTPUTS), ceil_div(columns, STEP_COLUMNS)
    return Layout(*form, weight.bias is not None, gate, weight.inputs, outputs, tiles, steps)


def pack(weight: DenseWeight | QuantizedWeight, gate: Activation | None, device: torch.device) -> CudaMatrix:
    layout = layout_of(weight, gate)
    with torch.cuda.stream(_weights_stream(device)):
        records = torch.empty(layout.tiles, layout.steps, layout.record_bytes, dtype=torch.uint8, device=device)
    rows = _source_rows(layout, device)
    if isinstance(weight, DenseWeight):
        parts, input_columns = [weight.values], None
    else:
        parts = [weight.codes, weight.scales, *([] if weight.offsets is None else [weight.offsets])]
        input_columns = _input_columns(weight, device)
    parts = [part.to(device) for part in parts]

    tiles_at_once = ceil_div(_PACKED_AT_ONCE, TILE_OUTPUTS * layout.columns)
    for some_records, some_rows in zip(
        torch.split(records, tiles_at_once), torch.split(rows, tiles_at_once), strict=True
    ):
        values, *factors = (part[some_rows] for part in parts)
        pieces = [_codes(values, layout), _factors(factors, layout)] if factors else [_dense(values, layout)]
        torch.cat([piece.flatten(2).view(torch.uint8) for piece in pieces], dim=2, out=some_records)
    bias = None if weight.bias is None else weight.bias.to(device)[rows.flatten()]
    return CudaMatrix(layout, records, bias, input_columns)


@cache
def _weights_stream(device: torch.device) -> torch.cuda.Stream:
    """Nothing runs on it. PyTorch pools memory by stream, so weights cannot settle in the gaps that packing leaves."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _source_rows(layout: Layout, device: torch.device) -> Tensor:
    """[tiles, 16]: the weight's row for each packed one. The last is repeated to fill its tile."""
    per_tile = TILE_OUTPUTS // 2 if layout.gate else TILE_OUTPUTS
    rows = torch.arange(layout.tiles * per_tile, device=device).clamp(max=layout.outputs - 1).view(-1, per_tile)
    return torch.cat((rows, rows + layout.outputs), dim=1) if layout.gate else rows


def _input_columns(weight: QuantizedWeight, device: torch.device) -> Tensor | None:
    if weight.order is None:
        return None
    (used,) = torch.where(weight.order >= 0)
    return torch.full((weight.inputs,), -1).index_copy_(0, weight.order[used].long(), used).to(device, torch.int16)


# In a 16 x 16 operand, lane 4g + t holds rows g + 8r and columns 8c + 2t + e, for r, c and e of 0 and 1.
# The functions below take [tiles, 16, ...] and name a record's axes with those letters.


def _dense(values: Tensor, layout: Layout) -> Tensor:
    values = _padded(values.bfloat16(), layout.columns).reshape(-1, 2, 8, layout.steps, 8, 2, 4, 2)
    return torch.einsum("Trgs vcte -> Ts v gt cre", values)


def _codes(codes: Tensor, layout: Layout) -> Tensor:
    """A vector v is four words: slices w, each of planes p. A word's nibbles are numbered e, c, r."""
    planes = unpack_nibbles(codes.flatten(0, 1))[None] if layout.bits == 4 else torch.stack((codes & 15, codes >> 4))
    count = len(planes)
    planes = _padded(planes, layout.columns).reshape(count, -1, 2, 8, layout.steps, 2 * count, 4 // count, 2, 4, 2)
    nibbles = torch.einsum("p Trgs vwcte -> r Ts v gt wp ec", planes)
    return nibbles[0] | nibbles[1] << 4


def _factors(factors: list[Tensor], layout: Layout) -> Tensor:
    """The scales and offsets f of a step's groups G."""
    groups = STEP_COLUMNS // layout.group_size
    stacked = _padded(torch.stack(factors), layout.steps * groups).reshape(len(factors), -1, 2, 8, layout.steps, groups)
    return torch.einsum("f Trgs G -> Ts g Gfr", stacked)


def _padded(values: Tensor, width: int) -> Tensor:
    return functional.pad(values, (0, width - values.shape[-1]))
