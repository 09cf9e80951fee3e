"""Gemma 3: five sliding layers, with a RoPE of their own, to each global one."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from fireside.model.families.base import Size
from fireside.model.families.gemma2 import Gemma2
from fireside.model.layers.attention import Attention
from fireside.options import Factor


class Gemma3(Gemma2, kw_only=True):
    """The text half of a multimodal checkpoint lists only what differs from these defaults."""

    model_types = ("gemma3",)
    gguf_architecture = "gemma3"
    gguf_keys = Gemma2.gguf_keys | {"rope.freq_base_swa": "rope_local_base_freq"}
    layers_of_27b = 62

    num_attention_heads: Size = 8
    vocab_size: Size = 262_208
    max_position_embeddings: Annotated[int, Meta(ge=2, le=2**31)] = 131_072
    sliding_window_pattern: Size = 6
    rope_theta: float = 1e6
    rope_local_base_freq: float = 10_000.0
    final_logit_softcapping: Factor | None = None

    def attention(self, index: int) -> Attention:
        attention = replace(super().attention(index), qk_norm=True, soft_cap=None)
        if not attention.window:
            return attention
        own = (self.rope_parameters or {}).get("sliding_attention")
        local = {"rope_theta": self.rope_local_base_freq} | (own if isinstance(own, dict) else {})
        return replace(attention, rope=self.rope(local | {"local": True}))
