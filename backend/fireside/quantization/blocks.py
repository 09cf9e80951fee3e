"""Makes a `BlockWeight` from a GGUF tensor, or from the FP8 and FP4 tensors of a safetensors file. No value changes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fireside.kernels.block_type import BlockType
from fireside.kernels.weights import BlockWeight, unpack_nibbles
from fireside.quantization.ggml_types import BY_NAME


def map_blocks(kind: BlockType, path: Path, start: int, outputs: int, inputs: int) -> BlockWeight:
    """The rows that begin at byte `start`. They have a mapping of their own, so their pages go when the weight does."""
    rows = np.memmap(path, np.uint8, "c", start, (outputs, kind.size(inputs)))
    return BlockWeight(kind, inputs, (torch.from_numpy(rows),))


def has_finite_scales(weight: BlockWeight) -> bool:
    """This is the first reading of the file's pages, whose faults would hold up a single thread."""
    blocks = weight.blocks.numpy().reshape(-1, weight.kind.nbytes)
    parts = np.array_split(blocks, 1 + min(blocks.nbytes >> 22, 7))
    with ThreadPoolExecutor(len(parts)) as pool:
        finite = all(pool.map(partial(_are_finite, weight.kind), parts))
    return finite and (weight.scales is None or bool(weight.scales.isfinite().all()))


def _are_finite(kind: BlockType, blocks: NDArray[np.uint8]) -> bool:
    for field in (kind.scales, kind.offsets):
        if field is not None and kind.scale_format == "float16":
            exponent, suspects = field[0, 10:15], blocks
            for byte in set(exponent // 8):
                mask = sum(1 << int(bit) % 8 for bit in exponent if bit // 8 == byte)
                suspects = suspects[np.flatnonzero(suspects[:, byte].copy() & mask == mask)]
            if len(suspects):
                return False
    return True


def from_mxfp4(codes: Tensor, scales: Tensor) -> BlockWeight:
    """gpt-oss's uint8 `_blocks` [..., groups, 16] and `_scales` [..., groups]. The leading dimensions become rows."""
    return _from_fp4(BY_NAME["MXFP4"], codes, scales)


def from_nvfp4(codes: Tensor, scales: Tensor, whole_scale: Tensor) -> BlockWeight:
    """uint8 codes [outputs, inputs / 2], E4M3 scales [outputs, inputs / 16], and one float32 that scales them all."""
    return replace(_from_fp4(BY_NAME["NVFP4"], codes, scales), scales=whole_scale.repeat(len(codes), 1))


def from_fp8(values: Tensor, scales: Tensor, scale_columns: int | None) -> BlockWeight:
    return BlockWeight(BY_NAME["F8_E4M3"], values.shape[1], (values.view(torch.uint8),), scales, scale_columns)


def _from_fp4(kind: BlockType, codes: Tensor, scales: Tensor) -> BlockWeight:
    """These files pair neighbouring codes in a byte, and ggml pairs the two halves of a group."""
    inputs, half = scales.shape[-1] * kind.group_size, kind.group_size // 2
    groups = unpack_nibbles(codes.reshape(-1, half))
    paired = (groups[:, :half] | groups[:, half:] << 4).view(-1, kind.values // 2)
    blocks = torch.cat((scales.view(torch.uint8).reshape(len(paired), -1), paired), dim=1)
    return BlockWeight(kind, inputs, (blocks.view(-1, kind.size(inputs)),))
