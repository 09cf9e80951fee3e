"""The in-memory weights that every checkpoint reader produces and every backend packs."""

from dataclasses import dataclass

import torch
from torch import Tensor

GROUP_SIZES = (16, 32, 64, 128)


@dataclass(frozen=True)
class DenseWeight:
    values: Tensor  # [outputs, inputs], float16 or bfloat16
    bias: Tensor | None = None  # [outputs], float32

    @property
    def outputs(self) -> int:
        return self.values.shape[0]

    @property
    def inputs(self) -> int:
        return self.values.shape[1]

    def expand(self) -> Tensor:
        """The matrix as float32 [outputs, inputs]."""
        return self.values.float()


@dataclass(frozen=True)
class QuantizedWeight:
    """A matrix whose values are `scale * (code - 2**(bits - 1)) + offset`, a scale and offset to a group.

    Stored column `c` multiplies input `order[c]`, or nothing where that is -1. So act-order, odd
    group sizes and a short last group all reach the kernels as whole groups of a size they know.
    Without `order`, the columns are the inputs.
    """

    bits: int  # 4 or 8
    group_size: int  # one of GROUP_SIZES; divides the columns
    inputs: int
    codes: Tensor  # [outputs, columns * bits / 8], uint8; the even column is the low nibble
    scales: Tensor  # [outputs, groups], float16; may be negative or zero
    offsets: Tensor | None = None  # like scales; None when symmetric, which saves reading them
    order: Tensor | None = None  # [columns], int32
    bias: Tensor | None = None  # [outputs], float32

    @property
    def outputs(self) -> int:
        return self.codes.shape[0]

    @property
    def columns(self) -> int:
        return self.codes.shape[1] * 8 // self.bits

    def expand(self) -> Tensor:
        """The matrix as float32 [outputs, inputs]."""
        codes = unpack_nibbles(self.codes) if self.bits == 4 else self.codes
        groups: Tensor = codes.view(self.outputs, -1, self.group_size).float() - 2 ** (self.bits - 1)
        groups *= self.scales[..., None]
        if self.offsets is not None:
            groups += self.offsets[..., None]
        stored = groups.flatten(1)
        if self.order is None:
            return stored
        used = self.order >= 0
        matrix = stored.new_zeros(self.outputs, self.inputs)
        return matrix.index_copy_(1, self.order[used].long(), stored[:, used])


Weight = DenseWeight | QuantizedWeight


def unpack_nibbles(packed: Tensor) -> Tensor:
    """uint8 [rows, columns / 2], as [rows, columns] holding 0 to 15."""
    return torch.stack((packed & 15, packed >> 4), dim=-1).flatten(1)
