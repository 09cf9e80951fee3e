"""The forward pass, written once against the kernel interface."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from fireside.distributed.driver import Driver
from fireside.distributed.group import TensorParallelGroup
from fireside.kernels.interface import Activation, Attention, Batch, Kernels, Norm, Packed
from fireside.kernels.weights import Embedding
from fireside.model.config import ModelConfig
from fireside.model.ops import Op
from fireside.model.rope import frequencies, rotation_tables
from fireside.model.shards import Shard
from fireside.placement.estimate import MemoryEstimate

T = TypeVar("T")

# Matrices that share an input, each with the columns that it writes. Usually they are fused into one.
Projection = list[tuple[Packed, slice]]


@dataclass(frozen=True)
class Scratch:
    """The activations of one step, allocated once for the largest."""

    hidden: Tensor
    qkv: Tensor
    attended: Tensor
    gate_up: Tensor  # has no columns where every gate and up are fused
    inner: Tensor
    branch: Tensor  # has no columns unless what a block gives is normalised
    low_rank: Tensor  # between an adapter's two matrices
    # The rest have no columns without experts. A row holds what its chosen experts need, one after another.
    expert_scores: Tensor
    expert_choices: Tensor
    expert_weights: Tensor
    expert_inner: Tensor
    expert_outputs: Tensor

    @staticmethod
    def allocate(config: ModelConfig, kernels: Kernels[Any], rows: int, split_gate: bool, rank: int = 0) -> "Scratch":
        wide, narrow = config.activation_widths(split_gate, rank)
        dtypes = dict.fromkeys(wide, torch.float32) | dict.fromkeys(narrow, kernels.activation_dtype)
        dtypes["expert_choices"] = torch.int32
        empty = partial(torch.empty, rows, device=kernels.device)
        return Scratch(**{name: empty(width, dtype=dtypes[name]) for name, width in (wide | narrow).items()})

    def first(self, rows: int) -> "Scratch":
        return Scratch(**{name: tensor[:rows] for name, tensor in vars(self).items()})


class ForwardContext(NamedTuple):
    """What a step works on, all on one device."""

    batch: Batch
    cache: Tensor  # the layer's own
    scratch: Scratch


@dataclass(frozen=True)
class Mlp:
    gate_up: Packed | Projection  # one gated matrix, unless the two are quantised differently or adapted
    activation: Activation
    down: Packed

    def matrices(self) -> list[Packed]:
        gate_up = [matrix for matrix, _ in self.gate_up] if isinstance(self.gate_up, list) else [self.gate_up]
        return [*gate_up, self.down]


@dataclass(frozen=True)
class Mixture:
    """Experts in place of an MLP. The device chooses among them, so the step is the same whichever run."""

    router: Packed
    renormalize: bool
    gate_up: Packed  # these two are stacks
    down: Packed

    def run(self, kernels: Kernels[Any], norm: Norm, scratch: Scratch) -> None:
        """Leaves each chosen expert's output and weight in `scratch`."""
        choices = scratch.expert_choices.view(-1)
        inner, outputs = scratch.expert_inner.view(len(choices), -1), scratch.expert_outputs.view(len(choices), -1)
        kernels.linear(scratch.hidden, self.router, scratch.expert_scores, norm=norm)
        kernels.route(scratch.expert_scores, self.renormalize, scratch.expert_choices, scratch.expert_weights)
        kernels.grouped_gemm(scratch.hidden, self.gate_up, choices, inner, norm=norm)
        kernels.grouped_gemm(inner, self.down, choices, outputs)

    def matrices(self) -> list[Packed]:
        return [self.router, self.gate_up, self.down]


@dataclass(frozen=True)
class LowRank:
    """What adapters add to the matrices that read one input, as two stacks with a matrix for each adapter."""

    shrink: Packed
    expand: Packed
    rank: int


