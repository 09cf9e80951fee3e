"""What a layer keeps of the tokens that it has seen. No torch here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AttentionSpec:
    """Keys and values of every token, or only of the last `window`."""

    kv_heads: int
    head_size: int
    window: int | None = None


@dataclass(frozen=True)
class RecurrentSpec:
    """A float32 state for each sequence, which every token overwrites."""

    floats: int


@dataclass(frozen=True)
class SharedSpec:
    """Reads the KV cache of an earlier layer on the same device."""

    layer: int


CacheSpec = AttentionSpec | RecurrentSpec | SharedSpec
