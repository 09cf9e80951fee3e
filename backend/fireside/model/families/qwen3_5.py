"""Qwen3.5, 3.6 and 3.8: three gated delta nets to each layer of gated attention, dense or with experts."""

from msgspec.structs import replace

from fireside.model.config import Layer, ModelConfig, MtpConfig
from fireside.model.families.base import (
    Described,
    ExpertCount,
    GgufModel,
    MtpLayout,
    Size,
    Source,
    TensorNames,
    of_layer,
    with_unit_offset,
)
from fireside.model.families.qwen3 import Qwen3
from fireside.model.layers.attention import Attention
from fireside.model.layers.block import Block, Mixer
from fireside.model.layers.delta_net import GatedDeltaNet
from fireside.model.layers.moe import MoE

_COMMONEST_TOKENS = 65_536  # ids follow the order of merges, so English and code are nearly all among the first


class Qwen35(Qwen3, kw_only=True):
    """RoPE has three axes, which differ only for images. For text it is the ordinary kind."""

    model_types = ("qwen3_5",)
    gguf_architecture = "qwen35"
    has_mtp = True
    gguf_implies = {"tiled_value_heads": True}
    gguf_keys = Qwen3.gguf_keys | {
        "full_attention_interval": "full_attention_interval",
        "attention.recurrent_layers": "recurrent_layers",
        "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
        "ssm.conv_kernel": "linear_conv_kernel_dim",
        "ssm.state_size": "linear_key_head_dim",
        "ssm.group_count": "linear_num_key_heads",
        "ssm.time_step_rank": "linear_num_value_heads",
        "ssm.inner_size": "linear_value_dim",
    }

    head_dim: Size | None = 256
    partial_rotary_factor: float | None = 0.25
    full_attention_interval: Size = 4
    linear_conv_kernel_dim: Size = 4
    linear_key_head_dim: Size = 128
    linear_value_head_dim: Size = 128
    linear_num_key_heads: Size = 16
    linear_num_value_heads: Size = 32

    recurrent_layers: list[bool] | None = None  # these three come only from GGUF
    linear_value_dim: Size | None = None
    tiled_value_heads: bool = False

    def mixer(self, index: int) -> Mixer:
        usual = of_layer(self.recurrent_layers or (index + 1) % self.full_attention_interval > 0, index)
        if not self.listed_as("linear_attention", index, default=bool(usual)):
            return self.attention(index)
        heads = self.linear_num_value_heads
        return GatedDeltaNet(
            hidden_size=self.hidden_size,
            key_heads=self.linear_num_key_heads,
            value_heads=heads,
            key_size=self.linear_key_head_dim,
            value_size=self.linear_value_dim // heads if self.linear_value_dim else self.linear_value_head_dim,
            conv_width=self.linear_conv_kernel_dim,
            tiled_heads=self.tiled_value_heads and heads > self.linear_num_key_heads,
        )

    def attention(self, index: int) -> Attention:
        return replace(super().attention(index), output_gate=True)

    def tensor_names(self) -> TensorNames:
        usual = super().tensor_names() | {"ffn_norm": ("post_attention_layernorm", "post_attention_norm")}
        return with_unit_offset(usual) | {
            "delta_qkv": ("linear_attn.in_proj_qkv", "attn_qkv"),
            "delta_gate": ("linear_attn.in_proj_z", "attn_gate"),
            "delta_beta": ("linear_attn.in_proj_b", "ssm_beta"),
            "delta_alpha": ("linear_attn.in_proj_a", "ssm_alpha"),
            ("delta_qkv", "delta_gate"): ([], "attn_qkv_gate"),
            ("delta_beta", "delta_alpha"): ([], "ssm_beta_alpha"),
            "delta_output": ("linear_attn.out_proj", "ssm_out"),
            "conv": ("linear_attn.conv1d", "ssm_conv1d"),
            "decay": (Source("linear_attn.A_log", lambda logarithm: -logarithm.exp()), "ssm_a"),
            "dt_bias": ("linear_attn.dt_bias", "ssm_dt.bias"),
            "delta_norm": ("linear_attn.norm", "ssm_norm"),
            "shared_router": ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
            "shared_gate": ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
            "shared_up": ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
            "shared_down": ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
        }

    def mtp_layout(self, target: ModelConfig, file: Described) -> MtpLayout | None:
        """One more layer like those with attention. In GGUF it is numbered after the model's own."""
        attention = next((layer.mixer for layer in target.layers if isinstance(layer.mixer, Attention)), None)
        if not attention or (isinstance(file.content, GgufModel) and file.architecture != self.gguf_architecture):
            return None
        config = MtpConfig(
            family=target.family,
            layers=(Layer(attention, target.layers[-1].feed_forward),),
            hidden_size=target.hidden_size,
            target_size=target.hidden_size,
            vocabulary=target.vocabulary,
            short_vocabulary=_COMMONEST_TOKENS if target.vocabulary > 2 * _COMMONEST_TOKENS else None,
            trained_context=target.trained_context,
            norm_epsilon=target.norm_epsilon,
        )
        prefix = f"blk.{len(target.layers)}."
        own: TensorNames = {
            "input": ("mtp.fc", f"{prefix}nextn.eh_proj"),
            "embedding_norm": ("mtp.pre_fc_norm_embedding", f"{prefix}nextn.enorm"),
            "hidden_norm": ("mtp.pre_fc_norm_hidden", f"{prefix}nextn.hnorm"),
            "final_norm": ("mtp.norm", [f"{prefix}nextn.shared_head_norm", "output_norm"]),
        }
        return MtpLayout(config, ("mtp.layers.{}.", prefix), self.tensor_names() | with_unit_offset(own))


class Qwen35MoE(Qwen35, kw_only=True):
    model_types = ("qwen3_5_moe",)
    gguf_architecture = "qwen35moe"

    intermediate_size: Size | list[Size] = 1  # unused
    num_experts: ExpertCount = 256
    num_experts_per_tok: Size = 8
    moe_intermediate_size: Size = 512
    shared_expert_intermediate_size: Size = 512

    def feed_forward(self, index: int) -> Block:
        return MoE(
            hidden_size=self.hidden_size,
            experts=self.num_experts,
            top_k=self.num_experts_per_tok,
            intermediate_size=self.moe_intermediate_size,
            shared_size=self.shared_expert_intermediate_size,
        )
