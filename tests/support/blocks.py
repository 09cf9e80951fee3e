"""Valid random blocks of any ggml type, most of which the gguf package cannot write."""

from dataclasses import replace

import numpy as np
import torch

from fireside.kernels.weights import BlockWeight, take_rows
from fireside.quantization.ggml_types import BY_NAME


def random_blocks(name, outputs, inputs, spread=None):
    """A matrix whose values have about this spread, by default one that keeps a product's size. Seeded by torch."""
    kind, spread = BY_NAME[name], spread or inputs**-0.5
    blocks = torch.randint(256, (outputs * inputs // kind.values, kind.nbytes), dtype=torch.uint8)
    weight = BlockWeight(kind, inputs, (blocks.view(outputs, -1),))
    if kind.float_codes:
        blocks[blocks & 127 == 127] = 0  # NaN
        return replace(weight, scales=(0.5 + torch.rand(outputs, 1)) * spread / 100)
    shape = (len(blocks), len(kind.scales))
    if kind.scale_format == "e8m0":
        _write(blocks, kind.scales, torch.randint(-1, 2, shape) + 128 + round(np.log2(spread / 8)))
        return weight
    if kind.scale_format == "e4m3":
        _write(blocks, kind.scales, torch.randint(127, shape))
        return replace(weight, scales=(0.5 + torch.rand(outputs, 1)) * spread / 300)

    halves = [field for field in (kind.scales, kind.offsets) if field is not None]
    for field in halves:
        _write(blocks, field, torch.ones(shape).half().view(torch.int16))
    size = spread / take_rows(weight, slice(4)).expand().square().mean().sqrt()
    for field in halves:
        _write(blocks, field, (torch.randn(shape) * size).half().view(torch.int16))
    return weight


def even_blocks(name, outputs, inputs, spread):
    """As `random_blocks`, but all of one size and with no mean, so that no row or direction stands out."""
    weight, kind = random_blocks(name, outputs, inputs), BY_NAME[name]
    blocks = weight.blocks.view(-1, kind.nbytes)
    for field in (kind.sub_scales, kind.sub_offsets):
        if field is not None:
            _write(blocks, field, torch.full((len(blocks), len(field)), -1))

    def scale_by(scales):
        _write(blocks, kind.scales, scales.half().view(torch.int16))
        if kind.sub_offsets is not None:
            _write(blocks, kind.offsets, (scales * (2**kind.code_bits - 1) / 2).half().view(torch.int16))

    signs = torch.randn(len(blocks), 1).sign()
    scale_by(signs)
    scale_by(signs * spread / take_rows(weight, slice(256)).expand().square().mean().sqrt())
    return weight


def _write(blocks, bits, values):
    for (field, place), bit in np.ndenumerate(bits):
        byte, shift = divmod(int(bit), 8)
        blocks[:, byte] = blocks[:, byte] & (255 ^ 1 << shift) | (values[:, field] >> place & 1).byte() << shift
