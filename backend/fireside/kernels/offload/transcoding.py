"""Finds where each bit of a GPU's tiles lies in the CPU's strips, so that RAM need hold a matrix only once.

Both backends pack by moving bits, and both keep a band of 16 outputs together. So neither layout is described here.
Bit i of a band is set in the j-th of some probes if bit j of i + 1 is, and the packed probes spell out where it went.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fireside.kernels.weights import BlockWeight, Weight, take_rows

BAND_OUTPUTS = 16

Pack = Callable[[Weight, int], Tensor]  # so many equal matrices, to uint8 [matrices, the bytes of a band] in RAM


class Moves(NamedTuple):
    """Word w of a band of tiles is inverted[w], xored with masks[m, w] of a rotated word of the strips for each m."""

    sources: NDArray[np.uint32]  # [moves, words]: 32 times the index of that word, plus its left rotation
    masks: NDArray[np.uint32]
    inverted: NDArray[np.uint32]


def find_moves(weight: Weight, gated: bool, to_strips: Pack, to_tiles: Pack) -> Moves:
    """For any matrix of this format and width. A gated band's strips are those of its gates and then of its ups."""
    probes, count = _probes(weight, BAND_OUTPUTS << gated)
    (in_strips, flipped), (in_tiles, inverted) = (_origins(pack(probes, count)) for pack in (to_strips, to_tiles))
    places = np.full(1 << count - 1, -1, np.int32)
    places[in_strips] = np.arange(len(in_strips))
    used, sources = in_tiles > 0, places[in_tiles]
    assert (sources[used] >= 0).all(), "packing does more than move bits"
    inverted ^= flipped[sources] & used

    sources = sources.reshape(-1, 32)
    left = np.where(used.reshape(-1, 32), sources & ~31 | (np.arange(32, dtype=np.int32) - sources) & 31, -1)
    moves, masks = [], []
    while (move := left.max(1)).max() >= 0:
        taken = (left == move[:, None]) & (left >= 0)
        left[taken] = -1
        moves.append(move.clip(min=0))
        masks.append(_words(taken))
    return Moves(np.array(moves, np.uint32), np.array(masks), _words(inverted))


def _probes(weight: Weight, rows: int) -> tuple[Weight, int]:
    """Matrices of so many rows, one after another, and how many. The first is all zeros."""
    band = take_rows(weight, torch.zeros(rows, dtype=torch.int64))
    arrays = _packed_arrays(band)
    widths = [array.shape[1] * array.element_size() for array in arrays.values()]
    numbers = np.arange(1, 8 * rows * sum(widths) + 1, dtype=np.int32)
    planes = [np.packbits(numbers & 1 << place > 0, bitorder="little") for place in range(len(numbers).bit_length())]
    stored = torch.from_numpy(np.stack([np.zeros_like(planes[0]), *planes])).view(-1, sum(widths))
    parts: dict[str, Any] = {
        name: part.contiguous().view(array.dtype)
        for (name, array), part in zip(arrays.items(), torch.split(stored, widths, dim=1), strict=True)
    }
    if isinstance(band, BlockWeight):
        parts = {"scales": None} | parts | {"pieces": (parts["pieces"],)}
    return replace(band, bias=None, **parts), len(planes) + 1


def _packed_arrays(weight: Weight) -> dict[str, Tensor]:
    """Those whose bits go into strips and tiles, by their fields' names."""
    arrays = {name: getattr(weight, name, None) for name in ("values", "codes", "scales", "offsets")}
    if isinstance(weight, BlockWeight):
        arrays = {"pieces": weight.blocks, "scales": weight.scales if weight.scale_columns else None}
    return {name: array for name, array in arrays.items() if array is not None}


def _origins(packed: Tensor) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """For each bit of a packed band: its number in the probes, or 0 if it is padding, and whether it is inverted."""
    zeros, *planes = packed.numpy()
    numbers = np.zeros(8 * len(zeros), np.int32)
    for plane in reversed(planes):
        numbers <<= 1
        numbers |= np.unpackbits(plane ^ zeros, bitorder="little")
    return numbers, np.unpackbits(zeros, bitorder="little")


def _words(bits: NDArray[Any]) -> NDArray[np.uint32]:
    return np.packbits(bits, bitorder="little").view(np.uint32)
