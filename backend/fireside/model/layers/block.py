"""What every block declares: its weights, its scratch buffers, its cache, and its shard under tensor parallelism.

Weights are known by their role, such as "q" or "ffn_norm". Only a family knows what a file calls them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import msgspec

from fireside.errors import OptionError
from fireside.model.cache_spec import CacheSpec
from fireside.model.ops import Op

if TYPE_CHECKING:
    from torch import Tensor

    from fireside.kernels.interface import Activation
    from fireside.model.context import ForwardContext
    from fireside.model.weight_loader import WeightLoader

Shape = tuple[int, ...]
# Emits the ops that write a block's result to a tensor, or add it there if the flag is set.
Forward = Callable[["ForwardContext", "Tensor", bool], Iterator[Op]]
# A mixer's kernel, from the projected rows to the mixed ones.
Mix = Callable[["ForwardContext", "Tensor", "Tensor"], None]

_SHARD_UNITS = (128, 32, 1)  # whole groups of quantised weights, wherever there are enough to go round


class WeightId(NamedTuple):
    role: str
    layer: int | None = None
    expert: int | None = None

    def __str__(self) -> str:
        return ".".join(str(part) for part in (self.layer, self.role, self.expert) if part is not None)


class Linear(NamedTuple):
    """Matrices that read one input and run as one product."""

    name: str
    outputs: dict[str, int]  # of each whole matrix, by its role
    inputs: int
    norm: str | None = None  # the role of the norm that the input passes through first
    rows: Sequence[tuple[str, Sequence[int]]] = ()  # this rank's, in the order wanted; by default all
    columns: Sequence[int] | None = None  # this rank's; by default all
    activation: Activation | None = None  # makes it a gate and an up, and halves its width
    experts: int = 0  # there is a copy of each matrix for each
    inputs_from: str | None = None  # the matrix whose rows scale its inputs one for one
    unquantized: tuple[str, ...] = ()  # matrices too small and too sensitive to quantise on load
    adaptable: bool = True  # its rows and columns are in the order that a LoRA adapter expects

    @property
    def selection(self) -> Sequence[tuple[str, Sequence[int]]]:
        return self.rows or [(role, range(outputs)) for role, outputs in self.outputs.items()]

    @property
    def width(self) -> int:
        """The rows that this rank holds."""
        return sum(len(rows) for _, rows in self.selection)

    def share(self, role: str) -> float:
        """The fraction of a matrix that this rank holds."""
        rows = sum(len(rows) for own, rows in self.selection if own == role)
        return rows / self.outputs[role] * (len(self.columns) / self.inputs if self.columns else 1)

    def weight_ids(self, layer: int | None) -> Iterator[WeightId]:
        for expert in range(self.experts) or [None]:
            yield from (WeightId(role, layer, expert) for role in self.outputs)


class Buffer(NamedTuple):
    """Scratch for each row of a step. Blocks that use the same name share the memory."""

    name: str
    width: int
    dtype: Literal["float32", "int32", "activation"] = "activation"


class Block(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A residual branch: it reads the hidden state and adds its result to it."""

    hidden_size: int
    post_norm: str | None = None  # the role of a sandwich norm on the result
    output_scale: str | None = None  # the role of a scalar that then multiplies the sum; needs `post_norm`
    rank: int = 0
    ranks: int = 1

    def shard(self, rank: int, ranks: int) -> Self:
        """One rank's part. Each computes a term of the result, which an all-reduce then completes."""
        return msgspec.structs.replace(self, rank=rank, ranks=ranks)

    def linears(self) -> list[Linear]:
        raise NotImplementedError

    def vectors(self) -> dict[str, Shape]:
        """The weights that are not matrices of a `Linear`, by role. They are small and stay float32."""
        norms = [*(linear.norm for linear in self.linears()), self.post_norm]
        shapes: dict[str, Shape] = {role: (self.hidden_size,) for role in norms if role}
        return shapes | ({self.output_scale: (1,)} if self.output_scale else {})

    def buffers(self) -> list[Buffer]:
        return [Buffer("branch", self.hidden_size, "float32")] if self.post_norm else []

    def load(self, loader: WeightLoader) -> Forward:
        compute, kernels = self.load_branch(loader), loader.kernels
        group = loader.group if self.ranks > 1 else None
        norm = loader.norm(self.post_norm) if self.post_norm else None
        scale = loader.vector(self.output_scale).item() if self.output_scale else 1.0

        def forward(context: ForwardContext, out: Tensor, add: bool) -> Iterator[Op]:
            scratch, result = context.scratch, out
            if norm:
                result = scratch[Buffer("branch" if out is scratch.hidden else "nested_branch", self.hidden_size)]
            # Only the first rank keeps the residual, so that the sum has it once.
            yield from compute(context, result, add and not norm and not self.rank)
            if group:
                yield Op(None, partial(group.sum, result))
            if norm:
                yield Op(kernels, partial(kernels.add_normalized, result, norm, out, scale=scale, add=add))

        return forward

    def load_branch(self, loader: WeightLoader) -> Forward:
        """Reads the weights. What it returns computes this rank's term, before any sandwich norm."""
        raise NotImplementedError

    def check_ranks(self, count: int, what: str) -> None:
        if self.ranks > count:
            raise OptionError(
                f"The model's {count} {what} cannot be shared among {self.ranks} ranks. Lower --tensor-parallel."
            )

    def own_channels(self, size: int) -> range:
        unit = next((unit for unit in _SHARD_UNITS if size >= unit * self.ranks), 1)
        units = split(math.ceil(size / unit), self.rank, self.ranks)
        return range(units.start * unit, min(units.stop * unit, size))


class Mixer(Block, frozen=True, kw_only=True):
    """Carries information between tokens: a projection, one kernel that uses the cache, and another projection."""

    @property
    def cache(self) -> CacheSpec:
        raise NotImplementedError

    def buffers(self) -> list[Buffer]:
        first, last = self.linears()
        return [*super().buffers(), Buffer("projected", first.width), Buffer("mixed", len(last.columns or ()))]

    def load_branch(self, loader: WeightLoader) -> Forward:
        project, output = map(loader.linear, self.linears())
        mix, (*_, projected_buffer, mixed_buffer) = self.load_kernel(loader), self.buffers()

        def run(context: ForwardContext, out: Tensor, add: bool) -> None:
            projected, mixed = context.scratch[projected_buffer], context.scratch[mixed_buffer]
            project(context, context.scratch.hidden, projected)
            mix(context, projected, mixed)
            output(context, mixed, out, add)

        return loader.single_op(run)

    def load_kernel(self, loader: WeightLoader) -> Mix:
        raise NotImplementedError


def split(count: int, part: int, parts: int) -> range:
    return range(count * part // parts, count * (part + 1) // parts)


def channels_of(heads: Sequence[int], size: int, start: int = 0) -> Sequence[int]:
    """The indices that some heads cover, where head 0 begins at `start`."""
    if isinstance(heads, range):
        return range(start + heads.start * size, start + heads.stop * size)
    return [start + head * size + channel for head in heads for channel in range(size)]


def widest(buffers: Iterable[Buffer]) -> list[Buffer]:
    """One for each name."""
    return list({buffer.name: buffer for buffer in sorted(buffers)}.values())
