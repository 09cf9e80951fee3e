"""Softmax attention over the KV cache, in all its variants."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from fireside.kernels import interface
from fireside.model.cache_spec import AttentionSpec, CacheSpec, SharedSpec
from fireside.model.layers.block import Linear, Mix, Mixer, Shape, channels_of, split
from fireside.model.rope_config import Rope

if TYPE_CHECKING:
    from torch import Tensor

    from fireside.model.context import ForwardContext
    from fireside.model.weight_loader import WeightLoader

_MOST_HEADS = 1024
_LARGEST_HEAD = 512


class Attention(Mixer, frozen=True, kw_only=True):
    heads: int
    kv_heads: int
    head_size: int
    rope: Rope | None  # None for a layer without positions
    window: int | None = None
    scale: float | None = None  # of the scores; None is 1 / sqrt(head_size)
    soft_cap: float | None = None
    qk_norm: bool = False
    value_norm: bool = False  # which has no weights
    values_from_keys: bool = False
    kv_source: int | None = None  # the layer whose KV cache it reads, having no keys or values of its own
    output_gate: bool = False  # in the query matrix, each head's rows are followed by its gate's
    sinks: bool = False

    def __post_init__(self) -> None:
        if self.heads > _MOST_HEADS:
            raise ValueError(f"it has {self.heads} heads, not 1 to {_MOST_HEADS}")
        if self.heads % self.kv_heads:
            raise ValueError(f"its {self.heads} heads cannot be shared among {self.kv_heads} key-value heads")
        if self.head_size % 2 or not 4 <= self.head_size <= _LARGEST_HEAD:
            raise ValueError(f"its head size is {self.head_size}, not an even number from 4 to {_LARGEST_HEAD}")
        if self.rope:
            self.rope.check(self.head_size)
        self.check_ranks(self.heads, "heads")

    @property
    def cache(self) -> CacheSpec:
        if self.kv_source is not None:
            return SharedSpec(self.kv_source)
        return AttentionSpec(len(self.own_kv_heads), self.head_size, self.window)

    @property
    def own_kv_heads(self) -> range:
        """If there are too few to go round, each is repeated on several ranks."""
        if self.kv_heads >= self.ranks:
            return split(self.kv_heads, self.rank, self.ranks)
        own = next(head for head in range(self.kv_heads) if self.rank in split(self.ranks, head, self.kv_heads))
        return range(own, own + 1)

    @property
    def own_heads(self) -> range:
        group_size, kv_heads = self.heads // self.kv_heads, self.own_kv_heads
        heads = range(kv_heads.start * group_size, kv_heads.stop * group_size)
        if self.kv_heads >= self.ranks:
            return heads
        sharing = split(self.ranks, kv_heads.start, self.kv_heads)
        own = split(group_size, sharing.index(self.rank), len(sharing))
        return heads[own.start : own.stop]

    def linears(self) -> list[Linear]:
        size, heads, kv_heads = self.head_size, self.own_heads, self.own_kv_heads
        outputs = {"q": self.heads * size * (2 if self.output_gate else 1)}
        rows = [("q", self._rotary_rows([2 * head for head in heads] if self.output_gate else heads))]
        if self.kv_source is None:
            outputs["k"] = self.kv_heads * size
            rows.append(("k", self._rotary_rows(kv_heads)))
            if not self.values_from_keys:
                outputs["v"] = outputs["k"]
                rows.append(("v", channels_of(kv_heads, size)))
        if self.output_gate:
            rows.append(("q", channels_of([2 * head + 1 for head in heads], size)))
        return [
            Linear("qkv", outputs, self.hidden_size, "mixer_norm", rows),
            Linear("output", {"o": self.hidden_size}, self.heads * size, columns=channels_of(heads, size)),
        ]

    def vectors(self) -> dict[str, Shape]:
        shapes = super().vectors() | dict.fromkeys(self._qk_norms(), (self.head_size,))
        return shapes | ({"sinks": (self.heads,)} if self.sinks else {})

    def load_kernel(self, loader: WeightLoader) -> Mix:
        norms = {role: loader.norm(role, self._rotary_rows(range(1))) for role in self._qk_norms()}
        attention = partial(
            interface.Attention,
            heads=len(self.own_heads),
            kv_heads=len(self.own_kv_heads),
            head_size=self.head_size,
            scale=self.scale or self.head_size**-0.5,
            window=self.window,
            soft_cap=self.soft_cap,
            query_norm=norms.get("q_norm"),
            key_norm=norms.get("k_norm"),
            value_norm=loader.plain_norm(self.head_size) if self.value_norm else None,
            values_from_keys=self.values_from_keys,
            shared_kv=self.kv_source is not None,
            output_gate=self.output_gate,
            sinks=loader.vector("sinks", self.own_heads) if self.sinks else None,
        )
        kernels = loader.kernels

        def attend(context: ForwardContext, qkv: Tensor, out: Tensor) -> None:
            pictures, by_row = context.scratch.pictures, context.scratch.pictures.rope_tables
            rotations, query_scales = (by_row or context.scratch.rope_tables)[self.rope, self.head_size]
            settings = attention(rotations=rotations, query_scales=query_scales, rotations_by_row=bool(by_row))
            if self.window and pictures.bidirectional:
                pictures.attend_both_ways(kernels, qkv, context.cache, settings, context.batch, out)
            else:
                kernels.attend(qkv, context.cache, settings, context.batch, out)

        return attend

    def _qk_norms(self) -> list[str]:
        return ["q_norm", "k_norm"][: 2 if self.kv_source is None else 1] if self.qk_norm else []

    def _rotary_rows(self, heads: Sequence[int]) -> Sequence[int]:
        """Where only part of a head turns, each pair is moved half a head apart, as kernels expect.

        Queries and keys move alike, so their products stay the same.
        """
        size = self.head_size
        rotary = self.rope.rotary_size(size) if self.rope else size
        if rotary == size:
            return channels_of(heads, size)
        middle = (rotary + size) // 2
        order = [*range(rotary // 2), *range(rotary, middle), *range(rotary // 2, rotary), *range(middle, size)]
        return [head * size + channel for head in heads for channel in order]
