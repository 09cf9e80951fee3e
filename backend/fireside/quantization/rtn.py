"""Rounds a 16-bit matrix to symmetric groups of 4 or 8 bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fireside.cores import usable_cores
from fireside.errors import DeviceError
from fireside.kernels.cpu.library import Library
from fireside.kernels.cpu.rounding import round_groups
from fireside.kernels.weights import DenseWeight, QuantizedWeight

GROUP_SIZE = 32

# The steps from zero at which a group's largest value is tried. Thirty-seven tries did under 1% better.
REACHES = (8.0, 7.0, 7.5, 8.5, 9.0)
_REFERENCE_ROWS = 256  # rounded at a time, which bounds the memory


@dataclass(frozen=True)
class Emphasis:
    """What is known of how a matrix is used. All are float32."""

    importance: Tensor  # [inputs]: the weight of a squared error in each column, once scaled
    columns: Tensor  # [inputs]: scales the columns before rounding
    rows: Tensor  # [outputs]: scales the rows and the bias


def quantized_bytes(outputs: int, inputs: int, bits: int) -> int:
    return outputs * -(-inputs // GROUP_SIZE) * (GROUP_SIZE * bits // 8 + 2)


def quantize(weight: DenseWeight, bits: int, emphasis: Emphasis | None = None) -> QuantizedWeight:
    """With `emphasis`, the scaled matrix is rounded, and each group's scale is searched for."""
    padding = -weight.inputs % GROUP_SIZE
    values = functional.pad(weight.values, (0, padding)) if padding else weight.values
    parts, bias = [], weight.bias
    if emphasis:
        parts = [
            *(functional.pad(part, (0, padding)) for part in (emphasis.importance, emphasis.columns)),
            emphasis.rows,
        ]
        bias = None if bias is None else bias * emphasis.rows
    try:
        codes, scales = round_groups(Library(None, usable_cores()), values, bits, parts, REACHES)
    except DeviceError:  # The kernels have not been built.
        codes, scales = round_in_torch(values, bits, parts)
    order = functional.pad(torch.arange(weight.inputs, dtype=torch.int32), (0, padding), value=-1) if padding else None
    return QuantizedWeight(bits, GROUP_SIZE, weight.inputs, codes, scales, order=order, bias=bias)


def round_in_torch(values: Tensor, bits: int, emphasis: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The reference for `round_groups`. A matrix that is not finite gets scales that are not."""
    middle, codes, scales = 2 ** (bits - 1), [], []
    for start in range(0, len(values), _REFERENCE_ROWS):
        rows = values[start : start + _REFERENCE_ROWS].float()
        if emphasis:
            rows = rows * emphasis[1] * emphasis[2][start : start + _REFERENCE_ROWS, None]
        groups = rows.view(len(rows), -1, GROUP_SIZE)
        low, high = groups.aminmax(dim=2, keepdim=True)
        peaks = high.where(high > -low, low)
        best = _search(groups, peaks, emphasis[0].view(-1, GROUP_SIZE), middle) if emphasis else peaks / -middle
        scales.append(best.half().flatten(1))
        unsigned = (_round(groups * _inverse(best.half().float()), middle) + middle).byte().flatten(1)
        codes.append(unsigned[:, ::2] | unsigned[:, 1::2] << 4 if bits == 4 else unsigned)
    return torch.cat(codes), torch.cat(scales)


def _search(groups: Tensor, peaks: Tensor, importance: Tensor, middle: int) -> Tensor:
    """The scale with the least weighted error, among those that best fit each of a few roundings."""
    best_scales, best_gains = peaks / -middle, torch.zeros_like(peaks)
    for reach in REACHES:
        # Codes reach further below zero than above, so the peak is put below.
        steps = _round(groups * (-_inverse(peaks) * (reach * middle / 8)), middle)
        overlap = (groups * importance * steps).sum(2, keepdim=True)
        scales = overlap * _inverse((steps.square() * importance).sum(2, keepdim=True))
        gains = scales * overlap  # what this scale takes off the error
        best_scales, best_gains = scales.where(gains > best_gains, best_scales), gains.maximum(best_gains)
    return best_scales


def _round(steps: Tensor, middle: int) -> Tensor:
    return steps.round().clamp(-middle, middle - 1)


def _inverse(values: Tensor) -> Tensor:
    return values.reciprocal().where(values.abs() > 1e-30, 0)
