"""Rounds a 16-bit matrix to symmetric groups of 4 or 8 bits."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fireside.kernels.weights import DenseWeight, QuantizedWeight

GROUP_SIZE = 32

# The steps from zero at which a group's largest value is tried. Thirty-seven tries did under 1% better.
_REACHES = (8.0, 7.0, 7.5, 8.5, 9.0)
_BLOCK_VALUES = 2**17  # rounded at a time, so that the search runs in the processor's cache

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Emphasis:
    """What is known of how a matrix is used. All are float32."""

    importance: Tensor  # [inputs]: the weight of a squared error in each column, once stretched
    columns: Tensor  # [inputs]: stretches the columns before rounding
    rows: Tensor  # [outputs]: stretches the rows and the bias


def quantized_bytes(outputs: int, inputs: int, bits: int) -> int:
    return outputs * -(-inputs // GROUP_SIZE) * (GROUP_SIZE * bits // 8 + 2)


def quantize(weight: DenseWeight, bits: int, emphasis: Emphasis | None = None) -> QuantizedWeight:
    """With `emphasis`, the stretched matrix is rounded, and each group's scale is searched for."""
    padding = -weight.inputs % GROUP_SIZE
    values = functional.pad(weight.values, (0, padding)) if padding else weight.values
    outputs, columns = values.shape
    raw, middle = values.view(torch.uint16).numpy(), 2 ** (bits - 1)
    codes = np.empty((outputs, columns * bits // 8), np.uint8)
    scales = np.empty((outputs, columns // GROUP_SIZE), np.float16)
    step = max(1, _BLOCK_VALUES // columns)
    bias = weight.bias
    if emphasis:
        importance, stretch = (
            _by_place(functional.pad(part, (0, padding)).numpy()[None]).copy()
            for part in (emphasis.importance, emphasis.columns)
        )
        bias = None if bias is None else bias * emphasis.rows

    @np.errstate(all="ignore")  # A matrix that is not finite gets scales that are not, for the caller to find.
    def round_rows(start: int) -> None:
        rows = slice(start, start + step)
        groups = _widen(_by_place(raw[rows]), values.dtype)
        if emphasis:
            groups *= stretch
            groups *= emphasis.rows.numpy()[rows, None]
            scales[rows] = _search(groups, importance, middle)
        else:
            scales[rows] = _peaks(groups) / -middle
        steps = _round(groups, _inverse(scales[rows].astype(np.float32)), middle, out=groups)
        unsigned = np.add(steps, middle, out=steps).astype(np.uint8)
        packed = unsigned[0::2] | unsigned[1::2] << 4 if bits == 4 else unsigned
        codes[rows] = packed.transpose(1, 2, 0).reshape(-1, codes.shape[1])

    # Threads with a block each, rather than torch's, which all wait for one that another program displaced.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(round_rows, range(0, outputs, step)))
    order = functional.pad(torch.arange(weight.inputs, dtype=torch.int32), (0, padding), value=-1) if padding else None
    return QuantizedWeight(
        bits, GROUP_SIZE, weight.inputs, torch.from_numpy(codes), torch.from_numpy(scales), order=order, bias=bias
    )


def _search(groups: Floats, importance: Floats, middle: int) -> Floats:
    """The scale with the least weighted error, among those that best fit each of a few roundings."""
    weighted, steps = groups * importance, np.empty_like(groups)
    peaks = _peaks(groups)
    per_step = -_inverse(peaks)  # Codes reach further below zero than above, so the peak is put below.
    best_scales, best_gains = peaks / -middle, np.zeros_like(peaks)
    for reach in _REACHES:
        _round(groups, per_step * (reach * middle / 8), middle, out=steps)
        overlap = np.einsum("prg,prg->rg", weighted, steps)
        energy = np.einsum("prg,pg->rg", np.square(steps, out=steps), importance[:, 0])
        scales = overlap * _inverse(energy)
        gains = scales * overlap  # what this scale takes off the error
        best_scales, best_gains = np.where(gains > best_gains, scales, best_scales), np.maximum(gains, best_gains)
    return best_scales


def _by_place(rows: NDArray[Any]) -> NDArray[Any]:
    """[rows, columns] as [place in the group, rows, groups], which turns a group's sums into long vector sums."""
    return rows.reshape(len(rows), -1, GROUP_SIZE).transpose(2, 0, 1)


def _widen(raw: NDArray[np.uint16], dtype: torch.dtype) -> Floats:
    if dtype == torch.float16:
        return raw.view(np.float16).astype(np.float32, order="C")
    words = raw.astype(np.uint32, order="C")
    words <<= 16  # NumPy has no bfloat16, which is the top half of a float32.
    return words.view(np.float32)


def _round(groups: Floats, per_step: Floats, middle: int, out: Floats) -> Floats:
    np.rint(np.multiply(groups, per_step, out=out), out=out)
    return out.clip(-middle, middle - 1, out=out)


def _peaks(groups: Floats) -> Floats:
    """Each group's value of the greatest size, with its sign."""
    low, high = groups.min(0), groups.max(0)
    peaks: Floats = np.where(high > -low, high, low)
    return peaks


def _inverse(values: Floats) -> Floats:
    return np.where(abs(values) > 1e-30, 1 / values, 0)
