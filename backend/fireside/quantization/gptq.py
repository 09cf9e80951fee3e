"""GPTQ (Frantar et al., 2022): rounds a column at a time, and has the columns still to come make up for each error."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fireside.quantization.grouping import pack

_BLOCK_COLUMNS = 128  # errors reach the columns beyond a block as one product
_DAMPING = 0.05  # of the Hessian's mean diagonal; keeps a short text from being fitted too closely
_CLIPPINGS = (1.0, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6)  # how much of a group's largest value the codes may span


@dataclass(frozen=True)
class Scheme:
    """Symmetric, which every GPTQ kernel reads."""

    bits: int
    group_size: int  # divides _BLOCK_COLUMNS
    act_order: bool

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1

    def as_config(self) -> dict[str, Any]:
        layout = {"quant_method": "gptq", "checkpoint_format": "gptq", "pack_dtype": "int32", "lm_head": False}
        return layout | {"bits": self.bits, "group_size": self.group_size, "desc_act": self.act_order, "sym": True}


def round_matrices(matrices: list[Tensor], hessian: Tensor, scheme: Scheme) -> list[dict[str, Tensor]]:
    """The four tensors of a GPTQ v1 file for each of some matrices [outputs, inputs] that share an input.

    `hessian` is the sum of x x^T over that input, and is on the device that does the work.
    """
    inputs = len(hessian)
    order = torch.arange(inputs, device=hessian.device)
    if scheme.act_order:  # The busiest inputs go first, while most columns are left to make up for them.
        order = hessian.diagonal().argsort(descending=True, stable=True)
    columns = torch.cat(matrices).to(hessian.device).T[order].float().contiguous()
    steps, scales = _round_columns(columns, _error_spread(hessian[order][:, order]), scheme)

    places, outputs = order.argsort(), [len(matrix) for matrix in matrices]
    codes = (steps[places] + scheme.middle).byte().cpu()
    return [
        {
            "qweight": pack(own_codes.int(), scheme.bits),
            # Version 1 stores one less than the zero point.
            "qzeros": pack(torch.full(own_scales.T.shape, scheme.middle - 1).int(), scheme.bits).T.contiguous(),
            "scales": own_scales.half().contiguous(),
            "g_idx": (places // scheme.group_size).int().cpu(),
        }
        for own_codes, own_scales in zip(
            torch.split(codes, outputs, 1), torch.split(scales.cpu(), outputs, 1), strict=True
        )
    ]


def _error_spread(hessian: Tensor) -> Tensor:
    """The upper Cholesky factor of the inverse. Its row i says how the later columns best absorb an error in i."""
    hessian = hessian / hessian.diagonal().mean().clamp(min=1e-30)
    hessian.diagonal().add_(_DAMPING)
    # Factoring in reverse order gives that factor's inverse at once, with half the work and rounding.
    factor = torch.linalg.cholesky(hessian.flip(0, 1).double()).flip(0, 1).float()
    identity = torch.eye(len(factor), device=factor.device)
    spread: Tensor = torch.linalg.solve_triangular(factor, identity, upper=True).contiguous()
    return spread


def _round_columns(columns: Tensor, spread: Tensor, scheme: Scheme) -> tuple[Tensor, Tensor]:
    """Overwrites `columns` [inputs, outputs] with whole steps, and gives them with the scales [groups, outputs]."""
    scales, pivots = [], spread.diagonal()
    for start in range(0, len(columns), _BLOCK_COLUMNS):
        end = min(start + _BLOCK_COLUMNS, len(columns))
        errors = torch.empty_like(columns[start:end])
        for index in range(start, end):
            if index % scheme.group_size == 0:
                group = slice(index, index + scheme.group_size)
                scales.append(_best_scales(columns[group], pivots[group] ** -2, scheme))
            steps = _steps(columns[index], scales[-1], scheme)
            error = torch.div(columns[index] - steps * scales[-1], pivots[index], out=errors[index - start])
            columns[index] = steps
            columns[index + 1 : end].addr_(spread[index, index + 1 : end], error, alpha=-1)
        columns[end:].addmm_(spread[start:end, end:].T, errors, alpha=-1)
    return columns, torch.stack(scales)


def _best_scales(group: Tensor, importance: Tensor, scheme: Scheme) -> Tensor:
    """For each output, the scale whose errors cost least. They are float16 numbers, as the file's will be."""
    widest = group.abs().amax(0) / (scheme.middle - 0.5)
    tries = torch.stack([widest * clipping for clipping in _CLIPPINGS]).clamp(min=2**-24).half().float()
    costs = torch.stack([importance @ (group - _steps(group, scales, scheme) * scales).square() for scales in tries])
    return tries.gather(0, costs.argmin(0, keepdim=True))[0]


def _steps(values: Tensor, scales: Tensor, scheme: Scheme) -> Tensor:
    return (values / scales).round_().clamp_(-scheme.middle, scheme.middle - 1)
