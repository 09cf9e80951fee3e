"""The gated MLP."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fireside.kernels.interface import Activation
from fireside.model.layers.block import Block, Buffer, Forward, Linear

if TYPE_CHECKING:
    from torch import Tensor

    from fireside.model.context import ForwardContext
    from fireside.model.weight_loader import WeightLoader


class Mlp(Block, frozen=True, kw_only=True):
    intermediate_size: int
    activation: Activation = "silu"

    def linears(self) -> list[Linear]:
        return gated_linears(self, self.intermediate_size, self.activation)

    def buffers(self) -> list[Buffer]:
        return [*super().buffers(), Buffer("projected", len(self.own_channels(self.intermediate_size)))]

    def load_branch(self, loader: WeightLoader) -> Forward:
        (gate_up, down), buffer = loader.mlp(*self.linears()), self.buffers()[-1]

        def run(context: ForwardContext, out: Tensor, add: bool) -> None:
            intermediate = context.scratch[buffer]
            gate_up(context, context.scratch.hidden, intermediate)
            down(context, intermediate, out, add)

        return loader.single_op(run)


def gated_linears(
    block: Block, size: int, activation: Activation, norm: str = "ffn_norm", prefix: str = "", experts: int = 0
) -> list[Linear]:
    """The gate and up, and the down. A rank holds the rows that make its channels and the columns that read them."""
    gate, up, down = (prefix + role for role in ("gate", "up", "down"))
    own, hidden = block.own_channels(size), block.hidden_size
    rows = [(gate, own), (up, own)]
    return [
        Linear(f"{prefix}gate_up", {gate: size, up: size}, hidden, norm, rows, None, activation, experts),
        Linear(
            down,
            {down: hidden},
            size,
            columns=own,
            experts=experts,
            inputs_from=None if activation == "swiglu_clamped" else up,
        ),
    ]