@dataclass(frozen=True)
class Layer:
    attention_norm: Norm
    qkv: Projection
    attention: Attention
    output: Packed
    mlp_norm: Norm
    mlp: Mlp | Mixture
    output_norm: Norm | None = None  # these two apply to what a block gives, in the families that have them
    down_norm: Norm | None = None
    low_ranks: dict[str, LowRank] = field(default_factory=dict)  # by the input: qkv, output, gate_up or down

    def ops(
        self, kernels: Kernels[Any], context: ForwardContext, group: TensorParallelGroup | None = None
    ) -> Iterator[Op]:
        """Add attention and the MLP to `scratch.hidden`, and the batch's keys and values to the cache.

        In a group each rank gives a part of both. Only the first adds it to the residual, so that their sum is right.
        """
        (batch, cache, scratch), keeps_residual = context, not (group and group.rank)

        def adapt(site: str, x: Tensor, out: Tensor, norm: Norm | None = None) -> None:
            if batch.adapters is not None and (low_rank := self.low_ranks.get(site)):
                narrow = scratch.low_rank[:, : low_rank.rank]
                kernels.grouped_gemm(x, low_rank.shrink, batch.adapters, narrow, norm=norm)
                kernels.grouped_gemm(narrow, low_rank.expand, batch.adapters, out, add=True)

        def project(site: str, norm: Norm, projection: Projection, out: Tensor) -> None:
            for matrix, columns in projection:
                kernels.linear(scratch.hidden, matrix, out[:, columns], norm=norm)
            adapt(site, scratch.hidden, out, norm)

        def give(site: str, x: Tensor, matrix: Packed, out: Tensor) -> None:
            kernels.linear(x, matrix, out, add=keeps_residual and out is scratch.hidden)
            adapt(site, x, out)

        def attend(out: Tensor) -> None:
            project("qkv", self.attention_norm, self.qkv, scratch.qkv)
            kernels.attend(scratch.qkv, cache, self.attention, batch, scratch.attended)
            give("output", scratch.attended, self.output, out)

        def feed(mlp: Mlp, out: Tensor) -> None:
            if isinstance(mlp.gate_up, list):
                project("gate_up", self.mlp_norm, mlp.gate_up, scratch.gate_up)
                gate, up = scratch.gate_up.chunk(2, dim=1)
                kernels.gate(gate, up, mlp.activation, scratch.inner)
            else:
                kernels.linear(scratch.hidden, mlp.gate_up, scratch.inner, norm=self.mlp_norm)
            give("down", scratch.inner, mlp.down, out)

        def block(run: Callable[[Tensor], None], norm: Norm | None) -> Iterator[Op]:
            out = scratch.branch if norm else scratch.hidden
            yield Op(kernels, partial(run, out))
            if group:
                yield Op(None, partial(group.sum, out))
            if norm:
                yield Op(kernels, partial(kernels.add_normalized, out, norm, scratch.hidden))

        yield from block(attend, self.output_norm)
        if isinstance(self.mlp, Mlp):
            yield from block(partial(feed, self.mlp), self.down_norm)
            return
        yield Op(kernels, partial(self.mlp.run, kernels, self.mlp_norm, scratch))
        if not keeps_residual:
            yield Op(None, scratch.hidden.zero_)
        outputs = scratch.expert_outputs.view(-1, scratch.hidden.shape[1])
        yield from block(partial(kernels.add_weighted, outputs, scratch.expert_weights), None)

    def matrices(self) -> list[Packed]:
        adapters = [stack for low_rank in self.low_ranks.values() for stack in (low_rank.shrink, low_rank.expand)]
        return [*(matrix for matrix, _ in self.qkv), self.output, *self.mlp.matrices(), *adapters]


@dataclass(frozen=True)
class Stage:
    """Consecutive layers on one device."""

    kernels: Kernels[Any]
    indices: range
    layers: list[Layer]

    def new_scratch(self, config: ModelConfig, rows: int) -> Scratch:
        split_gate = any(isinstance(layer.mlp, Mlp) and isinstance(layer.mlp.gate_up, list) for layer in self.layers)
        rank = max((low_rank.rank for layer in self.layers for low_rank in layer.low_ranks.values()), default=0)
        return Scratch.allocate(config, self.kernels, rows, split_gate, rank)

    def with_context(self, config: ModelConfig, context: int) -> "Stage":
        tables = rotation_tables(config, context, self.kernels.device)
        layers = [
            replace(layer, attention=replace(layer.attention, rotations=tables[index]))
            for index, layer in zip(self.indices, self.layers, strict=True)
        ]
        return replace(self, layers=layers)


