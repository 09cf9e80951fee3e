"""Gemma's per-layer embeddings: each token brings a small vector for every layer, which that layer gates and adds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec

from fireside.kernels.interface import Activation
from fireside.model.layers.block import Block, Buffer, Forward, Linear, Shape, WeightId

if TYPE_CHECKING:
    from torch import Tensor

    from fireside.model.context import ForwardContext
    from fireside.model.weight_loader import WeightLoader


class PerLayerEmbedding(msgspec.Struct, frozen=True):
    """Makes every layer's input at the start of a step, from a table and from the token's ordinary embedding."""

    TABLE: ClassVar[WeightId] = WeightId("per_layer_embedding")

    hidden_size: int
    layers: int
    size: int  # for one layer

    @property
    def width(self) -> int:
        return self.layers * self.size

    @property
    def inputs(self) -> Buffer:
        return Buffer("per_layer_inputs", self.width, "float32")

    @property
    def projection(self) -> Linear:
        return Linear("per_layer_projection", {"per_layer_projection": self.width}, self.hidden_size)

    def vectors(self) -> dict[str, Shape]:
        return {"per_layer_projection_norm": (self.size,)}

    def buffers(self) -> list[Buffer]:
        return [self.inputs, self.inputs._replace(name="per_layer_projected")]

    def load(self, loader: WeightLoader) -> Callable[[ForwardContext], None]:
        kernels, table, project = loader.kernels, loader.table(self.TABLE), loader.linear(self.projection)
        norm = loader.norm("per_layer_projection_norm")
        norm = replace(norm, epsilon=norm.epsilon * self.hidden_size)  # for dividing its input by sqrt(hidden_size)

        def run(context: ForwardContext) -> None:
            inputs, projected = (context.scratch[buffer] for buffer in self.buffers())
            kernels.embed(table, context.batch, inputs, self.size**0.5)
            project(context, context.scratch.hidden, projected)
            kernels.add_normalized(projected.view(-1, self.size), norm, inputs.view(-1, self.size), scale=0.5**0.5)

        return run


class PerLayerInput(Block, frozen=True, kw_only=True):
    embedding: PerLayerEmbedding
    layer: int
    activation: Activation

    def shard(self, rank: int, ranks: int) -> Self:
        """It is too small to be worth an all-reduce, so every rank has all of it."""
        return self

    def linears(self) -> list[Linear]:
        size, hidden = self.embedding.size, self.hidden_size
        return [
            Linear("per_layer_gate", {"per_layer_gate": size}, hidden),
            Linear("per_layer_output", {"per_layer_output": hidden}, size),
        ]

    def buffers(self) -> list[Buffer]:
        size = self.embedding.size
        return [*super().buffers(), self.embedding.inputs, Buffer("projected", size), Buffer("mixed", size)]

    def load_branch(self, loader: WeightLoader) -> Forward:
        (gate, output), buffers, kernels = map(loader.linear, self.linears()), self.buffers()[-3:], loader.kernels
        own = slice(self.layer * self.embedding.size, (self.layer + 1) * self.embedding.size)

        def run(context: ForwardContext, out: Tensor, add: bool) -> None:
            inputs, gates, gated = (context.scratch[buffer] for buffer in buffers)
            gate(context, context.scratch.hidden, gates)
            kernels.gate(gates, inputs[:, own], self.activation, gated)
            output(context, gated, out, add)

        return loader.single_op(run)
