"""Turns blocks into the 4-, 8- or 16-bit weights that a backend runs, for one that has no layout for them."""

from dataclasses import replace

import torch

from fireside.kernels.weights import BlockWeight, DenseWeight, QuantizedWeight, Weight


def widened(weight: Weight) -> DenseWeight | QuantizedWeight:
    if isinstance(weight, QuantizedWeight) and weight.bits < 4:
        narrow = weight.unpacked() + (8 - 2 ** (weight.bits - 1))
        return replace(weight, bits=4, codes=narrow[:, ::2] | narrow[:, 1::2] << 4)
    if not isinstance(weight, BlockWeight):
        return weight
    kind = weight.kind
    if kind.float_codes or weight.scales is not None:
        return DenseWeight(weight.expand().bfloat16(), weight.bias)
    levels, scales, offsets = weight.decode()
    bits, group_size = 4 if kind.code_bits <= 4 and not kind.levels else 8, min(kind.group_size, 128)
    middle = 0
    if offsets is not None:
        middle = 2 ** (kind.code_bits - 1)
        offsets = (offsets + middle * scales).half()
    codes = (levels + (2 ** (bits - 1) - middle)).to(torch.uint8)
    codes = codes[:, ::2] | codes[:, 1::2] << 4 if bits == 4 else codes
    scales = scales.repeat_interleave(kind.group_size // group_size, dim=1).half()
    return QuantizedWeight(bits, group_size, weight.inputs, codes, scales, offsets, weight.order, weight.bias)
