"""Where each of ggml's quantised types keeps its bits. The codebooks come from the gguf package. No torch here."""

from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, quants

from fireside.kernels.block_type import PARITY, Bits, BlockType, fields


def _at(byte: int, count: int, width: int, stride: int | None = None) -> Bits:
    return fields(8 * byte, count, width, stride)


def _half(byte: int) -> Bits:
    return _at(byte, 1, 16)


def _runs(byte: int, count: int, width: int, run: int) -> Bits:
    """ggml's usual packing: each run of bytes holds that many fields in its lowest bits, then the next above."""
    starts = 8 * (byte + np.arange(count * width // 8)).reshape(-1, 1, run) + np.arange(0, 8, width)[:, None]
    return starts.reshape(-1, 1) + np.arange(width)


def _repeated(first: Bits, count: int, stride: int) -> Bits:
    return np.vstack([first + stride * index for index in range(count)])


def _joined(*low_to_high: Bits) -> Bits:
    return np.hstack(low_to_high)


def _with_parity(sevens: Bits) -> Bits:
    return np.pad(sevens, ((0, 0), (0, 1)), constant_values=PARITY).reshape(-1, 1)


def _k_scales() -> dict[str, Any]:
    """Eight of each in 6 bits. The last four borrow the top bits of the first four's bytes."""
    scales, offsets = (
        np.vstack((_at(byte, 4, 6, 8), _joined(_at(12, 4, 4, 8) + nibble, _at(byte, 4, 2, 8) + 6)))
        for byte, nibble in ((4, 0), (8, 4))
    )
    return {"scales": _half(0), "offsets": _half(2), "sub_scales": scales, "sub_offsets": offsets}


def _grid(source: Any, line: tuple[float, float], levels: tuple[int, ...] | None = None) -> dict[str, Any]:
    source.init_grid()
    magnitudes = [*source.grid_map, *[0] * (-len(source.grid_map) % 4)]
    return {
        "grid": np.searchsorted(source.grid_map, source.grid[0, 0]).astype(np.uint8),
        "levels": levels or (*magnitudes, *(-each for each in magnitudes)),
        "sub_scale_line": line,
    }


def _trits() -> dict[str, Any]:
    """Five digits of base 3 to a byte, in runs of 32 and 16 bytes, and then four to a byte."""
    places = [
        (byte, run, digit) for byte, run, digits in ((0, 32, 5), (32, 16, 5), (48, 4, 4)) for digit in range(digits)
    ]
    powers = [3**digit for _, run, digit in places for _ in range(run)]
    return {
        "codes": np.vstack([_at(byte, run, 8) for byte, run, _ in places]),
        "trit_powers": np.array(powers, np.uint8),
    }


_IQ4 = quants.IQ4_NL.kvalues
_FP4 = quants.MXFP4.kvalues
_IQ1 = (-7, 1, 9, 0, -9, -1, 7, 0)  # eight times -1, 0 or 1, moved up or down by an eighth
_IQ2_LINE = (1 / 4, 1 / 8)

# By the number that a GGUF file gives the type.
BLOCK_TYPES = {
    2: BlockType("Q4_0", 4, 32, 18, _runs(2, 32, 4, 16), _half(0), zero=8),
    3: BlockType("Q4_1", 4, 32, 20, _runs(4, 32, 4, 16), _half(0), offsets=_half(2)),
    6: BlockType("Q5_0", 5, 32, 22, _joined(_runs(6, 32, 4, 16), _at(2, 32, 1)), _half(0), zero=16),
    7: BlockType("Q5_1", 5, 32, 24, _joined(_runs(8, 32, 4, 16), _at(4, 32, 1)), _half(0), offsets=_half(2)),
    8: BlockType("Q8_0", 8, 32, 34, _at(2, 32, 8), _half(0), zero=128, inverted=_at(2, 32, 1, 8) + 7),
    10: BlockType(
        *("Q2_K", 2, 256, 84, _runs(16, 256, 2, 32), _half(80)),
        sub_scales=_at(0, 16, 4, 8),
        offsets=_half(82),
        sub_offsets=_at(0, 16, 4, 8) + 4,
    ),
    11: BlockType(
        *("Q3_K", 3, 256, 110, _joined(_runs(32, 256, 2, 32), _runs(0, 256, 1, 32)), _half(108)),
        sub_scales=_joined(_runs(96, 16, 4, 8), _runs(104, 16, 2, 4)),
        sub_scale_line=(1, -32),
        zero=4,
    ),
    12: BlockType("Q4_K", 4, 256, 144, _runs(16, 256, 4, 32), **_k_scales()),
    13: BlockType("Q5_K", 5, 256, 176, _joined(_runs(48, 256, 4, 32), _runs(16, 256, 1, 32)), **_k_scales()),
    14: BlockType(
        *("Q6_K", 6, 256, 210, _joined(_runs(0, 256, 4, 64), _runs(128, 256, 2, 32)), _half(208)),
        sub_scales=_at(192, 16, 8),
        sub_scale_line=(1, -128),
        zero=32,
        inverted=_at(192, 16, 1, 8) + 7,
    ),
    16: BlockType(
        *("IQ2_XXS", 2, 256, 66, _repeated(_at(2, 4, 8), 8, 64), _half(0)),
        sub_scales=_at(9, 8, 4, 64) + 4,
        signs=_with_parity(_repeated(_at(6, 4, 7), 8, 64)),
        **_grid(quants.IQ2_XXS, _IQ2_LINE),
    ),
    17: BlockType(
        *("IQ2_XS", 2, 256, 74, _at(2, 32, 9, 16), _half(0)),
        sub_scales=_at(66, 16, 4),
        signs=_with_parity(_at(2, 32, 7, 16) + 9),
        **_grid(quants.IQ2_XS, _IQ2_LINE),
    ),
    18: BlockType(
        *("IQ3_XXS", 3, 256, 98, _at(2, 64, 8), _half(0)),
        sub_scales=_at(66, 8, 4, 32) + 28,
        signs=_with_parity(_repeated(_at(66, 4, 7), 8, 32)),
        **_grid(quants.IQ3_XXS, (1 / 2, 1 / 4)),
    ),
    19: BlockType(
        *("IQ1_S", 1, 256, 50, _joined(_at(2, 32, 8), _repeated(_at(34, 4, 3), 8, 16)), _half(0)),
        sub_scales=_at(34, 8, 3, 16) + 12,
        signs=_at(34, 8, 1, 16) + 15,
        **_grid(quants.IQ1_S, _IQ2_LINE, _IQ1),
    ),
    20: BlockType("IQ4_NL", 4, 32, 18, _runs(2, 32, 4, 16), _half(0), levels=_IQ4),
    21: BlockType(
        *("IQ3_S", 3, 256, 110, _joined(_at(2, 64, 8), _at(66, 64, 1)), _half(0)),
        sub_scales=_at(106, 8, 4),
        signs=_at(74, 256, 1),
        **_grid(quants.IQ3_S, (2, 1)),
    ),
    22: BlockType(
        *("IQ2_S", 2, 256, 82, _joined(_at(2, 32, 8), _at(66, 32, 2)), _half(0)),
        sub_scales=_at(74, 16, 4),
        signs=_at(34, 256, 1),
        **_grid(quants.IQ2_S, _IQ2_LINE),
    ),
    23: BlockType(
        *("IQ4_XS", 4, 256, 136, _runs(8, 256, 4, 16), _half(0)),
        sub_scales=_joined(_at(4, 8, 4), _at(2, 8, 2)),
        sub_scale_line=(1, -32),
        levels=_IQ4,
    ),
    29: BlockType(
        *("IQ1_M", 1, 256, 56, _joined(_at(0, 32, 8), _at(32, 32, 3, 4)), (_at(48, 4, 4, 16) + 12).reshape(1, 16)),
        sub_scales=_repeated(_at(48, 4, 3), 4, 16),
        signs=_at(32, 32, 1, 4) + 3,
        **_grid(quants.IQ1_M, _IQ2_LINE, _IQ1),
    ),
    34: BlockType("TQ1_0", 1, 256, 54, scales=_half(52), zero=1, **_trits()),
    35: BlockType("TQ2_0", 2, 256, 66, _runs(0, 256, 2, 32), _half(64), zero=1),
    39: BlockType("MXFP4", 4, 32, 17, _runs(1, 32, 4, 16), _at(0, 1, 8), "e8m0", levels=_FP4),
    40: BlockType("NVFP4", 4, 64, 36, _runs(4, 64, 4, 8), _at(0, 4, 8), "e4m3", levels=_FP4),
    41: BlockType("Q1_0", 1, 128, 18, _at(2, 128, 1), _half(0), levels=(-1, 1)),
    42: BlockType("Q2_0", 2, 64, 18, _at(2, 64, 2), _half(0), zero=1),
    43: BlockType("F8_E4M3", 8, 1, 1, _at(0, 1, 8), float_codes=True),
}
BY_NAME = {kind.name: kind for kind in BLOCK_TYPES.values()}


def type_name(number: int) -> str:
    """Of any type, quantised or not, known or not."""
    if number in BLOCK_TYPES:
        return BLOCK_TYPES[number].name
    return next((kind.name for kind in GGMLQuantizationType if kind == number), f"type {number}")
