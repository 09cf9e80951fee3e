"""Reads the weights that blocks declare, cuts out this rank's part, and packs it for the kernels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fireside.checkpoints.tensors import to_16_bits
from fireside.distributed.group import TensorParallelGroup
from fireside.errors import ModelError
from fireside.kernels.interface import Kernels, Norm, Packed
from fireside.kernels.weights import DenseWeight, QuantizedWeight, Weight, take_rows
from fireside.model.checkpoint import Checkpoint
from fireside.model.context import ForwardContext
from fireside.model.layers.block import Buffer, Forward, Linear, WeightId
from fireside.model.lora import Adapter, lora_rank
from fireside.model.ops import Op
from fireside.quantization.fusing import fold_order, fuse
from fireside.quantization.grouping import take_inputs

if TYPE_CHECKING:
    from fireside.kernels.offload.backend import OffloadKernels

# Of inputs, by choices, through the intermediate values into outputs. It also calls the function, when that suits it.
Experts = Callable[[Tensor, Tensor, Tensor, Tensor, Callable[[], None]], None]


@dataclass(frozen=True)
class Projection:
    """A loaded `Linear`."""

    kernels: Kernels[Any]
    matrices: list[tuple[Packed, slice]]  # one, unless they are quantised differently; each with the columns it writes
    norm: Norm | None
    lora: tuple[Packed, Packed, Buffer] | None  # the adapters' A and B, and what lies between them

    @property
    def width(self) -> int:
        return int(self.matrices[-1][1].stop)

    @property
    def nbytes(self) -> int:
        return sum(matrix.nbytes for matrix, _ in self.matrices)

    def multiply(self, x: Tensor, out: Tensor, add: bool = False) -> None:
        """Without adapters."""
        for matrix, columns in self.matrices:
            self.kernels.linear(x, matrix, out[:, columns], norm=self.norm, add=add)

    def __call__(self, context: ForwardContext, x: Tensor, out: Tensor, add: bool = False) -> None:
        self.multiply(x, out, add)
        if self.lora and (adapters := context.batch.adapters) is not None:
            shrink, expand, between = self.lora
            self.kernels.grouped_gemm(x, shrink, adapters, context.scratch[between], norm=self.norm)
            self.kernels.grouped_gemm(context.scratch[between], expand, adapters, out, add=True)


class WeightLoader:
    """For one layer, or for what lies outside the layers."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        layer: int | None,
        kernels: Kernels[Any],
        offloading: "OffloadKernels | None" = None,
        group: TensorParallelGroup | None = None,
        adapters: Sequence[Adapter] = (),
    ) -> None:
        """With `offloading`, the layer's experts stay in RAM, or its matrices if the model has no experts."""
        self.kernels, self.offloading, self.group = kernels, offloading, group
        self._pack = offloading.hold if offloading and not checkpoint.config.experts else kernels.pack
        self._checkpoint, self._layer, self._adapters = checkpoint, layer, adapters
        self.packed: dict[str, list[Packed]] = defaultdict(list)  # by the name of each `Linear`
        self.buffers: list[Buffer] = []  # beyond those that the blocks declare
        self._input_norms: dict[str, Norm] = {}

    def vector(self, role: str, indices: Sequence[int] | None = None) -> Tensor:
        whole = self._checkpoint.vectors[WeightId(role, self._layer)]()
        return (whole if indices is None else whole[_as_index(indices)]).contiguous().to(self.kernels.device)

    def norm(self, role: str, order: Sequence[int] | None = None) -> Norm:
        return Norm(self.vector(role, order), self._checkpoint.config.norm_epsilon)

    def plain_norm(self, size: int) -> Norm:
        return Norm(torch.ones(size, device=self.kernels.device), self._checkpoint.config.norm_epsilon)

    def table(self, weight: WeightId) -> Packed:
        return self.kernels.place_embedding(self._checkpoint.tables[weight].read())

    def linear(self, linear: Linear) -> Projection:
        return self._projection(linear, self._select(linear, self._read(linear)))

    def mlp(self, gate_up: Linear, down: Linear) -> tuple[Callable[[ForwardContext, Tensor, Tensor], None], Projection]:
        (gate_up, gate_and_up), (down, downs) = self._read_mlp(gate_up, down)
        kernels, activation = self.kernels, gate_up.activation
        assert activation
        if len(fused := fuse(gate_and_up)) == 1 and not self._lora_rank(gate_up):
            self.packed[gate_up.name].append(matrix := self._pack(fused[0], activation))
            whole = Projection(kernels, [(matrix, slice(gate_up.width // 2))], self._input_norm(gate_up), None)
            return whole, self._projection(down, downs)
        # The activation cannot be part of the product when that is in pieces, or adapters have yet to add to it.
        first = self._projection(gate_up, fused)
        self.buffers.append(buffer := Buffer("gate_up", gate_up.width))

        def gated(context: ForwardContext, x: Tensor, out: Tensor) -> None:
            first(context, x, both := context.scratch[buffer])
            kernels.gate(both[:, : out.shape[1]], both[:, out.shape[1] :], activation, out)

        return gated, self._projection(down, downs)

    def experts(self, gate_up: Linear, down: Linear, top_k: int) -> Experts:
        kernels, gates_and_ups, downs = self.kernels, [], []
        for expert in range(gate_up.experts):
            (_, gate_and_up), (_, (own_down,)) = self._read_mlp(gate_up, down, expert)
            gates_and_ups.append(gate_and_up)
            downs.append([own_down])
        norm = self._input_norm(gate_up)
        if self.offloading:
            held = self.offloading.hold_experts(
                self._apart(gates_and_ups), gate_up.activation, self._apart(downs), top_k
            )
            self.packed[gate_up.name], self.packed[down.name] = [held.gate_up], [held.down]
            return partial(self.offloading.run_experts, held, norm)
        first, second = self._stack(gate_up, gates_and_ups), self._stack(down, downs)

        def run(x: Tensor, choices: Tensor, inner: Tensor, out: Tensor, meanwhile: Callable[[], None]) -> None:
            meanwhile()
            kernels.grouped_gemm(x, first, choices, inner, norm=norm)
            kernels.grouped_gemm(inner, second, choices, out)

        return run

    def single_op(self, run: Callable[[ForwardContext, Tensor, bool], None]) -> Forward:
        """For a block that only calls its own device's kernels."""
        kernels = self.kernels

        def forward(context: ForwardContext, out: Tensor, add: bool) -> Iterator[Op]:
            yield Op(kernels, partial(run, context, out, add))

        return forward

    def _read(self, linear: Linear, expert: int | None = None) -> dict[str, Weight]:
        return {role: self._checkpoint.matrices[WeightId(role, self._layer, expert)].read() for role in linear.outputs}

    def _read_mlp(self, gate_up: Linear, down: Linear, expert: int | None = None) -> list[tuple[Linear, list[Weight]]]:
        """Under act-order the intermediate channels take the order that down stores them in, so it costs nothing."""
        first, second = self._read(gate_up, expert), self._read(down, expert)
        (whole,), own = second.values(), down.columns or ()
        if isinstance(whole, QuantizedWeight) and whole.order is not None:
            if len(own) < down.inputs:
                own = whole.order[whole.order >= 0][_as_index(own)].tolist()
                gate_up, down = gate_up._replace(rows=[(role, own) for role in first]), down._replace(columns=own)
            elif not (self._lora_rank(gate_up) or self._lora_rank(down)):
                *pair, whole = fold_order(*first.values(), whole)  # type: ignore[call-arg]
                return [(gate_up, pair), (down, [whole])]
        return [(gate_up, self._select(gate_up, first)), (down, self._select(down, second))]

    def _select(self, linear: Linear, whole: dict[str, Weight]) -> list[Weight]:
        return [self._own_columns(linear, take_rows(whole[role], _as_index(rows))) for role, rows in linear.selection]

    def _own_columns(self, linear: Linear, weight: Weight) -> Weight:
        """The ranks' results are summed, so only the first keeps the bias."""
        if linear.columns is None or linear.columns == range(linear.inputs):
            return weight
        bias = None if self.group and self.group.rank else weight.bias
        return replace(take_inputs(weight, torch.tensor(linear.columns)), bias=bias)

    def _projection(self, linear: Linear, weights: list[Weight]) -> Projection:
        weights = fuse(weights)
        columns = [slice(*span) for span in pairwise(accumulate((weight.outputs for weight in weights), initial=0))]
        matrices = [self._pack(weight, None) for weight in weights]
        self.packed[linear.name] += matrices
        parts = list(zip(matrices, columns, strict=True))
        if len(parts) > 1 and (joined := self.kernels.join(matrices)):
            parts = [(joined, slice(columns[-1].stop))]
        return Projection(self.kernels, parts, self._input_norm(linear), self._lora(linear))

    def _stack(self, linear: Linear, experts: list[list[Weight]]) -> Packed:
        kernels = self.kernels
        if len(fused := fuse([weight for weights in experts for weight in weights])) == 1:
            stack = kernels.pack_stack(fused[0], len(experts), linear.activation)
        else:
            stack = kernels.stack([kernels.pack(weight, linear.activation) for weight in self._apart(experts)])
        self.packed[linear.name].append(stack)
        return stack

    def _apart(self, experts: list[list[Weight]]) -> list[Weight]:
        """One matrix for each."""
        if len(apart := [weight for weights in experts for weight in fuse(weights)]) > len(experts):
            raise ModelError(
                f"An expert in layer {self._layer} has its gate and up matrices quantised differently, which Fireside "
                "does not run. Choose another quantisation of the model."
            )
        return apart

    def _lora(self, linear: Linear) -> tuple[Packed, Packed, Buffer] | None:
        """Each adapter's two matrices, cut and ordered as the model's own are."""
        if not (rank := self._lora_rank(linear)):
            return None
        kernels, shrinks, expands = self.kernels, [], []
        for adapter in self._adapters:
            shrink, expand = adapter.read(self._checkpoint, self._layer, linear, rank)
            shrinks.append(kernels.pack(self._own_columns(linear, shrink)))
            parts = self._select(linear._replace(columns=None), expand)
            expands.append(kernels.pack(DenseWeight(to_16_bits(torch.cat([part.expand() for part in parts])))))
        stacks = kernels.stack(shrinks), kernels.stack(expands)
        self.packed[linear.name] += stacks
        self.buffers.append(between := Buffer("lora", rank))
        return *stacks, between

    def _lora_rank(self, linear: Linear) -> int:
        return lora_rank(self._adapters, self._layer, linear)

    def _input_norm(self, linear: Linear) -> Norm | None:
        """Matrices get the same tensor for the same norm, so that kernels can tell that they share their input."""
        if linear.norm and linear.norm not in self._input_norms:
            self._input_norms[linear.norm] = self.norm(linear.norm)
        return self._input_norms[linear.norm] if linear.norm else None


def _as_index(indices: Sequence[int]) -> slice | Tensor:
    """A slice where possible, which copies nothing."""
    return slice(indices.start, indices.stop) if isinstance(indices, range) else torch.tensor(indices)
