"""Splits ggml's blocks into codes, scales and offsets, so that they run without being rounded again. No torch here.

Each function takes uint8 [blocks, bytes in a block]. It gives unsigned codes, and a scale and perhaps
an offset for each group, such that a value is `scale * (code - middle) + offset`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gguf.constants import GGMLQuantizationType
from numpy.typing import NDArray

# NumPy's stubs widen a type at each shift or product, so these name only its kind.
Bytes = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Parts = tuple[Bytes, Floats, Floats | None]


def _q4_0(blocks: Bytes) -> Parts:
    return _fields(blocks[:, 2:], 4, 16), _half(blocks, 0), None


def _q4_1(blocks: Bytes) -> Parts:
    return _fields(blocks[:, 4:], 4, 16), _half(blocks, 0), _half(blocks, 2) + 8 * _half(blocks, 0)


def _q5_0(blocks: Bytes) -> Parts:
    return _five_bits(blocks[:, 2:]), _half(blocks, 0), None


def _q5_1(blocks: Bytes) -> Parts:
    return _five_bits(blocks[:, 4:]), _half(blocks, 0), _half(blocks, 2) + 16 * _half(blocks, 0)


def _q8_0(blocks: Bytes) -> Parts:
    return blocks[:, 2:] ^ 128, _half(blocks, 0), None


def _q2_k(blocks: Bytes) -> Parts:
    scales, minima = _half(blocks, 80) * (blocks[:, :16] & 15), _half(blocks, 82) * (blocks[:, :16] >> 4)
    return _fields(blocks[:, 16:80], 2, 32), scales, 2 * scales - minima


def _q3_k(blocks: Bytes) -> Parts:
    codes = _fields(blocks[:, 32:96], 2, 32) | _fields(blocks[:, :32], 1, 32) << 2
    steps = _fields(blocks[:, 96:104], 4, 8) | _fields(blocks[:, 104:108], 2, 4) << 4
    return codes, _half(blocks, 108) * (steps.astype(np.float32) - 32), None


def _q4_k(blocks: Bytes) -> Parts:
    scales, minima = _scales_and_minima(blocks)
    return _fields(blocks[:, 16:], 4, 32), scales, 8 * scales - minima


def _q5_k(blocks: Bytes) -> Parts:
    scales, minima = _scales_and_minima(blocks)
    return _fields(blocks[:, 48:], 4, 32) | _fields(blocks[:, 16:48], 1, 32) << 4, scales, 16 * scales - minima


def _q6_k(blocks: Bytes) -> Parts:
    codes = _fields(blocks[:, :128], 4, 64) | _fields(blocks[:, 128:192], 2, 32) << 4
    return codes, _half(blocks, 208) * blocks[:, 192:208].view(np.int8), None


class BlockType(NamedTuple):
    split: Callable[[Bytes], Parts]
    block_bytes: int
    bits: int
    group_size: int
    symmetric: bool

    @property
    def bits_in_memory(self) -> int:
        return 4 if self.bits <= 4 else 8

    def nbytes(self, values: int) -> int:
        return values * self.bits_in_memory // 8 + values // self.group_size * (2 if self.symmetric else 4)


BLOCK_TYPES = {
    "Q4_0": BlockType(_q4_0, 18, 4, 32, True),
    "Q4_1": BlockType(_q4_1, 20, 4, 32, False),
    "Q5_0": BlockType(_q5_0, 22, 5, 32, True),
    "Q5_1": BlockType(_q5_1, 24, 5, 32, False),
    "Q8_0": BlockType(_q8_0, 34, 8, 32, True),
    "Q2_K": BlockType(_q2_k, 84, 2, 16, False),
    "Q3_K": BlockType(_q3_k, 110, 3, 16, True),
    "Q4_K": BlockType(_q4_k, 144, 4, 32, False),
    "Q5_K": BlockType(_q5_k, 176, 5, 32, False),
    "Q6_K": BlockType(_q6_k, 210, 6, 16, True),
}


def split_rows(rows: Bytes, kind: BlockType) -> list[NDArray[Any]]:
    """[outputs, bytes in a row] as the codes, the scales and any offsets of a `QuantizedWeight`."""
    with np.errstate(all="ignore"):  # The caller checks that the scales are finite.
        codes, *factors = kind.split(rows.reshape(-1, kind.block_bytes))
        halves = [part.astype(np.float16) for part in factors if part is not None]
    codes += 2 ** (kind.bits_in_memory - 1) - 2 ** (kind.bits - 1)
    if kind.bits_in_memory == 4:
        pairs = codes.view(np.uint16)
        codes = (pairs | pairs >> 4).astype(np.uint8)
    return [part.reshape(len(rows), -1) for part in (codes, *halves)]


def type_name(number: int) -> str:
    return next((kind.name for kind in GGMLQuantizationType if kind == number), f"type {number}")


def _fields(packed: Bytes, bits: int, run: int) -> Bytes:
    """ggml's way of packing: each run of bytes holds that many values in its lowest bits, then the next above."""
    runs = np.ascontiguousarray(packed).reshape(len(packed), -1, run)
    fields = [(runs >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, axis=2).reshape(len(packed), -1)


def _five_bits(packed: Bytes) -> Bytes:
    top_bits = np.unpackbits(packed[:, :4].view(np.uint8), axis=1, bitorder="little")
    return _fields(packed[:, 4:], 4, 16) | top_bits << 4


def _half(blocks: Bytes, at: int) -> Floats:
    return blocks[:, at : at + 2].view(np.float16).astype(np.float32)


def _scales_and_minima(blocks: Bytes) -> tuple[Floats, Floats]:
    """Eight of each in 6 bits. The last four borrow their top bits from the bytes of the first four."""
    scales, minima, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    return (
        _half(blocks, 0) * np.hstack((scales & 63, rest & 15 | scales >> 6 << 4)),
        _half(blocks, 2) * np.hstack((minima & 63, rest >> 4 | minima >> 6 << 4)),
    )
