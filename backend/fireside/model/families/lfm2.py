"""LFM2 and 2.5: gated short convolutions in most layers, and attention in the others."""

import math

from msgspec.structs import replace

from fireside.model.families.base import Epsilon, Index, Size, TensorNames, of_layer
from fireside.model.families.llama import Llama
from fireside.model.layers.block import Block, Mixer
from fireside.model.layers.mlp import Mlp
from fireside.model.layers.short_conv import ShortConv
from fireside.options import Factor


class Lfm2(Llama, kw_only=True):
    model_types = ("lfm2",)
    gguf_architecture = "lfm2"
    gguf_permutes_qk = False
    gguf_implies = {"block_auto_adjust_ff_dim": False}
    gguf_keys = Llama.gguf_keys | {"shortconv.l_cache": "conv_width"}
    aliases = {
        "norm_eps": "rms_norm_eps",
        "block_ff_dim": "intermediate_size",
        "tie_embedding": "tie_word_embeddings",
        "conv_L_cache": "conv_width",
    }

    tie_word_embeddings: bool = True
    rms_norm_eps: Epsilon = 1e-5
    rope_theta: float = 1e6
    full_attn_idxs: list[Index] | None = None
    conv_width: Size = 3
    conv_bias: bool = False
    block_auto_adjust_ff_dim: bool = True
    block_ffn_dim_multiplier: Factor | None = 1.0
    block_multiple_of: Size = 256

    def slides(self, index: int) -> bool:
        return True

    def mixer(self, index: int) -> Mixer:
        # GGUF marks a convolution by giving its layer no key-value heads.
        attends = of_layer(self.num_key_value_heads or 1, index) > 0 and index in (self.full_attn_idxs or [index])
        if not self.listed_as("conv", index, default=not attends):
            return replace(self.attention(index), qk_norm=True)
        if self.conv_bias:
            raise ValueError("its convolutions have biases")
        return ShortConv(hidden_size=self.hidden_size, width=self.conv_width)

    def feed_forward(self, index: int) -> Block:
        size, unit = of_layer(self.intermediate_size, index), self.block_multiple_of
        if self.block_auto_adjust_ff_dim:
            size = 2 * size // 3
            if self.block_ffn_dim_multiplier:
                size = math.ceil(int(self.block_ffn_dim_multiplier * size) / unit) * unit
        return Mlp(hidden_size=self.hidden_size, intermediate_size=max(size, 1))

    def tensor_names(self) -> TensorNames:
        return super().tensor_names() | {
            "final_norm": ("model.embedding_norm", "token_embd_norm"),
            "mixer_norm": ("operator_norm", "attn_norm"),
            "o": ("self_attn.out_proj", "attn_output"),
            "q_norm": ("self_attn.q_layernorm", "attn_q_norm"),
            "k_norm": ("self_attn.k_layernorm", "attn_k_norm"),
            "conv_input": ("conv.in_proj", "shortconv.in_proj"),
            "conv": ("conv.conv", "shortconv.conv"),
            "conv_output": ("conv.out_proj", "shortconv.out_proj"),
            "ffn_norm": ("ffn_norm", "ffn_norm"),
            "gate": ("feed_forward.w1", "ffn_gate"),
            "up": ("feed_forward.w3", "ffn_up"),
            "down": ("feed_forward.w2", "ffn_down"),
        }
