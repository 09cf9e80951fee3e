"""The forward pass, written once against the kernel interface."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from fireside.kernels.interface import Activation, Attention, Batch, Kernels, Norm, Packed
from fireside.model.config import Experts, ModelConfig
from fireside.model.rope import frequencies, rotation_tables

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
        def buffer(width: int, dtype: torch.dtype = kernels.activation_dtype) -> Tensor:
            return torch.empty(rows, width, dtype=dtype, device=kernels.device)

        experts = config.experts or Experts(0, 0, 0, False, frozenset())
        return Scratch(
            hidden=buffer(config.hidden_size, torch.float32),
            qkv=buffer((config.heads + 2 * config.kv_heads) * config.head_size),
            attended=buffer(config.heads * config.head_size),
            gate_up=buffer(2 * config.inner_size if split_gate else 0),
            inner=buffer(config.inner_size),
            branch=buffer(config.hidden_size if config.branch_norms else 0, torch.float32),
            low_rank=buffer(rank),
            expert_scores=buffer(experts.count, torch.float32),
            expert_choices=buffer(experts.chosen, torch.int32),
            expert_weights=buffer(experts.chosen, torch.float32),
            expert_inner=buffer(experts.chosen * experts.inner_size),
            expert_outputs=buffer(experts.chosen * config.hidden_size, torch.float32),
        )

    def first(self, rows: int) -> "Scratch":
        return Scratch(**{name: tensor[:rows] for name, tensor in vars(self).items()})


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
        choices = scratch.expert_choices.view(-1)
        inner, outputs = scratch.expert_inner.view(len(choices), -1), scratch.expert_outputs.view(len(choices), -1)
        kernels.linear(scratch.hidden, self.router, scratch.expert_scores, norm=norm)
        kernels.route(scratch.expert_scores, self.renormalize, scratch.expert_choices, scratch.expert_weights)
        kernels.linear_chosen(scratch.hidden, self.gate_up, choices, inner, norm=norm)
        kernels.linear_chosen(inner, self.down, choices, outputs)
        kernels.add_weighted(outputs, scratch.expert_weights, scratch.hidden)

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

    def run(self, kernels: Kernels[Any], batch: Batch, cache: Tensor, scratch: Scratch) -> None:
        """Add attention and the MLP to `scratch.hidden`, and the batch's keys and values to this layer's `cache`."""

        def adapt(site: str, x: Tensor, out: Tensor, norm: Norm | None = None) -> None:
            if batch.adapters is not None and (low_rank := self.low_ranks.get(site)):
                narrow = scratch.low_rank[:, : low_rank.rank]
                kernels.linear_chosen(x, low_rank.shrink, batch.adapters, narrow, norm=norm)
                kernels.linear_chosen(narrow, low_rank.expand, batch.adapters, out, add=True)

        def project(site: str, norm: Norm, projection: Projection, out: Tensor) -> None:
            for matrix, columns in projection:
                kernels.linear(scratch.hidden, matrix, out[:, columns], norm=norm)
            adapt(site, scratch.hidden, out, norm)

        def add(site: str, x: Tensor, matrix: Packed, norm: Norm | None) -> None:
            out = scratch.branch if norm else scratch.hidden
            kernels.linear(x, matrix, out, add=not norm)
            adapt(site, x, out)
            if norm:
                kernels.add_normalized(out, norm, scratch.hidden)

        project("qkv", self.attention_norm, self.qkv, scratch.qkv)
        kernels.attend(scratch.qkv, cache, self.attention, batch, scratch.attended)
        add("output", scratch.attended, self.output, self.output_norm)

        if isinstance(self.mlp, Mixture):
            self.mlp.run(kernels, self.mlp_norm, scratch)
            return
        if isinstance(self.mlp.gate_up, list):
            project("gate_up", self.mlp_norm, self.mlp.gate_up, scratch.gate_up)
            kernels.gate(scratch.gate_up, self.mlp.activation, scratch.inner)
        else:
            kernels.linear(scratch.hidden, self.mlp.gate_up, scratch.inner, norm=self.mlp_norm)
        add("down", scratch.inner, self.mlp.down, self.down_norm)

    def matrices(self) -> list[Packed]:
        adapters = [stack for low_rank in self.low_ranks.values() for stack in (low_rank.shrink, low_rank.expand)]
        return [*(matrix for matrix, _ in self.qkv), self.output, *self.mlp.matrices(), *adapters]


@dataclass(frozen=True)
class Decoder:
    config: ModelConfig
    kernels: Kernels[Any]
    embedding: Tensor
    layers: list[Layer]
    final_norm: Norm
    head: Packed
    identity: str  # of the weights, as they were quantised
    adapters: tuple[str, ...] = ()  # the identity of each

    @property
    def fingerprint(self) -> str:
        """Equal for two decoders only if they give the same keys and values for the same tokens."""
        config, context = self.config, len(self.layers[0].attention.rotations)
        # Some RoPE scalings change with the context and most do not, so the frequencies stand in for it.
        speeds = frequencies(config.rope, config.head_size, context).tolist()
        facts = self.identity, self.adapters, self.kernels.name, config, config.experts, speeds
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @property
    def weight_bytes(self) -> int:
        """The packed matrices, and the embedding if it is on a GPU. On the host it is seldom resident."""
        matrices = [self.head, *(matrix for layer in self.layers for matrix in layer.matrices())]
        return sum(matrix.nbytes for matrix in matrices) + (0 if self.embedding.is_cpu else self.embedding.nbytes)

    def with_context(self, context: int) -> "Decoder":
        """The same weights, with rotation tables for `context` positions."""
        tables = rotation_tables(self.config, context, self.kernels.device)
        layers = [
            replace(layer, attention=replace(layer.attention, rotations=table))
            for layer, table in zip(self.layers, tables, strict=True)
        ]
        return replace(self, layers=layers)

    def new_scratch(self, rows: int) -> Scratch:
        split_gate = any(isinstance(layer.mlp, Mlp) and isinstance(layer.mlp.gate_up, list) for layer in self.layers)
        rank = max((low_rank.rank for layer in self.layers for low_rank in layer.low_ranks.values()), default=0)
        return Scratch.allocate(self.config, self.kernels, rows, split_gate, rank)

    def read(self, batch: Batch, cache: Tensor, scratch: Scratch) -> None:
        """Run the layers over the batch, filling `cache` and leaving the result in `scratch.hidden`."""
        self.kernels.embed(self.embedding, batch, scratch.hidden, self.config.embedding_scale)
        for layer, layer_cache in zip(self.layers, cache, strict=True):
            layer.run(self.kernels, batch, layer_cache, scratch)

    def predict(self, hidden: Tensor, logits: Tensor) -> None:
        """Turn rows that `read` left into float32 logits [rows, vocabulary]."""
        self.kernels.linear(hidden, self.head, logits, norm=self.final_norm)
        if self.config.logit_cap:
            self.kernels.soft_cap(logits, self.config.logit_cap)
