"""The settings of rotary position embeddings. No torch here."""

from typing import Annotated

import msgspec
from msgspec import Meta

from fireside.options import Factor

ROPE_TYPES = ("default", "linear", "dynamic", "llama3", "yarn", "longrope", "proportional")
Coefficient = Annotated[float, Meta(ge=0, le=1e6)]


class Rope(msgspec.Struct, frozen=True, kw_only=True):
    """The fields are named as in a config's `rope_parameters`, and those after `truncate` are ours."""

    rope_type: str = "default"
    rope_theta: Annotated[float, Meta(gt=1, le=1e30)] = 10_000.0
    partial_rotary_factor: Annotated[float, Meta(gt=0, le=1)] = 1.0
    factor: Factor = 1.0
    original_max_position_embeddings: Annotated[int, Meta(ge=2, le=2**31)] = 2048
    attention_factor: Factor | None = None
    low_freq_factor: Factor = 1.0
    high_freq_factor: Factor = 4.0
    beta_fast: Factor = 32.0
    beta_slow: Factor = 1.0
    mscale: Coefficient = 0.0
    mscale_all_dim: Coefficient = 0.0
    llama_4_scaling_beta: Coefficient = 0.0
    short_factor: tuple[Factor, ...] = ()
    long_factor: tuple[Factor, ...] = ()
    truncate: bool = True
    divisors: tuple[Factor, ...] = ()  # of each frequency; how GGUF stores Llama 3's scaling
    compression: Factor = 1.0  # of the positions, on top of any scaling
    local: bool = False  # it serves only a sliding window, so options that extend the context leave it alone

    def rotary_size(self, head_size: int) -> int:
        """The leading channels of a head that are paired with each other."""
        return head_size if self.rope_type == "proportional" else int(head_size * self.partial_rotary_factor)

    def pairs(self, head_size: int) -> int:
        """How many of those pairs turn."""
        return int(head_size * self.partial_rotary_factor) // 2

    def check(self, head_size: int) -> None:
        size = self.rotary_size(head_size)
        if size % 2 or size < 4:
            raise ValueError(f"it rotates {size} values of each head, not an even number of 4 or more")
        lists = [self.short_factor, self.long_factor] if self.rope_type == "longrope" else []
        if any(len(factors) != self.pairs(head_size) for factors in [*lists, *filter(None, [self.divisors])]):
            raise ValueError(f"its RoPE factors are not {self.pairs(head_size)}, one for each rotated pair")
