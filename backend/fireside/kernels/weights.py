"""The in-memory weights that every checkpoint reader produces and every backend packs."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from fireside.kernels.block_type import PARITY, Bits, BlockType, fields

GROUP_SIZES = (16, 32, 64, 128)
MOST_SCALE_COLUMNS = 256
ROW_FIELDS = ("values", "codes", "scales", "offsets", "bias")  # those of a weight with a row for each output


@dataclass(frozen=True)
class DenseWeight:
    values: Tensor  # [outputs, inputs], float16 or bfloat16
    bias: Tensor | None = None  # [outputs], float32
    order: ClassVar[None] = None

    @property
    def outputs(self) -> int:
        return self.values.shape[0]

    @property
    def inputs(self) -> int:
        return self.values.shape[1]

    columns = inputs

    def expand(self) -> Tensor:
        """The matrix as float32 [outputs, inputs]."""
        return self.values.float()


@dataclass(frozen=True)
class QuantizedWeight:
    """A matrix whose values are `scale * (code - 2**(bits - 1)) + offset`, a scale and offset to a group.

    Stored column `c` multiplies input `order[c]`, or nothing where that is -1. So act-order, odd
    group sizes and a short last group all reach the kernels as whole groups of a size they know.
    Without `order`, the columns are the inputs.
    """

    bits: int  # 2, 3, 4 or 8
    group_size: int  # one of GROUP_SIZES, and not 16 below 4 bits; divides the columns
    inputs: int
    codes: Tensor  # [outputs, columns * bits / 8], uint8; each row is a stream of bits, the lowest first
    scales: Tensor  # [outputs, groups], float16; may be negative or zero
    offsets: Tensor | None = None  # like scales; None when symmetric, which saves reading them
    order: Tensor | None = None  # [columns], int32
    bias: Tensor | None = None  # [outputs], float32

    @property
    def outputs(self) -> int:
        return self.codes.shape[0]

    @property
    def columns(self) -> int:
        return self.codes.shape[1] * 8 // self.bits

    def expand(self) -> Tensor:
        """The matrix as float32 [outputs, inputs]."""
        groups: Tensor = self.unpacked().view(self.outputs, -1, self.group_size).float() - 2 ** (self.bits - 1)
        groups *= self.scales[..., None]
        if self.offsets is not None:
            groups += self.offsets[..., None]
        return _by_input(groups.flatten(1), self.order, self.inputs)

    def unpacked(self) -> Tensor:
        """The codes as uint8 [outputs, columns]."""
        if self.bits >= 4:
            return unpack_nibbles(self.codes) if self.bits == 4 else self.codes
        return read_fields(self.codes.reshape(-1, self.bits), fields(0, 8, self.bits)).byte().view(self.outputs, -1)


@dataclass(frozen=True)
class BlockWeight:
    """A matrix in the blocks of a GGUF file, or in FP8, times any further `scales`."""

    kind: BlockType
    inputs: int
    # Runs of rows, each uint8 [rows, bytes in a row]. Fusing lists them, so they reach a backend still mapped.
    pieces: tuple[Tensor, ...]
    scales: Tensor | None = None  # float32: [outputs, 1], or for FP8 also [outputs, columns / scale_columns] rounded up
    scale_columns: int | None = None  # a multiple of 16, up to MOST_SCALE_COLUMNS; None where a scale covers its row
    order: Tensor | None = None  # as in QuantizedWeight; only a rank whose inputs end inside a block has one
    bias: Tensor | None = None  # [outputs], float32

    @property
    def blocks(self) -> Tensor:
        """All the rows; a copy if there are several pieces."""
        return torch.cat(self.pieces) if len(self.pieces) > 1 else self.pieces[0]

    @property
    def outputs(self) -> int:
        return sum(piece.shape[0] for piece in self.pieces)

    @property
    def columns(self) -> int:
        return self.pieces[0].shape[1] // self.kind.nbytes * self.kind.values

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.pieces, self.scales, self.order, self.bias) if part is not None)

    def expand(self) -> Tensor:
        """The matrix as float32 [outputs, inputs]."""
        levels, scales, offsets = self.decode()
        groups = levels.view(*scales.shape, -1) * scales[..., None]
        stored = (groups if offsets is None else groups + offsets[..., None]).flatten(1)
        if self.scales is not None:
            stored *= self.scales.repeat_interleave(self.scale_columns or self.columns, dim=1)[:, : self.columns]
        return _by_input(stored, self.order, self.inputs)

    def decode(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """What the blocks hold, in float32: levels [outputs, columns], and a scale and any offset for each group."""
        kind, blocks = self.kind, self.blocks.reshape(-1, self.kind.nbytes)
        if kind.inverted is not None:
            blocks = blocks.clone()
            for bit in kind.inverted.flatten().tolist():
                blocks[:, bit // 8] ^= 1 << bit % 8
        levels = _levels(kind, blocks).view(self.outputs, -1)
        if kind.scales is None:
            return levels, levels.new_ones(self.outputs, 1), None
        scales, offsets = _as_scales(read_fields(blocks, kind.scales), kind.scale_format), None
        if kind.sub_scales is not None:
            scales = scales * (read_fields(blocks, kind.sub_scales) * kind.sub_scale_line[0] + kind.sub_scale_line[1])
        if kind.offsets is not None:
            offsets = _as_scales(read_fields(blocks, kind.offsets), "float16")
            offsets = offsets if kind.sub_offsets is None else -offsets * read_fields(blocks, kind.sub_offsets)
        return levels, scales.view(self.outputs, -1), None if offsets is None else offsets.view(self.outputs, -1)


Weight = DenseWeight | QuantizedWeight | BlockWeight
Embedding = Tensor | BlockWeight  # [vocabulary, width], in 16 bits or in blocks


def take_rows(weight: Weight, rows: Tensor | slice) -> Weight:
    parts: dict[str, Any] = {
        name: part[rows] for name in ROW_FIELDS if (part := getattr(weight, name, None)) is not None
    }
    if isinstance(weight, BlockWeight):
        parts["pieces"] = (weight.blocks[rows],)
    return replace(weight, **parts)


def split_rows(weight: Weight, count: int) -> list[Weight]:
    """`count` equal matrices, which view the weight's rows."""
    if isinstance(weight, BlockWeight):
        weight = replace(weight, pieces=(weight.blocks,))
    size = weight.outputs // count
    return [take_rows(weight, slice(index * size, (index + 1) * size)) for index in range(count)]


