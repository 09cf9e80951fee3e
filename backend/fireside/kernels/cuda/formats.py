"""Maps each block type onto the code and scale formats of csrc/cuda/codes.cuh and scales.cuh.

Repacking only moves bits, so a format is a table that gives the source of each bit of a tile: its position in a row of
blocks, plus `ROW` times the row, plus `INVERT` if it is to be flipped.

In the einsums, a tile p has rows g + 8r and slices s of 16 columns 8c + 2t + e; lane 4g + t holds them; b counts bits.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fireside.kernels.block_type import PARITY, Bits, BlockType
from fireside.kernels.cuda.target import ceil_div, template

TILE_OUTPUTS = 16
TILE_COLUMNS = 128
ROW, INVERT = 1 << 16, 1 << 20


@dataclass(frozen=True, eq=False)
class Format:
    codes: str  # these two are C++ types
    scales: str
    group_size: int
    split: bool  # the four lanes of a row share out its scales
    tile_bytes: int
    super_bytes: int  # between the two tiles that share them
    lane_words: int  # of codes
    period_source_bytes: int  # of each row, for one tile or for two with their super-scales
    sources: NDArray[np.int32]  # [bit of a word, word of a period]
    codebook: NDArray[np.uint8] | None
    int8_levels: tuple[int, int] | None  # the lowest and highest, if its weights may be rounded to bytes

    @property
    def stage_bytes(self) -> int:
        """Of a tile in shared memory."""
        return self.tile_bytes + self.super_bytes

    @property
    def codebook_bytes(self) -> int:
        return 0 if self.codebook is None else self.codebook.nbytes

    def row_bytes(self, columns: int) -> int:
        """Of a row of tiles. The last ends with the last of its vectors that any column needs."""
        tiles, spare_columns = ceil_div(columns, TILE_COLUMNS), -columns % TILE_COLUMNS
        spare_vectors = spare_columns // 16 * self.lane_words // 8 // 4
        return tiles * self.tile_bytes + tiles // 2 * self.super_bytes - spare_vectors * 32 * 16


@cache
def format_of(kind: BlockType, scale_format: str | None = None, split: bool = True) -> Format:
    """`scale_format` is for those that no GGUF file has."""
    period = _Period(kind)
    group_size = TILE_COLUMNS if kind.scales is None else min(kind.group_size, TILE_COLUMNS)
    split = split and group_size < TILE_COLUMNS
    codes, code_bits, codebook = _codes(kind, period)
    scales, scale_bits, super_bits = _scales(kind, period, scale_format or kind.scale_format, split)
    first, *second = np.hstack((scale_bits, code_bits))
    return Format(
        codes=codes,
        scales=scales,
        group_size=group_size,
        split=split,
        tile_bytes=len(first) // 8,
        super_bytes=len(super_bits) // 8,
        lane_words=code_bits.shape[1] // 32 // 32,
        period_source_bytes=period.blocks * kind.nbytes,
        sources=np.concatenate((first, super_bits, *second)).reshape(-1, 32).T.astype(np.int32, order="C"),
        codebook=codebook,
        int8_levels=_int8_levels(kind),
    )


def _int8_levels(kind: BlockType) -> tuple[int, int] | None:
    """Weights of 8 bits or more would lose by it, and sign bits lack the bias that gemm_int8.cuh works from."""
    if kind.bits >= 8 or kind.code_bits == 1:
        return None
    levels = kind.levels or range(-kind.zero, (2**kind.code_bits if kind.trit_powers is None else 3) - kind.zero)
    return min(levels), max(levels)


class _Period:
    def __init__(self, kind: BlockType) -> None:
        self.tiles = max(1, kind.values // TILE_COLUMNS)
        self.blocks, self._kind = self.tiles * TILE_COLUMNS // kind.values, kind

    def sources(self, field: Bits, *axes: int, tiles: int | None = None) -> Bits:
        """[r, g, p, *axes, b]: where the field's bits are, for every row."""
        kind = self._kind
        flipped = field + INVERT * np.isin(field, [] if kind.inverted is None else kind.inverted)
        starts = ROW * np.arange(TILE_OUTPUTS)[:, None] + 8 * kind.nbytes * np.arange(self.blocks)
        positions: Bits = starts[..., None, None] + flipped
        return positions.reshape(2, 8, tiles or self.tiles, *axes, field.shape[1])


