"""LFM2's gated short convolution."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fireside.kernels import interface
from fireside.kernels.state import short_conv_floats
from fireside.model.cache_spec import CacheSpec, RecurrentSpec
from fireside.model.layers.block import Linear, Mix, Mixer, Shape

if TYPE_CHECKING:
    from fireside.model.weight_loader import WeightLoader


class ShortConv(Mixer, frozen=True, kw_only=True):
    width: int

    def __post_init__(self) -> None:
        if not 2 <= self.width <= 4:
            raise ValueError(f"its convolution is {self.width} wide, not 2 to 4")

    @property
    def cache(self) -> CacheSpec:
        return RecurrentSpec(short_conv_floats(len(self.own_channels(self.hidden_size)), self.width))

    def linears(self) -> list[Linear]:
        hidden, own = self.hidden_size, self.own_channels(self.hidden_size)
        thirds = [("conv_input", range(start + own.start, start + own.stop)) for start in (0, hidden, 2 * hidden)]
        return [
            Linear("conv_input", {"conv_input": 3 * hidden}, hidden, "mixer_norm", thirds),
            Linear("output", {"conv_output": hidden}, hidden, columns=own),
        ]

    def vectors(self) -> dict[str, Shape]:
        return super().vectors() | {"conv": (self.hidden_size, self.width)}

    def load_kernel(self, loader: WeightLoader) -> Mix:
        kernels = loader.kernels
        conv = interface.ShortConv(loader.vector("conv", self.own_channels(self.hidden_size)).T.contiguous())
        return lambda context, x, out: kernels.short_conv(x, context.cache, conv, context.batch, out)
