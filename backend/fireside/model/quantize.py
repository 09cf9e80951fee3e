"""Rounds a 16-bit matrix to symmetric groups of 4 or 8 bits."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fireside.kernels.weights import DenseWeight, QuantizedWeight

RECIPE = 1  # keys cached results, so raise it with any change to them
GROUP_SIZE = 32

_BLOCK_VALUES = 2**17  # rounded at a time, so that the search runs in the processor's cache

Floats = NDArray[np.float32]


def quantized_bytes(outputs: int, inputs: int, bits: int) -> int:
    return outputs * -(-inputs // GROUP_SIZE) * (GROUP_SIZE * bits // 8 + 2)


def quantize(weight: DenseWeight, bits: int) -> QuantizedWeight:
    padding = -weight.inputs % GROUP_SIZE
    values = functional.pad(weight.values, (0, padding)) if padding else weight.values
    outputs, columns = values.shape
    raw, middle = values.view(torch.uint16).numpy(), 2 ** (bits - 1)
    codes = np.empty((outputs, columns * bits // 8), np.uint8)
    scales = np.empty((outputs, columns // GROUP_SIZE), np.float16)
    step = max(1, _BLOCK_VALUES // columns)

    def round_rows(start: int) -> None:
        rows = slice(start, start + step)
        groups = _widen(raw[rows].reshape(-1, GROUP_SIZE).T, values.dtype)
        chosen = (_peaks(groups) / -middle).astype(np.float16)
        steps = np.rint(groups * _inverse(chosen.astype(np.float32))).clip(-middle, middle - 1)
        unsigned = (steps + middle).astype(np.uint8)
        packed = unsigned[0::2] | unsigned[1::2] << 4 if bits == 4 else unsigned
        codes[rows] = packed.T.reshape(-1, codes.shape[1])
        scales[rows] = chosen.reshape(-1, scales.shape[1])

    # Threads with a block each, rather than torch's, which all wait for one that another program displaced.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(round_rows, range(0, outputs, step)))
    order = functional.pad(torch.arange(weight.inputs, dtype=torch.int32), (0, padding), value=-1) if padding else None
    return QuantizedWeight(
        bits, GROUP_SIZE, weight.inputs, torch.from_numpy(codes), torch.from_numpy(scales), None, order, weight.bias
    )


def _widen(raw: NDArray[np.uint16], dtype: torch.dtype) -> Floats:
    if dtype == torch.float16:
        return raw.view(np.float16).astype(np.float32, order="C")
    widened: Floats = (raw.astype(np.uint32, order="C") << 16).view(np.float32)
    return widened


def _peaks(groups: Floats) -> Floats:
    """Each group's value of the greatest size, with its sign."""
    low, high = groups.min(0), groups.max(0)
    return np.where(high > -low, high, low)


def _inverse(scales: Floats) -> Floats:
    inverse: Floats = np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)
    return inverse