@dataclass(frozen=True)
class Decoder:
    """A step begins and ends on the first stage's device, so that a token picked there can start the next."""

    shard: Shard  # the whole model, unless ranks share it
    kernels: Kernels[Any]  # those of the first stage
    embedding: Embedding | None  # workers have none
    stages: list[Stage]
    final_norm: Norm
    head: Packed
    identity: str  # of the weights, as they were quantised
    adapters: tuple[str, ...] = ()  # the identity of each
    through_host: bool = False  # for devices that cannot copy to each other
    group: TensorParallelGroup | None = None
    driver: Driver | None = None  # the driver's workers
    needs: MemoryEstimate | None = None  # the driver's, for planning again

    @property
    def config(self) -> ModelConfig:
        return self.shard.model

    @property
    def layers(self) -> list[Layer]:
        return [layer for stage in self.stages for layer in stage.layers]

    @property
    def context(self) -> int:
        return len(self.layers[0].attention.rotations)

    @property
    def fingerprint(self) -> str:
        """Equal for two decoders only if they give the same pages, byte for byte, for the same tokens."""
        config, kernels = self.config, [stage.kernels.name for stage in self.stages for _ in stage.layers]
        # Some RoPE scalings change with the context and most do not, so the frequencies stand in for it.
        speeds = frequencies(config.rope, config.head_size, self.context).tolist()
        facts = self.identity, self.adapters, kernels, self.shard.ranks, config, config.experts, speeds
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @property
    def weight_bytes(self) -> int:
        """The packed matrices, and the embedding if it is on a GPU. On the host it is seldom resident."""
        matrices = [self.head, *(matrix for layer in self.layers for matrix in layer.matrices())]
        embedding_bytes = 0 if self.embedding is None or self.embedding.is_cpu else self.embedding.nbytes
        return sum(matrix.nbytes for matrix in matrices) + embedding_bytes

    def with_context(self, context: int) -> "Decoder":
        """The same weights, with rotation tables for `context` positions."""
        return replace(self, stages=[stage.with_context(self.config, context) for stage in self.stages])

    def close(self) -> None:
        if self.driver:
            self.driver.close()

    def forward(self, contexts: Sequence[ForwardContext]) -> Iterator[Op]:
        """Run the batch, with a context for each layer. The result is the first's `scratch.hidden`."""
        hidden = [contexts[stage.indices.start].scratch.hidden for stage in self.stages]
        if self.embedding is not None:
            batch, scale = contexts[0].batch, self.config.embedding_scale
            yield Op(self.kernels, partial(self.kernels.embed, self.embedding, batch, hidden[0], scale))
        if self.group:
            yield Op(None, partial(self.group.broadcast, hidden[0]))
        for stage, own, following in zip(self.stages, hidden, _rotated(hidden), strict=True):
            for index, layer in zip(stage.indices, stage.layers, strict=True):
                yield from layer.ops(stage.kernels, contexts[index], self.group)
            if following is not own:
                yield Op(None, partial(_copy_through_host if self.through_host else _copy, own, following))

    def compute_logits(self, hidden: Tensor, logits: Tensor) -> Iterator[Op]:
        """Turn rows that `forward` left into the driver's float32 logits, which are contiguous [rows, vocabulary]."""
        kernels, own = self.kernels, logits.view(-1)[: len(logits) * len(self.shard.tokens)].view(len(logits), -1)
        yield Op(kernels, partial(kernels.linear, hidden, self.head, own, norm=self.final_norm))
        if self.config.logit_cap:
            yield Op(kernels, partial(kernels.soft_cap, own, self.config.logit_cap))
        if self.group:
            yield Op(None, partial(self.group.gather, own, logits))


def copies_arrive(devices: Sequence[torch.device]) -> bool:
    """Whether each can copy to the next, and the last to the first. On some boards, GPUs silently get zeros."""
    probe = torch.arange(1.0, 2**14)
    for source, target in zip(devices, _rotated(devices), strict=True):
        _copy(probe.to(source), arrived := torch.zeros_like(probe, device=target))
        if not arrived.cpu().equal(probe):
            return False
    return True


def _copy(source: Tensor, target: Tensor) -> None:
    target.copy_(source)


def _copy_through_host(source: Tensor, target: Tensor) -> None:
    target.copy_(source.cpu())


def _rotated(items: Sequence[T]) -> list[T]:
    return [*items[1:], items[0]]
