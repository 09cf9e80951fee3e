"""gpt-oss: attention sinks, a short window in every other layer, and experts with biases and a clamped SwiGLU."""

from typing import Any

from msgspec.structs import replace

from fireside.model.families.base import Epsilon, ExpertCount, GgufModel, Index, Size, Source, TensorNames, of_layer
from fireside.model.families.llama import Llama
from fireside.model.layers.attention import Attention
from fireside.model.layers.block import Block
from fireside.model.layers.moe import MoE


class GptOss(Llama, kw_only=True):
    model_types = ("gpt_oss",)
    gguf_architecture = "gpt-oss"
    gguf_permutes_qk = False
    aliases = {"num_local_experts": "num_experts"}

    head_dim: Size | None = 64
    sliding_window: Index | None = 128
    rms_norm_eps: Epsilon = 1e-5
    rope_theta: float = 150_000.0
    num_experts: ExpertCount = 128
    num_experts_per_tok: Size = 4
    swiglu_limit: float = 7.0
    swiglu_alpha: float = 1.702

    @classmethod
    def restate_gguf(cls, file: GgufModel, where: str) -> dict[str, Any]:
        content = super().restate_gguf(file, where)
        content["rope_scaling"].setdefault("truncate", False)  # the first files did not record it
        return content

    def slides(self, index: int) -> bool:
        return self.listed_as("sliding_attention", index, default=index % 2 == 0)

    def attention(self, index: int) -> Attention:
        return replace(super().attention(index), sinks=True)

    def feed_forward(self, index: int) -> Block:
        if (self.swiglu_limit, self.swiglu_alpha) != (7.0, 1.702):
            raise ValueError("its SwiGLU does not have the limit 7 and the alpha 1.702")
        return MoE(
            hidden_size=self.hidden_size,
            experts=self.num_experts,
            top_k=self.num_experts_per_tok,
            intermediate_size=of_layer(self.intermediate_size, index),
            activation="swiglu_clamped",
        )

    def tensor_names(self) -> TensorNames:
        gate_up = Source("mlp.experts.gate_up_proj", interleaved=True, transposed=True)
        return super().tensor_names() | {
            "sinks": ("self_attn.sinks", "attn_sinks"),
            "ffn_norm": ("post_attention_layernorm", "post_attention_norm"),
            "router": ("mlp.router", "ffn_gate_inp"),
            ("expert_gate", "expert_up"): (gate_up, "ffn_gate_up_exps"),
            "expert_down": (Source("mlp.experts.down_proj", transposed=True), "ffn_down_exps"),
        }
