"""The gated delta net: linear attention whose memory is a matrix of fixed size for each head."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fireside.kernels.interface import DeltaNet
from fireside.kernels.state import delta_net_floats
from fireside.model.cache_spec import CacheSpec, RecurrentSpec
from fireside.model.layers.block import Linear, Mix, Mixer, Shape, channels_of, split

if TYPE_CHECKING:
    from fireside.model.weight_loader import WeightLoader

_MOST_HEADS = 1024


class GatedDeltaNet(Mixer, frozen=True, kw_only=True):
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    conv_width: int
    tiled_heads: bool = False  # value head h has key head h % key_heads, as in GGUF, rather than h // their ratio

    def __post_init__(self) -> None:
        if self.value_heads % self.key_heads or self.value_heads > _MOST_HEADS:
            raise ValueError(f"its delta net cannot have {self.value_heads} value heads for {self.key_heads} key heads")
        if any(size % 16 or not 16 <= size <= 128 for size in (self.key_size, self.value_size)):
            raise ValueError("its delta net's head sizes are not multiples of 16 up to 128")
        if not 2 <= self.conv_width <= 4:
            raise ValueError(f"its convolution is {self.conv_width} wide, not 2 to 4")
        self.check_ranks(self.key_heads, "key heads")

    @property
    def cache(self) -> CacheSpec:
        heads = len(self.own_value_heads)
        return RecurrentSpec(delta_net_floats(heads, self.key_size, self.value_size, self.conv_width))

    @property
    def own_key_heads(self) -> range:
        return split(self.key_heads, self.rank, self.ranks)

    @property
    def own_value_heads(self) -> Sequence[int]:
        ratio, own = self.value_heads // self.key_heads, self.own_key_heads
        if self.tiled_heads and self.ranks > 1:
            return [tile * self.key_heads + head for tile in range(ratio) for head in own]
        return range(own.start * ratio, own.stop * ratio)

    @property
    def conv_channels(self) -> int:
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size

    def linears(self) -> list[Linear]:
        values, heads = self.value_heads * self.value_size, self.own_value_heads
        own, gates = channels_of(heads, self.value_size), ("delta_beta", "delta_alpha")
        outputs = {"delta_qkv": self.conv_channels, "delta_gate": values} | dict.fromkeys(gates, self.value_heads)
        rows = [("delta_qkv", self._own_qkv()), ("delta_gate", own), *((role, heads) for role in gates)]
        adaptable = not self.tiled_heads
        return [
            Linear("qkv", outputs, self.hidden_size, "mixer_norm", rows, unquantized=gates, adaptable=adaptable),
            Linear("output", {"delta_output": self.hidden_size}, values, columns=own, adaptable=adaptable),
        ]

    def vectors(self) -> dict[str, Shape]:
        own = {"conv": (self.conv_channels, self.conv_width), "delta_norm": (self.value_size,)}
        return super().vectors() | own | dict.fromkeys(("decay", "dt_bias"), (self.value_heads,))

    def load_kernel(self, loader: WeightLoader) -> Mix:
        kernels, heads = loader.kernels, self.own_value_heads
        net = DeltaNet(
            key_heads=len(self.own_key_heads),
            value_heads=len(heads),
            key_size=self.key_size,
            value_size=self.value_size,
            conv=loader.vector("conv", self._own_qkv()).T.contiguous(),
            decay=loader.vector("decay", heads),
            dt_bias=loader.vector("dt_bias", heads),
            norm=loader.norm("delta_norm"),
            tiled_heads=self.tiled_heads,
        )
        return lambda context, x, out: kernels.gated_delta_net(x, context.cache, net, context.batch, out)

    def _own_qkv(self) -> Sequence[int]:
        if self.ranks == 1:
            return range(self.conv_channels)
        keys, size = self.key_heads * self.key_size, self.key_size
        queries_and_keys = (channels_of(self.own_key_heads, size, start) for start in (0, keys))
        values = channels_of(self.own_value_heads, self.value_size, 2 * keys)
        return [channel for part in (*queries_and_keys, values) for channel in part]
