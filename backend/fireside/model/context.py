"""What a layer works on during one step, all on its own device."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fireside.kernels.interface import Batch, Kernels
from fireside.model.layers.block import Buffer, widest
from fireside.model.rope import RopeTables
from fireside.model.step_pictures import StepPictures


@dataclass(frozen=True)
class Scratch:
    """The activations of a step, allocated once for the largest."""

    hidden: Tensor  # the residual stream
    storage: Mapping[str, Tensor]  # flat, so that a buffer of any width is contiguous
    rope_tables: RopeTables = field(default_factory=dict)
    pictures: StepPictures = field(default_factory=StepPictures)

    @staticmethod
    def allocate(kernels: Kernels[Any], rows: int, hidden_size: int, buffers: Iterable[Buffer]) -> "Scratch":
        dtypes = {"float32": torch.float32, "int32": torch.int32, "activation": kernels.activation_dtype}
        storage = {
            name: torch.empty(rows * width, dtype=dtypes[dtype], device=kernels.device)
            for name, width, dtype in widest(buffers)
        }
        return Scratch(torch.empty(rows, hidden_size, device=kernels.device), storage)

    def first(self, rows: int) -> "Scratch":
        return replace(self, hidden=self.hidden[:rows])

    def __getitem__(self, buffer: Buffer) -> Tensor:
        return self.storage[buffer.name].as_strided((self.hidden.shape[0], buffer.width), (buffer.width, 1))


class ForwardContext(NamedTuple):
    batch: Batch  # with the block table of the layer's cache group
    cache: Tensor
    scratch: Scratch
