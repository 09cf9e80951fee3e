"""The forward pass, written once against the kernel interface."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fireside.kernels.interface import Activation, Attention, Batch, Kernels, Norm, Packed
from fireside.model.config import ModelConfig
from fireside.model.rope import frequencies, rotation_table

# Matrices that share an input, each with the columns that it writes. Usually they are fused into one.
Projection = list[tuple[Packed, slice]]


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

    def matrices(self) -> list[Packed]:
        gate_up = [matrix for matrix, _ in self.gate_up] if isinstance(self.gate_up, list) else [self.gate_up]
        return [*(matrix for matrix, _ in self.qkv), self.output, *gate_up, self.down]


@dataclass(frozen=True)
class Scratch:
    """The activations of one step, allocated once for the largest."""

    hidden: Tensor
    qkv: Tensor
    attended: Tensor
    gate_up: Tensor  # has no columns where every gate and up are fused
    inner: Tensor
    branch: Tensor  # has no columns unless what a block gives is normalised

    def first(self, rows: int) -> "Scratch":
        return Scratch(**{name: tensor[:rows] for name, tensor in vars(self).items()})


@dataclass(frozen=True)
class Decoder:
    config: ModelConfig
    kernels: Kernels[Any]
    embedding: Tensor
    layers: list[Layer]
    final_norm: Norm
    head: Packed
    identity: str = ""  # of the weights, as they were quantised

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
        config = self.config
        ropes = [config.rope_of(index) for index in range(config.layers)]
        tables = {rope: rotation_table(rope, config.head_size, context).to(self.kernels.device) for rope in set(ropes)}
        layers = [
            replace(layer, attention=replace(layer.attention, rotations=tables[rope]))
            for layer, rope in zip(self.layers, ropes, strict=True)
        ]
        return replace(self, layers=layers)

    def new_scratch(self, rows: int) -> Scratch:
        config, kernels = self.config, self.kernels
        all_fused = not any(isinstance(layer.gate_up, list) for layer in self.layers)

        def buffer(width: int, dtype: torch.dtype = kernels.activation_dtype) -> Tensor:
            return torch.empty(rows, width, dtype=dtype, device=kernels.device)

        return Scratch(
            hidden=buffer(config.hidden_size, torch.float32),
            qkv=buffer((config.heads + 2 * config.kv_heads) * config.head_size),
            attended=buffer(config.heads * config.head_size),
            gate_up=buffer(0 if all_fused else 2 * config.inner_size),
            inner=buffer(config.inner_size),
            branch=buffer(config.hidden_size if config.branch_norms else 0, torch.float32),
        )

    def read(self, batch: Batch, cache: Tensor, scratch: Scratch) -> None:
        """Run the layers over the batch, filling `cache` and leaving the result in `scratch.hidden`."""
        kernels, hidden = self.kernels, scratch.hidden
        kernels.embed(self.embedding, batch, hidden, self.config.embedding_scale)
        for layer, layer_cache in zip(self.layers, cache, strict=True):
            self._project(hidden, layer.attention_norm, layer.qkv, scratch.qkv)
            kernels.attend(scratch.qkv, layer_cache, layer.attention, batch, scratch.attended)
            self._add(scratch.attended, layer.output, layer.output_norm, scratch)

            if isinstance(layer.gate_up, list):
                self._project(hidden, layer.mlp_norm, layer.gate_up, scratch.gate_up)
                kernels.gate(scratch.gate_up, layer.activation, scratch.inner)
            else:
                kernels.linear(hidden, layer.gate_up, scratch.inner, norm=layer.mlp_norm)
            self._add(scratch.inner, layer.down, layer.down_norm, scratch)

    def predict(self, hidden: Tensor, logits: Tensor) -> None:
        """Turn rows that `read` left into float32 logits [rows, vocabulary]."""
        self.kernels.linear(hidden, self.head, logits, norm=self.final_norm)

    def _project(self, x: Tensor, norm: Norm, projection: Projection, out: Tensor) -> None:
        for matrix, columns in projection:
            self.kernels.linear(x, matrix, out[:, columns], norm=norm)

    def _add(self, x: Tensor, matrix: Packed, norm: Norm | None, scratch: Scratch) -> None:
        if norm:
            self.kernels.linear(x, matrix, scratch.branch)
            self.kernels.add_normalized(scratch.branch, norm, scratch.hidden)
        else:
            self.kernels.linear(x, matrix, scratch.hidden, add=True)
