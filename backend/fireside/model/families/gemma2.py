"""Gemma 2: sandwich norms, soft caps, and a sliding window in every other layer."""

from typing import ClassVar

from msgspec.structs import replace

from fireside.model.config import ModelConfig
from fireside.model.families.base import Index, Size, TensorNames, of_layer, with_unit_offset
from fireside.model.families.llama import Llama
from fireside.model.layers.attention import Attention
from fireside.model.layers.block import Block
from fireside.model.layers.mlp import Mlp
from fireside.options import Factor

SANDWICH_NORMS: TensorNames = {
    "mixer_post_norm": ("post_attention_layernorm", "post_attention_norm"),
    "ffn_norm": ("pre_feedforward_layernorm", "ffn_norm"),
    "ffn_post_norm": ("post_feedforward_layernorm", "post_ffw_norm"),
}


class Gemma2(Llama, kw_only=True):
    model_types = ("gemma2",)
    gguf_architecture = "gemma2"
    gguf_permutes_qk = False
    gguf_implies = {"query_pre_attn_scalar": None}
    gguf_keys = Llama.gguf_keys | {key: key for key in ("attn_logit_softcapping", "final_logit_softcapping")}
    layers_of_27b: ClassVar[int] = 46  # nothing else in its GGUF file says that it scales scores differently

    tie_word_embeddings: bool = True
    head_dim: Size | None = 256
    num_key_value_heads: Size | list[Index] | None = 4
    sliding_window: Index | None = 4096
    sliding_window_pattern: Size = 2
    query_pre_attn_scalar: Factor | None = 256
    attn_logit_softcapping: Factor | None = 50.0
    final_logit_softcapping: Factor | None = 30.0

    def config(self) -> ModelConfig:
        return replace(super().config(), embedding_scale=self.hidden_size**0.5, logit_cap=self.final_logit_softcapping)

    def slides(self, index: int) -> bool:
        return self.listed_as("sliding_attention", index, default=(index + 1) % self.sliding_window_pattern > 0)

    def attention(self, index: int) -> Attention:
        is_27b = self.num_hidden_layers == self.layers_of_27b
        scalar = self.query_pre_attn_scalar or (
            self.hidden_size / self.num_attention_heads if is_27b else self.head_size
        )
        attention = replace(super().attention(index), post_norm="mixer_post_norm")
        return replace(attention, scale=scalar**-0.5, soft_cap=self.attn_logit_softcapping)

    def feed_forward(self, index: int) -> Block:
        hidden, size = self.hidden_size, of_layer(self.intermediate_size, index)
        return Mlp(hidden_size=hidden, intermediate_size=size, activation="gelu_tanh", post_norm="ffn_post_norm")

    def tensor_names(self) -> TensorNames:
        return with_unit_offset(super().tensor_names() | SANDWICH_NORMS)
