"""Qwen3, dense and with experts."""

from msgspec.structs import replace

from fireside.model.families.base import ExpertCount, Index, Size
from fireside.model.families.qwen2 import Qwen2
from fireside.model.layers.attention import Attention
from fireside.model.layers.block import Block
from fireside.model.layers.moe import MoE


class Qwen3(Qwen2, kw_only=True):
    model_types = ("qwen3",)
    gguf_architecture = "qwen3"

    head_dim: Size | None = 128

    def attention(self, index: int) -> Attention:
        return replace(super().attention(index), qk_norm=True)


class Qwen3MoE(Qwen3, kw_only=True):
    model_types = ("qwen3_moe",)
    gguf_architecture = "qwen3moe"
    gguf_implies = {"norm_topk_prob": True}  # as llama.cpp takes it to be
    aliases = {"num_local_experts": "num_experts"}

    head_dim: Size | None = None
    num_experts: ExpertCount = 128
    num_experts_per_tok: Size = 8
    moe_intermediate_size: Size = 768
    norm_topk_prob: bool = False
    decoder_sparse_step: Size = 1
    mlp_only_layers: list[Index] | None = None

    def slides(self, index: int) -> bool:
        return self.use_sliding_window and self.listed_as("sliding_attention", index, default=True)

    def feed_forward(self, index: int) -> Block:
        if (index + 1) % self.decoder_sparse_step or index in (self.mlp_only_layers or ()):
            return super().feed_forward(index)
        return MoE(
            hidden_size=self.hidden_size,
            experts=self.num_experts,
            top_k=self.num_experts_per_tok,
            intermediate_size=self.moe_intermediate_size,
            renormalize=self.norm_topk_prob,
        )
