"""Describes a block format by where each bit of each field lies, so that one decoder and one repacker serve them all.

No torch here. `fireside.quantization.ggml_types` describes ggml's formats, and `BlockWeight.expand` decodes any.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# [fields, width]: the position in the block of each field's bits, least significant first. Bit 8 * i + j is bit j of
# byte i.
Bits = NDArray[np.integer[Any]]

PARITY = -1  # in `signs`: not stored, but the exclusive or of the seven before it


@dataclass(frozen=True, eq=False)
class BlockType:
    """A weight is `scale * sub_scale * level + offset` or, with sub-offsets, `... - offset * sub_offset`.

    Where a block has fewer of a field than it has values, each covers an equal run of consecutive values.
    """

    name: str
    bits: int  # as people say it
    values: int  # in a block
    nbytes: int
    codes: Bits  # one for each value, or with a grid one for each of its entries
    scales: Bits | None = None
    # The two small formats are halved, since FP4's levels are doubled to make them whole.
    scale_format: Literal["float16", "e8m0", "e4m3"] = "float16"
    sub_scales: Bits | None = None
    sub_scale_line: tuple[float, float] = (1, 0)  # the sub-scale is line[0] * field + line[1]
    offsets: Bits | None = None  # float16
    sub_offsets: Bits | None = None
    zero: int = 0  # the level is code - zero,
    levels: tuple[int, ...] | None = None  # or levels[code],
    float_codes: bool = False  # or the code read as FP8 E4M3
    grid: NDArray[np.uint8] | None = None  # [entries, 4 or 8]: the codes of consecutive values, less their top bit
    signs: Bits | None = None  # that top bit
    trit_powers: NDArray[np.uint8] | None = None  # [values]: the code is (field * power % 256) * 3 // 256
    inverted: Bits | None = None  # flipped before anything is read, which makes two's complement fields unsigned

    @property
    def group_size(self) -> int:
        """The values that share a scale."""
        finest = self.scales if self.sub_scales is None else self.sub_scales
        return self.values if finest is None else self.values // len(finest)

    @property
    def code_bits(self) -> int:
        """Of a value's code, once any grid or base 3 has been undone."""
        if self.levels:
            return (len(self.levels) - 1).bit_length()
        return self.codes.shape[1] if self.trit_powers is None else 2

    def size(self, values: int) -> int:
        """The bytes of so many values."""
        return values // self.values * self.nbytes


def fields(start: int, count: int, width: int, stride: int | None = None) -> Bits:
    """Fields that begin at bit `start` and follow each other, `stride` bits apart if they have gaps."""
    return start + np.arange(count)[:, None] * (width if stride is None else stride) + np.arange(width)
