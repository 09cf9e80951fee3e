"""Joins matrices that share an input, without touching a value."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fireside.kernels.weights import ROW_FIELDS, BlockWeight, DenseWeight, QuantizedWeight, Weight, take_rows


def fuse(weights: Sequence[Weight]) -> list[Weight]:
    """The same rows in the same order, in as few matrices as their quantisation allows."""
    runs: list[list[Weight]] = []
    for weight in weights:
        if runs and _alike(runs[-1][0], weight):
            runs[-1].append(weight)
        else:
            runs.append([weight])
    return [_stack(run) if len(run) > 1 else run[0] for run in runs]


def fold_order(gate: Weight, up: Weight, down: Weight) -> tuple[Weight, Weight, Weight]:
    """Make gate and up write in the order that down reads, so that its act-order is free at run time."""
    if isinstance(down, QuantizedWeight) and down.order is not None and down.columns == down.inputs:
        return take_rows(gate, down.order), take_rows(up, down.order), replace(down, order=None)
    return gate, up, down


def _alike(first: Weight, second: Weight) -> bool:
    if isinstance(first, DenseWeight) and isinstance(second, DenseWeight):
        return first.values.dtype == second.values.dtype
    if isinstance(first, DenseWeight) or isinstance(second, DenseWeight):
        return False
    if first.order is None or second.order is None:
        same_order = first.order is second.order
    else:
        same_order = first.order.equal(second.order)
    return same_order and _format(first) == _format(second)


def _format(weight: QuantizedWeight | BlockWeight) -> tuple[object, ...]:
    if isinstance(weight, BlockWeight):
        return weight.kind, weight.scales is None, weight.scale_columns
    return weight.bits, weight.group_size


def _stack(weights: Sequence[Weight]) -> Weight:
    stacked: dict[str, Any] = {}
    for name in ROW_FIELDS:
        parts = [getattr(weight, name, None) for weight in weights]
        if (model := next((part for part in parts if part is not None), None)) is not None:
            # A missing bias or offset is a zero one.
            filled = [
                model.new_zeros(weight.outputs, *model.shape[1:]) if part is None else part
                for weight, part in zip(weights, parts, strict=True)
            ]
            stacked[name] = _concatenate(filled)
    if blocks := [weight for weight in weights if isinstance(weight, BlockWeight)]:
        stacked["pieces"] = tuple(piece for weight in blocks for piece in weight.pieces)
    return replace(weights[0], **stacked)


def _concatenate(parts: Sequence[Tensor]) -> Tensor:
    """On one thread. torch's would gain little on a copy, and on a busy computer they wait long for each other."""
    joined = np.concatenate([part.flatten().view(torch.uint8).numpy() for part in parts])
    return torch.from_numpy(joined).view(parts[0].dtype).view(-1, *parts[0].shape[1:])
