"""Feed-forwards side by side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from fireside.model.layers.block import Block, Buffer, Forward, Linear, Shape
from fireside.model.ops import Op

if TYPE_CHECKING:
    from torch import Tensor

    from fireside.model.context import ForwardContext
    from fireside.model.weight_loader import WeightLoader


class Parallel(Block, frozen=True, kw_only=True):
    """The sum of blocks that read the same hidden state. It and each of them must have a sandwich norm."""

    parts: tuple[Block, ...]

    def shard(self, rank: int, ranks: int) -> Self:
        return replace(self, parts=tuple(part.shard(rank, ranks) for part in self.parts))

    def linears(self) -> list[Linear]:
        return [linear for part in self.parts for linear in part.linears()]

    def vectors(self) -> dict[str, Shape]:
        return super().vectors() | {role: shape for part in self.parts for role, shape in part.vectors().items()}

    def buffers(self) -> list[Buffer]:
        inner = [buffer for part in self.parts for buffer in part.buffers()]
        return [*inner, Buffer("nested_branch", self.hidden_size, "float32")]

    def load_branch(self, loader: WeightLoader) -> Forward:
        parts = [part.load(loader) for part in self.parts]

        def forward(context: ForwardContext, out: Tensor, add: bool) -> Iterator[Op]:
            for index, part in enumerate(parts):
                yield from part(context, out, add or index > 0)

        return forward
