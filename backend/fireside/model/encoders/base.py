"""What the encoders share: their weights by name, and attention over padded texts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fireside.checkpoints.tensors import TensorFiles

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "silu": functional.silu,
    "relu": functional.relu,
}


class Encoder(ABC):
    """Matrices are multiplied in `dtype`. The residual stream and the norms are float32."""

    def __init__(self, config: dict[str, Any], files: TensorFiles, dtype: torch.dtype) -> None:
        self.config, self.dtype = config, dtype
        self.heads: int = config["num_attention_heads"]
        self.weights: dict[str, Tensor] = {}
        for name in files.names():
            is_table = name.endswith("_embeddings.weight")  # most of the file, and only a few rows are ever read
            kind = torch.float32 if "norm" in name.lower() else dtype
            self.weights[name] = files.map(name) if is_table else files.read(name).to(kind)

    @abstractmethod
    def forward(self, tokens: Tensor, is_token: Tensor) -> Tensor:
        """Both are [texts, length], and `is_token` is false for padding. Returns [texts, length, width]."""

    def lookup(self, table: str, rows: Tensor | int) -> Tensor:
        return self.weights[f"embeddings.{table}_embeddings.weight"][rows].float()

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x.to(self.dtype), self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor, epsilon: float) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        return functional.layer_norm(x, weight.shape, weight, bias, epsilon)

    def split_heads(self, x: Tensor) -> Tensor:
        """[texts, length, width] as [texts, heads, length, head size]."""
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, is_seen: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(queries, keys, values, is_seen).transpose(1, 2).flatten(2)
