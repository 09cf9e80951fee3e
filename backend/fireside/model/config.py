"""The shape of a decoder, whatever file described it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelConfig:
    layers: int
    hidden_size: int
    inner_size: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    trained_context: int
