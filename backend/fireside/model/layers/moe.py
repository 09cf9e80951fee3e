"""A mixture of experts. The device does the routing, so a recorded step is the same whichever experts run."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fireside.kernels.interface import Activation
from fireside.model.layers.block import Block, Buffer, Forward, Linear, Shape
from fireside.model.layers.mlp import gated_linears
from fireside.model.ops import Op

if TYPE_CHECKING:
    from torch import Tensor

    from fireside.model.context import ForwardContext, Scratch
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
        return [*super().buffers(), *self._routing_buffers(), *self.expert_buffers(), *self._shared_buffers()]

    def expert_buffers(self) -> list[Buffer]:
        """Those that the experts need on their own device. A row holds its top k, one after another."""
        return [
            Buffer("expert_ids", self.top_k, "int32"),
            Buffer("expert_intermediate", self.top_k * len(self.own_channels(self.intermediate_size))),
            Buffer("expert_outputs", self.top_k * self.hidden_size, "float32"),
        ]

    def load_branch(self, loader: WeightLoader) -> Forward:
        router, gate_up, down, *shared = self.linears()
        score, (expand, reduce) = loader.linear(router), loader.experts(gate_up, down, self.expert_buffers())
        scales = loader.vector("expert_scales") if self.expert_scales else None
        shared_parts = (loader.linear(shared[0]), *loader.mlp(*shared[1:])) if shared else None
        (scores, weights), (ids, intermediate, outputs) = self._routing_buffers(), self.expert_buffers()
        kernels, expert_kernels, shared_buffers = loader.kernels, loader.expert_kernels, self._shared_buffers()

        def route(context: ForwardContext) -> None:
            scratch = context.scratch
            score(context, scratch.hidden, scratch[scores])
            kernels.route(scratch[scores], self.renormalize, scratch[ids], scratch[weights], scales=scales)

        def run_shared(context: ForwardContext) -> None:
            assert shared_parts
            (gate, up, down), hidden = shared_parts, context.scratch.hidden
            weight, inner, output = (context.scratch[buffer] for buffer in shared_buffers)
            gate(context, hidden, weight)
            up(context, hidden, inner)
            down(context, inner, output)

        def run_experts(scratch: Scratch) -> None:
            choices = scratch[ids].view(-1)
            inner = scratch[intermediate].view(len(choices), -1)
            expand(scratch.hidden, choices, inner)
            reduce(inner, choices, scratch[outputs].view(len(choices), -1))

        def combine(scratch: Scratch, out: Tensor, add: bool) -> None:
            kernels.add_weighted(scratch[outputs].view(-1, self.hidden_size), scratch[weights], out, add=add)
            if shared:
                weight, _, output = (scratch[buffer] for buffer in shared_buffers)
                kernels.add_weighted(output, weight, out, sigmoid=True)

        def forward(context: ForwardContext, out: Tensor, add: bool) -> Iterator[Op]:
            own = context.scratch
            theirs = own if expert_kernels is kernels else own.host
            assert theirs
            yield Op(kernels, partial(route, context))
            if theirs is not own:
                yield Op(None, partial(theirs.hidden.copy_, own.hidden))
                yield Op(None, partial(theirs[ids].copy_, own[ids]))
            if shared:  # before the others, so that a GPU runs it while the CPU runs those
                yield Op(kernels, partial(run_shared, context))
            yield Op(expert_kernels, partial(run_experts, theirs))
            if theirs is not own:
                yield Op(None, partial(own[outputs].copy_, theirs[outputs]))
            yield Op(kernels, partial(combine, own, out, add))

        return forward

    def _routing_buffers(self) -> list[Buffer]:
        return [Buffer("router_logits", self.experts, "float32"), Buffer("expert_weights", self.top_k, "float32")]

    def _shared_buffers(self) -> list[Buffer]:
        if not self.shared_size:
            return []
        return [
            Buffer("shared_weight", 1, "float32"),
            Buffer("intermediate", len(self.own_channels(self.shared_size))),
            Buffer("shared_output", self.hidden_size, "float32"),
        ]
