"""Chooses a format's layout in strips, and derives the moves that repack its bits. No torch here.

csrc/cpu/strips.h and unpack.cpp describe the layouts. A record is built here as a list of vectors, each of which is the
source position of every bit of a lane.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fireside.kernels.block_type import PARITY, Bits, BlockType, fields

FORMATS = {name: index for index, name in enumerate(["int4", "int8", "float16", "bfloat16", "float8", "blocks"])}
_SCALE_FORMATS = ["float16", "e8m0", "e4m3"]
_FLOAT_COLUMNS = 16
_GRID_ORDER = np.array([0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15])  # kGridOrder


@dataclass(frozen=True, eq=False)
class Layout:
    shape: dict[str, Any]  # the fields of a native Shape that do not depend on a matrix's size
    moves: NDArray[np.uint32]  # see csrc/cpu/repack.h
    block_bytes: tuple[int, ...]  # what a record takes from each source array, each of which starts a new word
    grid: NDArray[np.uint16] | None = None


@cache
def float_layout(name: str, scale_columns: int | None = None) -> Layout:
    width, columns = 8 if name == "float8" else 16, scale_columns or _FLOAT_COLUMNS
    scale = [*fields(width * columns, 1, 32)] if scale_columns else []
    shape = {"format": FORMATS[name], "record_columns": columns, "group_size": scale_columns or 0}
    return _layout(shape, [*scale, *fields(0, columns, width)], (columns * width // 8, 4))


@cache
def group_layout(bits: int, group_size: int, has_offsets: bool) -> Layout:
    """For a `QuantizedWeight`, whose codes, scales and offsets are three arrays."""
    code_bits = group_size * bits
    codes, (scales, offsets) = fields(0, group_size, bits), fields(code_bits, 2, 16, 32)[:, None]
    kind = BlockType(
        "", bits, group_size, 0, codes, scales, offsets=offsets if has_offsets else None, zero=2 ** (bits - 1)
    )
    return _integer_layout(kind, (code_bits // 8, 2, 2), in_place=bits in (4, 8))


@cache
def block_layout(kind: BlockType, for_embedding: bool = False) -> Layout:
    in_place = (kind.code_bits, kind.zero) in ((4, 8), (8, 128)) and not for_embedding
    return _integer_layout(kind, (kind.nbytes,), in_place)


def _integer_layout(kind: BlockType, block_bytes: tuple[int, ...], in_place: bool) -> Layout:
    assert kind.scales is not None
    levels = kind.levels or [code - kind.zero for code in range(2**kind.code_bits)]
    shape: dict[str, Any] = {
        "format": FORMATS[f"int{kind.code_bits}" if in_place else "blocks"],
        "record_columns": kind.values,
        "group_size": kind.group_size,
        "has_offsets": kind.offsets is not None,
        "scale_format": _SCALE_FORMATS.index(kind.scale_format),
        "sub_scale_bits": 0 if kind.sub_scales is None else kind.sub_scales.shape[1],
        "sub_scale_step": kind.sub_scale_line[0],
        "first_sub_scale": kind.sub_scale_line[1],
        "code_bits": kind.code_bits,
        "ternary": kind.trit_powers is not None,
        "has_levels": kind.levels is not None,
        "levels": kind.levels or (),
        "zero": -min(levels),
        "top": max(levels) - min(levels),
    }
    record = [*kind.scales] if kind.scale_format == "float16" else _stream(kind.scales)
    record += [] if kind.offsets is None else [*kind.offsets]
    record += [vector for part in (kind.sub_scales, kind.sub_offsets) if part is not None for vector in _stream(part)]
    grid = None
    if kind.grid is not None and kind.signs is not None:
        signs, grid = _signs(kind.signs[:, 0]), _grid(kind.grid)
        record += [*_indices(kind.codes), *signs]
        shape |= {"index_bits": kind.codes.shape[1], "sign_bits": sum(map(len, signs))}
    elif kind.trit_powers is not None:
        record += _stream(kind.codes[kind.trit_powers == 1])
    elif in_place:
        record += _planes(kind.codes, 2 * kind.code_bits)
    else:
        record += [vector for run in np.split(kind.codes, kind.values // 32) for vector in _planes(run, 8)]
    return _layout(shape, record, block_bytes, kind.inverted, grid)


def _stream(bits: Bits) -> list[Bits]:
    words, rest = np.split(bits.flatten(), [bits.size // 32 * 32])
    return [*words.reshape(-1, 32), *rest.reshape(-1, 8)]


def _planes(bits: Bits, slot: int) -> list[Bits]:
    """Consecutive fields fill the slots of a word, and the next ones lie above them in the same slots."""
    if not bits.size:
        return []
    low = 1 << bits.shape[1].bit_length() - 1
    words = bits[:, :low].reshape(-1, slot // low, 32 // slot, low).swapaxes(1, 2).reshape(-1, 32)
    return [*words, *_planes(bits[:, low:], slot)]


def _indices(indices: Bits) -> list[Bits]:
    """A word's two entries cover the same columns of neighbouring runs of 8."""
    return _planes(indices.reshape(16, 2, -1, indices.shape[1]).swapaxes(1, 2).reshape(indices.shape), 16)


def _grid(grid: NDArray[np.uint8]) -> NDArray[np.uint16]:
    values = grid.shape[1]
    columns = _GRID_ORDER.reshape(4, 4)[: values // 2, :2].T.flatten()  # by byte, and then by step
    entries: NDArray[np.uint16] = (grid[:, columns] << np.arange(0, 16, 16 // values)).sum(1).astype(np.uint16)
    return entries


def _signs(signs: Bits) -> list[Bits]:
    if len(signs) == 8:
        return _stream(signs.repeat(2))
    if len(signs) == 32:
        return _stream(signs.reshape(16, 2).T)
    words = signs.reshape(2, 8, 16)[..., _GRID_ORDER].swapaxes(1, 2).reshape(2, 4, 4, 8)  # half, step, byte, run
    if (signs != PARITY).all():
        return _stream(words)
    return [*_stream(words[:, :3]), *_stream(words[:, 3, ::2].swapaxes(0, 1))]


def _layout(
    shape: dict[str, Any],
    record: Sequence[Bits],
    block_bytes: tuple[int, ...],
    inverted: Bits | None = None,
    grid: NDArray[np.uint16] | None = None,
) -> Layout:
    flipped, moves = set() if inverted is None else set(inverted.flatten().tolist()), []
    for vector in record:
        sources = list(enumerate(vector.tolist()))
        masks: dict[tuple[int, int], int] = defaultdict(int)
        for place, source in sources:
            masks[source // 32, (place - source) % 32] |= 1 << place
        moves += [len(sources) // 8, sum(1 << place for place, source in sources if source in flipped), len(masks)]
        moves += [number for move, mask in masks.items() for number in (*move, mask)]
    record_bytes = sum(map(len, record)) // 8
    return Layout(shape | {"record_bytes": record_bytes}, np.array([*moves, 0], np.uint32), block_bytes, grid)