def _codes(kind: BlockType, period: _Period) -> tuple[str, Bits, NDArray[np.uint8] | None]:
    if kind.grid is not None:
        return _codebook_codes(kind, period, kind.grid)
    if kind.trit_powers is not None:
        return "TernaryCodes", _ternary_codes(kind, period), None
    bits, codes = kind.code_bits, period.sources(kind.codes, 8, 2, 4, 2)
    if kind.float_codes:
        name, lanes = "Float8Codes", np.einsum("rgp scte b -> p gt srec b", codes[:, :, :, :, ::-1])
    elif bits == 8:
        name, lanes = "ByteCodes", np.einsum("rgp scte b -> p gt srce b", codes ^ INVERT)
    elif kind.levels and bits == 4:
        low, high = kind.levels[:8], kind.levels[8:]
        if min(low) < 0:
            low, high, codes = high, low, codes ^ [0, 0, 0, INVERT]
        positive, negative = (int.from_bytes(bytes(map(abs, half)), "little") for half in (low, high))
        name = template("LookupCodes", positive, negative, max(map(abs, kind.levels)) > 63)
        lanes = np.einsum("rgp scte b -> p gt srce b", codes)
    else:
        name = (
            "SignCodes" if kind.levels else "Bfloat16Codes" if bits == 16 else template("IntegerCodes", bits, kind.zero)
        )
        halves = np.einsum("rgp scte b -> p gt e scrb", codes ^ INVERT if kind.levels else codes)
        lanes = halves.reshape(period.tiles, 8, 4, 2, -1, 16).swapaxes(3, 4)
    return name, _interleaved(lanes, 32), None


def _ternary_codes(kind: BlockType, period: _Period) -> Bits:
    """From the bytes that `packing` regroups: for each tile, three words w of fractions, and then the last digits."""
    stored = period.sources(kind.codes, 4, 4, 2)
    fractions = np.einsum("rgp wte b -> p gt wer b", stored[:, :, :, :3]).reshape(period.tiles, 32, -1)
    digits = np.einsum("rgp te b -> p gt er b", stored[:, :, :, 3, ..., :2]).reshape(period.tiles, 32, -1)
    return _interleaved(np.concatenate((fractions, digits), axis=2), 32)


def _codebook_codes(kind: BlockType, period: _Period, grid: NDArray[np.uint8]) -> tuple[str, Bits, NDArray[np.uint8]]:
    """Here a lane's columns are 4t + v, and u numbers the entries that make up a slice."""
    assert kind.signs is not None
    values, run = grid.shape[1], kind.values // len(kind.signs)
    indices = np.einsum("rgp su b -> p gu sr b", period.sources(kind.codes, 8, 16 // values))
    if run > 1:
        signs = np.einsum("rgp su b -> p gu sr b", period.sources(kind.signs, *((8, 2) if run == 8 else (4, 1))))
        sign_format, sign_owners = template("DeltaSigns", run), 8 * signs.shape[2]
    else:
        signs = np.einsum("rgp hs tv b -> p gt hv sr b", period.sources(kind.signs, 2, 4, 4, 4))
        sign_format, sign_owners = "PlainSigns", 32
        if (kind.signs == PARITY).any():
            even, odd = (each.reshape(period.tiles, 16, -1) for each in (signs[:, :, ::2], signs[:, :, 1::2, :, :3]))
            sign_format, sign_owners, signs = "ParitySigns", 16, np.concatenate((even, odd), axis=2)
    bits = np.hstack((_interleaved(signs, sign_owners), _interleaved(indices, 128 // values)))
    codebook = (64 + np.array(kind.levels)[grid]).astype(np.uint8)
    return template("CodebookCodes", kind.codes.shape[1], values, sign_format), bits, codebook


def _scales(kind: BlockType, period: _Period, scale_format: str, split: bool) -> tuple[str, Bits, Bits]:
    """The type, each tile's fields, and the super-scales. f is 0 for a scale and 1 for an offset, and G is a group."""

    def stream(*fields: Bits | None, tiles: int | None = None) -> Bits:
        stacked = np.stack([period.sources(field, -1, tiles=tiles) for field in fields if field is not None])
        ordered: Bits = np.einsum("f rgp G b -> p g G f r b", stacked)
        return ordered.reshape(tiles or period.tiles, -1)

    nothing = np.zeros((period.tiles, 0), int)
    if kind.scales is None:
        return template("Scales", "Scale::none", 0, TILE_COLUMNS, False, False), nothing, nothing[0]
    traits = (min(kind.group_size, TILE_COLUMNS), kind.offsets is not None, split)
    if period.tiles == 1:
        fields = stream(kind.scales, kind.offsets)
        if scale_format == "block":
            fields = np.tile(fields[:, :64], 2)  # those of g = 0, padded to a vector
        return template("Scales", f"Scale::{scale_format}", kind.scales.shape[1], *traits), fields, nothing[0]
    bits, fields = 0, nothing
    if kind.sub_scales is not None:
        bits, fields = kind.sub_scales.shape[1], stream(kind.sub_scales, kind.sub_offsets)
    name = template("Scales", "Scale::sub", bits, *traits, *(round(8 * term) for term in kind.sub_scale_line))
    return name, fields, stream(kind.scales, kind.offsets, tiles=1)[0]


def _interleaved(streams: Bits, owners: int) -> Bits:
    """Each tile's streams, one for each owner, as LaneBits reads them."""
    streams = streams.reshape(len(streams), owners, -1)
    words, rest = divmod(streams.shape[2], 32)
    ends = np.cumsum([32 * (words & 2), 32 * (words & 1), *[128] * (words // 4), rest])
    return np.hstack([vectors.reshape(len(streams), -1) for vectors in np.split(streams, ends, axis=2)])
