"""Lays a weight out as the tiles of csrc/cuda/tile.cuh, on the GPU and a chunk at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fireside.errors import ModelError
from fireside.kernels.block_type import BlockType, fields
from fireside.kernels.cuda.formats import TILE_COLUMNS, TILE_OUTPUTS, Format, format_of
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import LANES, Target, ceil_div, kernel, template
from fireside.kernels.cuda.upload import CHUNK_BYTES, RowUploader
from fireside.kernels.interface import Activation
from fireside.kernels.weights import BlockWeight, DenseWeight, QuantizedWeight, Weight

REPACK = kernel("repack", 8)


class Layout(NamedTuple):
    """Everything about a matrix that its kernels are compiled for."""

    format: Format
    inputs: int
    stored_columns: int
    outputs: int  # half of the rows, if gated
    gate: Activation | None = None
    ordered: bool = False
    row_scales: bool = False
    bias: bool = False

    @property
    def tile_results(self) -> int:
        return TILE_OUTPUTS // 2 if self.gate else TILE_OUTPUTS

    @property
    def n_tiles(self) -> int:
        return ceil_div(self.outputs, self.tile_results)

    @property
    def k_tiles(self) -> int:
        return ceil_div(self.stored_columns, TILE_COLUMNS)

    @property
    def padded_inputs(self) -> int:
        return self.k_tiles * TILE_COLUMNS

    @property
    def row_bytes(self) -> int:
        """Of a row of tiles."""
        return self.format.row_bytes(self.stored_columns)

    @property
    def nbytes(self) -> int:
        return self.n_tiles * self.row_bytes

    @property
    def overrun(self) -> int:
        """The bytes past the end that are read for a last tile that is cut short."""
        return self.format.row_bytes(self.padded_inputs) - self.row_bytes

    @property
    def type_name(self) -> str:
        sizes = (self.n_tiles, self.k_tiles, self.row_bytes, self.outputs)
        flags = (self.row_scales, self.bias, self.ordered)
        return template("Layout", self.format.codes, self.format.scales, *sizes, *flags)


@dataclass(frozen=True)
class CudaMatrix:
    """`count` matrices, one after another. The tensors are the fields of `Matrix` in tile.cuh."""

    layout: Layout
    count: int
    tiles: Tensor
    row_factors: Tensor | None
    input_columns: Tensor | None  # these two are the same for all
    codebook: Tensor | None

    @property
    def fields(self) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
        return self.tiles, self.row_factors, self.input_columns, self.codebook

    @property
    def nbytes(self) -> int:
        """Without what all the matrices of a format share."""
        own = (self.tiles, self.row_factors, self.input_columns if self.codebook is None else None)
        return sum(part.nbytes for part in own if part is not None)


class _Source(NamedTuple):
    format: Format
    arrays: Sequence[Sequence[Tensor]]  # each is given as runs of rows
    as_blocks: Callable[..., Tensor]  # turns some rows of each, on the device, into the blocks that the format reads


def layout_of(weight: Weight, gate: Activation | None = None, count: int = 1) -> Layout:
    outputs = weight.outputs // count // (2 if gate else 1)
    format_ = _source(weight, outputs).format
    ordered = weight.order is not None or format_.codebook is not None
    row_scales = _row_scales(weight) is not None
    return Layout(format_, weight.inputs, weight.columns, outputs, gate, ordered, row_scales, weight.bias is not None)


def most_columns(target: Target) -> int:
    """A row of the input must fit in shared memory."""
    return 32512 if target.turing else 49152


def pack(
    queue: Queue,
    weight: Weight,
    gate: Activation | None = None,
    count: int = 1,
    allocate: Callable[[int], Tensor] | None = None,
) -> CudaMatrix:
    layout, device = layout_of(weight, gate, count), queue.device
    if layout.stored_columns > (most := most_columns(queue.target)):
        raise ModelError(f"This GPU takes matrices of up to {most:,} inputs, not {layout.stored_columns:,}. Use a CPU.")
    source, (sources, _) = _source(weight, layout.outputs), _tables(layout.format, device)
    tiles = (allocate or partial(_allocate, device))(count * layout.nbytes + layout.overrun)
    tiles[count * layout.nbytes :] = 0

    uploaders = [RowUploader(pieces, device) for pieces in source.arrays]
    rows_at_once = CHUNK_BYTES // max(layout.stored_columns, uploaders[0].row_bytes)
    row_words, period = layout.row_bytes // 4, (sources, sources.shape[1], layout.format.period_source_bytes)
    for matrices, outputs in _chunks(layout, count, rows_at_once):
        halves = range(matrices.start << bool(gate), matrices.stop << bool(gate))
        ranges = [range(half * layout.outputs + outputs.start, half * layout.outputs + outputs.stop) for half in halves]
        blocks = source.as_blocks(*(uploader.upload(ranges) for uploader in uploaders))
        n_tiles = ceil_div(len(outputs), layout.tile_results)
        target = tiles[(matrices.start * layout.n_tiles + outputs.start // layout.tile_results) * layout.row_bytes :]
        grid = (len(matrices) * n_tiles, ceil_div(row_words, REPACK.warps * LANES))
        shape = (blocks.shape[1], len(outputs), int(bool(gate)), n_tiles)
        queue.launch(REPACK, grid, blocks, *shape, *period, target, row_words)
    return matrix_in(tiles, weight, layout, count, device)


def matrix_in(tiles: Tensor, weight: Weight, layout: Layout, count: int, device: torch.device) -> CudaMatrix:
    """Gives those tiles the weight's other fields."""
    row_factors, (_, codebook) = _row_factors(weight, layout, count, device), _tables(layout.format, device)
    return CudaMatrix(layout, count, tiles, row_factors, _input_columns(weight, layout, device), codebook)


