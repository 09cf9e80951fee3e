"""A mixture of experts. The device does the routing, so a recorded step is the same whichever experts run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from fireside.kernels.interface import Activation
from fireside.model.layers.block import Block, Buffer, Forward, Linear, Shape
from fireside.model.layers.mlp import gated_linears

if TYPE_CHECKING:
    from torch import Tensor

    from fireside.model.context import ForwardContext
    from fireside.model.weight_loader import WeightLoader

_MOST_CHOSEN = 32


class MoE(Block, frozen=True, kw_only=True):
    experts: int
    top_k: int
    intermediate_size: int
    activation: Activation = "silu"
    renormalize: bool = True  # the weights of the top k add up to 1
    shared_size: int = 0  # of an expert that every token takes, behind a sigmoid gate
    router_norm: str = "ffn_norm"
    expert_norm: str = "ffn_norm"
    expert_scales: bool = False

    def __post_init__(self) -> None:
        if self.top_k > (most := min(self.experts, _MOST_CHOSEN)):
            raise ValueError(f"it chooses {self.top_k} experts for a token, not 1 to {most}")

    def linears(self) -> list[Linear]:
        def router(role: str, outputs: int) -> Linear:
            return Linear(role, {role: outputs}, self.hidden_size, self.router_norm, unquantized=(role,))

        experts = gated_linears(
            self, self.intermediate_size, self.activation, self.expert_norm, "expert_", self.experts
        )
        if not self.shared_size:
            return [router("router", self.experts), *experts]
        shared = gated_linears(self, self.shared_size, self.activation, self.expert_norm, "shared_")
        return [router("router", self.experts), *experts, router("shared_router", 1), *shared]

    def vectors(self) -> dict[str, Shape]:
        return super().vectors() | ({"expert_scales": (self.experts,)} if self.expert_scales else {})

    def buffers(self) -> list[Buffer]:
        return [*super().buffers(), *self._routing_buffers(), *self._expert_buffers(), *self._shared_buffers()]

    def load_branch(self, loader: WeightLoader) -> Forward:
        router, gate_up, down, *shared = self.linears()
        score, experts = loader.linear(router), loader.experts(gate_up, down, self.top_k)
        scales = loader.vector("expert_scales") if self.expert_scales else None
        shared_parts = (loader.linear(shared[0]), *loader.mlp(*shared[1:])) if shared else None
        buffers = [*self._routing_buffers(), *self._expert_buffers()]
        kernels, shared_buffers = loader.kernels, self._shared_buffers()

        def run_shared(context: ForwardContext) -> None:
            if shared_parts:
                (gate, up, down), hidden = shared_parts, context.scratch.hidden
                weight, inner, output = (context.scratch[buffer] for buffer in shared_buffers)
                gate(context, hidden, weight)
                up(context, hidden, inner)
                down(context, inner, output)

        def run(context: ForwardContext, out: Tensor, add: bool) -> None:
            scratch = context.scratch
            scores, weights, ids, intermediate, outputs = (scratch[buffer] for buffer in buffers)
            score(context, scratch.hidden, scores)
            kernels.route(scores, self.renormalize, ids, weights, scales=scales)
            choices, outputs = ids.view(-1), outputs.view(-1, self.hidden_size)
            experts(scratch.hidden, choices, intermediate.view(len(choices), -1), outputs, partial(run_shared, context))
            kernels.add_weighted(outputs, weights, out, add=add)
            if shared:
                weight, _, output = (scratch[buffer] for buffer in shared_buffers)
                kernels.add_weighted(output, weight, out, sigmoid=True)

        return loader.single_op(run)

    def _routing_buffers(self) -> list[Buffer]:
        return [Buffer("router_logits", self.experts, "float32"), Buffer("expert_weights", self.top_k, "float32")]

    def _expert_buffers(self) -> list[Buffer]:
        """A row holds its top k, one after another."""
        return [
            Buffer("expert_ids", self.top_k, "int32"),
            Buffer("expert_intermediate", self.top_k * len(self.own_channels(self.intermediate_size))),
            Buffer("expert_outputs", self.top_k * self.hidden_size, "float32"),
        ]

    def _shared_buffers(self) -> list[Buffer]:
        if not self.shared_size:
            return []
        return [
            Buffer("shared_weight", 1, "float32"),
            Buffer("projected", len(self.own_channels(self.shared_size))),
            Buffer("shared_output", self.hidden_size, "float32"),
        ]
