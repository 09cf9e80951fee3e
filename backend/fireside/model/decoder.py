"""The forward pass, written once against the kernel interface."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fireside.kernels.interface import Activation, Attention, Batch, Kernels, Norm, Packed
from fireside.model.config import ModelConfig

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


@dataclass(frozen=True)
class Scratch:
    """The activations of one step, allocated once for the largest."""

    hidden: Tensor
    qkv: Tensor
    attended: Tensor
    gate_up: Tensor  # has no columns where every gate and up are fused
    inner: Tensor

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
        )

    def read(self, batch: Batch, cache: Tensor, scratch: Scratch) -> None:
        """Run the layers over the batch, filling `cache` and leaving the result in `scratch.hidden`."""
        kernels, hidden = self.kernels, scratch.hidden
        kernels.embed(self.embedding, batch, hidden, 1.0)
        for layer, layer_cache in zip(self.layers, cache, strict=True):
            self._project(hidden, layer.attention_norm, layer.qkv, scratch.qkv)
            kernels.attend(scratch.qkv, layer_cache, layer.attention, batch, scratch.attended)
            kernels.linear(scratch.attended, layer.output, hidden, add=True)

            if isinstance(layer.gate_up, list):
                self._project(hidden, layer.mlp_norm, layer.gate_up, scratch.gate_up)
                kernels.gate(scratch.gate_up, layer.activation, scratch.inner)
            else:
                kernels.linear(hidden, layer.gate_up, scratch.inner, norm=layer.mlp_norm)
            kernels.linear(scratch.inner, layer.down, hidden, add=True)

    def predict(self, hidden: Tensor, logits: Tensor) -> None:
        """Turn rows that `read` left into float32 logits [rows, vocabulary]."""
        self.kernels.linear(hidden, self.head, logits, norm=self.final_norm)

    def _project(self, x: Tensor, norm: Norm, projection: Projection, out: Tensor) -> None:
        for matrix, columns in projection:
            self.kernels.linear(x, matrix, out[:, columns], norm=norm)