def _chunks(layout: Layout, count: int, rows_at_once: int) -> Iterator[tuple[range, range]]:
    """Some whole matrices, or some outputs of one."""
    outputs_at_once = max(1, rows_at_once // TILE_OUTPUTS) * layout.tile_results
    matrices_at_once = max(1, outputs_at_once // layout.outputs)
    for matrix in range(0, count, matrices_at_once):
        for output in range(0, layout.outputs, outputs_at_once):
            yield range(count)[matrix:][:matrices_at_once], range(layout.outputs)[output:][:outputs_at_once]


def _source(weight: Weight, outputs: int) -> _Source:
    """What is not in a file's blocks is first put in blocks of a tile's width."""
    if isinstance(weight, DenseWeight):
        return _Source(format_of(_tile_type(16)), [[weight.values]], lambda values: values.bfloat16().view(torch.uint8))
    if isinstance(weight, QuantizedWeight):
        kind = _tile_type(weight.bits, weight.group_size, 16, weight.offsets is not None)
        arrays = [[each] for each in (weight.codes, weight.scales, weight.offsets) if each is not None]
        return _Source(format_of(kind, split=False), arrays, partial(_side_by_side, kind))
    if weight.kind.trit_powers is not None:
        return _Source(format_of(_regrouped(weight.kind)), [weight.pieces], partial(_regroup_digits, weight.kind))
    if weight.scales is None or weight.scale_columns is None:
        return _Source(format_of(weight.kind), [weight.pieces], lambda blocks: blocks)

    group_size = math.gcd(weight.scale_columns, TILE_COLUMNS)
    repeats, kind = weight.scale_columns // group_size, _tile_type(8, group_size, 32)
    shared = (
        group_size == TILE_COLUMNS
        and outputs % 8 == 0
        and not weight.scales.reshape(weight.outputs // 8, 8, -1).diff(dim=1).any()
    )
    return _Source(
        format_of(kind, "block" if shared else "float32", split=False),
        [weight.pieces, [weight.scales]],
        lambda codes, scales: _side_by_side(kind, codes, scales.repeat_interleave(repeats, dim=1)),
    )


@cache
def _tile_type(bits: int, group_size: int = TILE_COLUMNS, scale_bits: int = 0, offsets: bool = False) -> BlockType:
    """A tile's codes, and then its scales and its offsets. Only FP8 has scales of 32 bits."""
    groups, codes_end = TILE_COLUMNS // group_size, TILE_COLUMNS * bits
    return BlockType(
        *("", bits, TILE_COLUMNS, (codes_end + groups * scale_bits * (1 + offsets)) // 8),
        codes=fields(0, TILE_COLUMNS, bits),
        scales=fields(codes_end, groups, scale_bits) if scale_bits else None,
        offsets=fields(codes_end + groups * scale_bits, groups, scale_bits) if offsets else None,
        zero=2 ** (bits - 1),
        float_codes=scale_bits == 32,
    )


def _side_by_side(kind: BlockType, codes: Tensor, *factors: Tensor) -> Tensor:
    code_bytes = TILE_COLUMNS * kind.bits // 8
    tiles = ceil_div(codes.shape[1], code_bytes)
    widths = (code_bytes, *[TILE_COLUMNS // kind.group_size] * len(factors))
    parts = [
        functional.pad(part, (0, tiles * width - part.shape[1])).view(torch.uint8).view(len(part), tiles, -1)
        for part, width in zip((codes, *factors), widths, strict=True)
    ]
    return torch.cat(parts, dim=2).flatten(1)


@cache
def _regrouped(kind: BlockType) -> BlockType:
    return replace(kind, nbytes=66, codes=fields(0, 64, 8), scales=fields(8 * 64, 1, 16))


def _regroup_digits(kind: BlockType, rows: Tensor) -> Tensor:
    """TQ1_0's bytes hold digits of base 3 that different lanes need. Each of these holds only one lane's."""
    assert kind.scales is not None
    blocks, places = rows.view(-1, kind.nbytes), torch.tensor(kind.codes[:, 0] // 8, device=rows.device)
    fractions = blocks[:, places] * blocks.new_tensor(kind.trit_powers)
    digits = ((fractions > 85).byte() + (fractions > 170)).view(-1, 2, 16, 8)  # [tile, 2s + c, 2t + e]
    fives = sum(digits[:, :, place:15:5].int() * 3 ** (4 - place) for place in range(5))
    codes = torch.cat((torch.as_tensor((fives * 256 + 242) // 243).byte(), digits[:, :, 15:]), dim=2)
    return torch.cat((codes.flatten(1), blocks[:, kind.scales[0, 0] // 8 :]), dim=1).view(len(rows), -1)


def _allocate(device: torch.device, nbytes: int) -> Tensor:
    with torch.cuda.stream(_weights_stream(device)):
        return torch.empty(nbytes, dtype=torch.uint8, device=device)


@cache
def _weights_stream(device: torch.device) -> torch.cuda.Stream:
    """Nothing runs on it. PyTorch pools memory by stream, so weights cannot settle in the gaps that packing leaves."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


@cache
def _tables(format_: Format, device: torch.device) -> tuple[Tensor, Tensor | None]:
    codebook = None if format_.codebook is None else torch.from_numpy(format_.codebook).to(device).contiguous()
    return torch.from_numpy(format_.sources).to(device), codebook


def _row_scales(weight: Weight) -> Tensor | None:
    return weight.scales if isinstance(weight, BlockWeight) and weight.scale_columns is None else None


def _row_factors(weight: Weight, layout: Layout, count: int, device: torch.device) -> Tensor | None:
    """[count, packed rows, any scale and any bias]."""
    if not (parts := [part.flatten().to(device) for part in (_row_scales(weight), weight.bias) if part is not None]):
        return None
    factors = torch.stack(parts, dim=1).view(count, -1, layout.outputs, len(parts))
    factors = functional.pad(factors, (0, 0, 0, -layout.outputs % layout.tile_results))
    by_tile = factors.view(count, -1, layout.n_tiles, layout.tile_results, len(parts)).transpose(1, 2)
    return by_tile.reshape(count, -1, len(parts)).contiguous()


def _input_columns(weight: Weight, layout: Layout, device: torch.device) -> Tensor | None:
    """[inputs], in 16 bits: the column that multiplies each, or -1."""
    if (order := weight.order) is None:
        return _codebook_columns(layout.inputs, device) if layout.ordered else None
    (used,) = torch.where(order >= 0)
    columns = used if layout.format.codebook is None else _codebook_order(used)
    inputs = torch.full((weight.inputs,), -1, device=order.device)
    return inputs.index_copy_(0, order[used].long(), columns).to(device, torch.int16)


@cache
def _codebook_columns(inputs: int, device: torch.device) -> Tensor:
    """One tensor for each width, by which matrices are seen to take the same input."""
    return _codebook_order(torch.arange(inputs)).to(device, torch.int16)


def _codebook_order(columns: Tensor) -> Tensor:
    """A slice's column 4t + 2c + e is multiplied as 8c + 2t + e."""
    return columns & ~14 | (columns & 2) << 2 | (columns & 12) >> 1
