"""Mistral, which is Llama with a sliding window, and Mixtral, which adds experts."""

from fireside.model.families.base import Epsilon, ExpertCount, GgufModel, Index, Size, TensorNames, of_layer
from fireside.model.families.llama import Llama
from fireside.model.layers.block import Block
from fireside.model.layers.moe import MoE


class Mistral(Llama, kw_only=True):
    """Its GGUF files call themselves llama."""

    model_types = ("mistral",)

    sliding_window: Index | None = 4096

    def slides(self, index: int) -> bool:
        return self.listed_as("sliding_attention", index, default=True)


class Mixtral(Mistral, kw_only=True):
    model_types = ("mixtral",)
    aliases = {"num_local_experts": "num_experts"}

    sliding_window: Index | None = None
    rms_norm_eps: Epsilon = 1e-5
    rope_theta: float = 1e6
    num_experts: ExpertCount = 8
    num_experts_per_tok: Size = 2

    @classmethod
    def wrote(cls, file: GgufModel) -> bool:
        return file.architecture == "llama" and bool(file.keys.get("expert_count"))

    def feed_forward(self, index: int) -> Block:
        size, top_k = of_layer(self.intermediate_size, index), self.num_experts_per_tok
        return MoE(hidden_size=self.hidden_size, experts=self.num_experts, top_k=top_k, intermediate_size=size)

    def tensor_names(self) -> TensorNames:
        return super().tensor_names() | {
            "router": (["mlp.gate", "block_sparse_moe.gate"], "ffn_gate_inp"),
            "expert_gate": (["mlp.experts.{}.gate_proj", "block_sparse_moe.experts.{}.w1"], "ffn_gate_exps"),
            "expert_up": (["mlp.experts.{}.up_proj", "block_sparse_moe.experts.{}.w3"], "ffn_up_exps"),
            "expert_down": (
                ["mlp.experts.down_proj", "mlp.experts.{}.down_proj", "block_sparse_moe.experts.{}.w2"],
                "ffn_down_exps",
            ),
        }
