"""The forward pass, written once against the kernel interface."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fireside.kernels.interface import Activation, Attention, Batch, Kernels, Norm, Packed
from fireside.model.config import ModelConfig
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

    @staticmethod
    def allocate(config: ModelConfig, kernels: Kernels[Any], rows: int, split_gate: bool) -> "Scratch":
        def buffer(width: int, dtype: torch.dtype = kernels.activation_dtype) -> Tensor:
            return torch.empty(rows, width, dtype=dtype, device=kernels.device)

        return Scratch(
            hidden=buffer(config.hidden_size, torch.float32),
            qkv=buffer((config.heads + 2 * config.kv_heads) * config.head_size),
            attended=buffer(config.heads * config.head_size),
            gate_up=buffer(2 * config.inner_size if split_gate else 0),
            inner=buffer(config.inner_size),
            branch=buffer(config.hidden_size if config.branch_norms else 0, torch.float32),
        )

    def first(self, rows: int) -> "Scratch":
        return Scratch(**{name: tensor[:rows] for name, tensor in vars(self).items()})


@dataclass(frozen=True)
class Layer:
    attention_norm: Norm
    qkv: Projection
    attention: Attention
    output: Packed
    mlp_norm: Norm
    gate_up: Packed | Projection  # one gated matrix, unless the two are quantised differently
    activation: Activation
    down: Packed
    output_norm: Norm | None = None  # these two apply to what a block gives, in the families that have them
    down_norm: Norm | None = None

    def run(self, kernels: Kernels[Any], batch: Batch, cache: Tensor, scratch: Scratch) -> None:
        """Add attention and the MLP to `scratch.hidden`, and the batch's keys and values to this layer's `cache`."""

        def project(norm: Norm, projection: Projection, out: Tensor) -> None:
            for matrix, columns in projection:
                kernels.linear(scratch.hidden, matrix, out[:, columns], norm=norm)

        def add(x: Tensor, matrix: Packed, norm: Norm | None) -> None:
            if norm:
                kernels.linear(x, matrix, scratch.branch)
                kernels.add_normalized(scratch.branch, norm, scratch.hidden)
            else:
                kernels.linear(x, matrix, scratch.hidden, add=True)

        project(self.attention_norm, self.qkv, scratch.qkv)
        kernels.attend(scratch.qkv, cache, self.attention, batch, scratch.attended)
        add(scratch.attended, self.output, self.output_norm)

        if isinstance(self.gate_up, list):
            project(self.mlp_norm, self.gate_up, scratch.gate_up)
            kernels.gate(scratch.gate_up, self.activation, scratch.inner)
        else:
            kernels.linear(scratch.hidden, self.gate_up, scratch.inner, norm=self.mlp_norm)
        add(scratch.inner, self.down, self.down_norm)

    def matrices(self) -> list[Packed]:
        gate_up = [matrix for matrix, _ in self.gate_up] if isinstance(self.gate_up, list) else [self.gate_up]
        return [*(matrix for matrix, _ in self.qkv), self.output, *gate_up, self.down]


@dataclass(frozen=True)
class Decoder:
    config: ModelConfig
    kernels: Kernels[Any]
    embedding: Tensor
    layers: list[Layer]
    final_norm: Norm
    head: Packed
    identity: str  # of the weights, as they were quantised

    @property
    def fingerprint(self) -> str:
        """Equal for two decoders only if they give the same keys and values for the same tokens."""
        config, context = self.config, len(self.layers[0].attention.rotations)
        # Some RoPE scalings change with the context and most do not, so the frequencies stand in for it.
        speeds = frequencies(config.rope, config.head_size, context).tolist()
        return hashlib.sha256(f"{self.identity} {self.kernels.name} {config} {speeds}".encode()).hexdigest()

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
        split_gate = any(isinstance(layer.gate_up, list) for layer in self.layers)
        return Scratch.allocate(self.config, self.kernels, rows, split_gate)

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