def embedding_rows(table: Embedding, tokens: Tensor) -> Tensor:
    """float32 [*tokens.shape, width]."""
    if isinstance(table, Tensor):
        return table[tokens].float()
    return take_rows(table, tokens.flatten()).expand().view(*tokens.shape, -1)


def read_fields(blocks: Tensor, bits: Bits) -> Tensor:
    """uint8 [blocks, bytes] as int32 [blocks, fields]."""
    values = blocks.new_zeros(len(blocks), len(bits), dtype=torch.int32)
    for place, positions in enumerate(torch.from_numpy(bits).to(blocks.device).T):
        values.add_(blocks.index_select(1, positions // 8) >> (positions % 8).byte() & 1, alpha=1 << place)
    return values


def unpack_nibbles(packed: Tensor) -> Tensor:
    """uint8 [rows, columns / 2], as [rows, columns] holding 0 to 15."""
    return torch.stack((packed & 15, packed >> 4), dim=-1).flatten(1)


def _by_input(stored: Tensor, order: Tensor | None, inputs: int) -> Tensor:
    if order is None:
        return stored
    used = order >= 0
    return stored.new_zeros(len(stored), inputs).index_copy_(1, order[used].long(), stored[:, used])


def _levels(kind: BlockType, blocks: Tensor) -> Tensor:
    if kind.float_codes:
        return blocks.view(torch.float8_e4m3fn).float()
    codes = read_fields(blocks, kind.codes)
    if kind.trit_powers is not None:
        codes = (codes * codes.new_tensor(kind.trit_powers) & 255) * 3 >> 8
    if kind.grid is not None and kind.signs is not None:
        signs = read_fields(blocks, kind.signs.clip(min=0)).repeat_interleave(kind.values // len(kind.signs), dim=1)
        if (kind.signs == PARITY).any():
            signs[:, 7::8] = signs.view(len(blocks), -1, 8)[..., :7].sum(2) & 1
        codes = codes.new_tensor(kind.grid)[codes].flatten(1) | signs << kind.code_bits - 1
    return (codes.new_tensor(kind.levels)[codes] if kind.levels else codes - kind.zero).float()


def _as_scales(stored: Tensor, scale_format: str) -> Tensor:
    if scale_format == "e8m0":
        return torch.where(stored < 2, 1 << stored.clamp(max=1) + 21, stored - 1 << 23).view(torch.float32)
    if scale_format == "e4m3":  # ggml ignores the sign, and reads NaN as 0
        return (stored & 127).byte().view(torch.float8_e4m3fn).float().nan_to_num(0) / 2
    return stored.short().view(torch.float16).float()
