"""Gemma 4: global layers with heads of 512, and by size, shared KV caches, per-layer embeddings or experts."""

from typing import Any

import msgspec
from msgspec.structs import replace

from fireside.errors import ModelError
from fireside.model.config import Layer, ModelConfig, MtpConfig
from fireside.model.families.base import (
    Described,
    ExpertCount,
    GgufModel,
    Index,
    MtpLayout,
    Size,
    Source,
    TensorNames,
    of_layer,
)
from fireside.model.families.gemma2 import SANDWICH_NORMS
from fireside.model.families.gemma3 import Gemma3
from fireside.model.families.llama import Llama, expert_names
from fireside.model.layers.attention import Attention
from fireside.model.layers.block import Block
from fireside.model.layers.mlp import Mlp
from fireside.model.layers.moe import MoE
from fireside.model.layers.parallel import Parallel
from fireside.model.layers.per_layer_embedding import PerLayerEmbedding, PerLayerInput

_GLOBAL_ROPE = {"rope_type": "proportional", "partial_rotary_factor": 0.25}


class _Heads(msgspec.Struct):
    head_dim: Size | None = None
    num_key_value_heads: Size | None = None


class Gemma4(Gemma3, kw_only=True):
    model_types = ("gemma4",)
    gguf_architecture = "gemma4"
    has_mtp = True
    gguf_keys = Gemma3.gguf_keys | {
        "attention.key_length": "global_head_dim",
        "attention.key_length_swa": "head_dim",
        "attention.sliding_window_pattern": "sliding_layers",
        "attention.shared_kv_layers": "num_kv_shared_layers",
        "embedding_length_per_layer_input": "hidden_size_per_layer_input",
        "expert_used_count": "top_k_experts",
    }

    vocab_size: Size = 262_144
    sliding_window: Index | None = 512
    sliding_layers: list[bool] | None = None  # from GGUF
    global_head_dim: Size = 512
    num_global_key_value_heads: Size | None = None
    per_layer_config: dict[str, _Heads] | None = None  # the newer spelling of those two
    attention_k_eq_v: bool = False
    num_kv_shared_layers: Index = 0
    use_double_wide_mlp: bool = False
    use_bidirectional_attention: str | None = None
    hidden_size_per_layer_input: Index = 256
    enable_moe_block: bool = False
    num_experts: ExpertCount | None = None
    top_k_experts: Size | None = None
    moe_intermediate_size: Size | None = None

    @classmethod
    def restate_gguf(cls, file: GgufModel, where: str) -> dict[str, Any]:
        content, tensors = super().restate_gguf(file, where), file.header.tensors
        # The file stops most of a global head from turning by dividing its frequencies by a huge number.
        if divisors := content.pop("rope_scaling").get("divisors"):
            content["rope_scaling"] = {"partial_rotary_factor": divisors.count(1) / len(divisors)}
        keys, values = (sum(name.endswith(f".attn_{role}.weight") for name in tensors) for role in "kv")
        experts = {"enable_moe_block": True} if content.get("num_experts") else {"num_experts": None}
        return content | experts | {"attention_k_eq_v": values < keys, "rope_dimension_count": None}

    @property
    def first_shared_layer(self) -> int:
        return self.num_hidden_layers - self.num_kv_shared_layers

    @property
    def per_layer_embedding(self) -> PerLayerEmbedding | None:
        size = self.hidden_size_per_layer_input
        return PerLayerEmbedding(self.hidden_size, self.num_hidden_layers, size) if size else None

    def config(self) -> ModelConfig:
        if self.use_bidirectional_attention == "all":
            raise ValueError("its attention is bidirectional, so it cannot write text")
        return replace(super().config(), per_layer_embedding=self.per_layer_embedding)

    def layer(self, index: int) -> Layer:
        mixer, feed_forward = self.mixer(index), self.feed_forward(index)
        if not (embedding := self.per_layer_embedding):
            return Layer(mixer, replace(feed_forward, output_scale="layer_scale"))
        last = PerLayerInput(hidden_size=self.hidden_size, embedding=embedding, layer=index, activation="gelu_tanh")
        return Layer(mixer, feed_forward, replace(last, post_norm="per_layer_post_norm", output_scale="layer_scale"))

    def slides(self, index: int) -> bool:
        return of_layer(self.sliding_layers or super().slides(index), index) and index < self.num_hidden_layers - 1

    def scaling(self, layer_type: str) -> dict[str, Any]:
        return _GLOBAL_ROPE | super().scaling(layer_type)

    def attention(self, index: int) -> Attention:
        attention = replace(super().attention(index), scale=1.0, value_norm=True)
        if not self.slides(index):
            kv_heads = self.num_global_key_value_heads if self.attention_k_eq_v else None
            own = _Heads(self.global_head_dim, kv_heads)
            if self.per_layer_config is not None:
                own = {key.lstrip("0"): heads for key, heads in self.per_layer_config.items()}.get(
                    str(index or ""), _Heads()
                )
            size, kv_heads = own.head_dim or attention.head_size, own.num_key_value_heads or attention.kv_heads
            attention = replace(attention, head_size=size, kv_heads=kv_heads, values_from_keys=self.attention_k_eq_v)
        if index < self.first_shared_layer:
            return attention
        alike = [layer for layer in range(self.first_shared_layer) if self.slides(layer) == self.slides(index)]
        if not alike:
            raise ValueError(f"its layer {index} has no earlier layer of its kind whose keys it could share")
        source = replace(self.attention(alike[-1]), value_norm=False, values_from_keys=False)
        return replace(source, kv_source=alike[-1])

    def feed_forward(self, index: int) -> Block:
        hidden, mlp = self.hidden_size, super().feed_forward(index)
        assert isinstance(mlp, Mlp)
        if self.use_double_wide_mlp and index >= self.first_shared_layer:
            mlp = replace(mlp, intermediate_size=2 * mlp.intermediate_size)
        if not self.enable_moe_block:
            return mlp
        if not (self.num_experts and self.top_k_experts and self.moe_intermediate_size):
            raise ValueError("it has experts, but does not give their number and size")
        moe = MoE(
            hidden_size=hidden,
            experts=self.num_experts,
            top_k=self.top_k_experts,
            intermediate_size=self.moe_intermediate_size,
            activation="gelu_tanh",
            router_norm="router_norm",
            expert_norm="expert_norm",
            expert_scales=True,
            post_norm="expert_post_norm",
        )
        parts = replace(mlp, post_norm="mlp_post_norm"), moe
        return Parallel(hidden_size=hidden, parts=parts, post_norm="ffn_post_norm")

    def tensor_names(self) -> TensorNames:
        def router_norm(name: str) -> Source:
            return Source(name, lambda scale: scale * self.hidden_size**-0.5)

        # Unlike earlier Gemmas' norms, these are plain.
        return Llama.tensor_names(self) | {
            **SANDWICH_NORMS,
            **expert_names("experts"),
            "layer_scale": ("layer_scalar", "layer_output_scale"),
            "router": ("router.proj", "ffn_gate_inp"),
            "router_norm": (router_norm("router.scale"), router_norm("ffn_gate_inp.scale")),
            "expert_scales": ("router.per_expert_scale", "ffn_down_exps.scale"),
            "expert_norm": ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
            "mlp_post_norm": ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
            "expert_post_norm": ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
            "per_layer_embedding": ("model.embed_tokens_per_layer", "per_layer_token_embd"),
            "per_layer_projection": ("model.per_layer_model_projection", "per_layer_model_proj"),
            "per_layer_projection_norm": ("model.per_layer_projection_norm", "per_layer_proj_norm"),
            "per_layer_gate": ("per_layer_input_gate", "inp_gate"),
            "per_layer_output": ("per_layer_projection", "proj"),
            "per_layer_post_norm": ("post_per_layer_input_norm", "post_norm"),
        }

    def mtp_layout(self, target: ModelConfig, file: Described) -> MtpLayout | None:
        """The assistant. Each of its layers reads the model's last KV cache of its own kind."""
        if not (file.architecture.startswith("gemma4") and file.architecture.endswith("assistant")):
            return None
        content = file.content
        stated = (
            Gemma4.restate_gguf(content, file.where) if isinstance(content, GgufModel) else content.get("text_config")
        )
        alone = {"num_kv_shared_layers": 0, "nextn_predict_layers": 0, "hidden_size_per_layer_input": 0}
        assistant, layers = Gemma4.parse((stated if isinstance(stated, dict) else {}) | alone, file.where), []
        sources = {self.slides(index): index for index in range(self.first_shared_layer)}
        for index, layer in enumerate(assistant.config().layers):
            own, source = assistant.attention(index), sources.get(assistant.slides(index), 0)
            keys = target.layers[source].mixer
            assert isinstance(keys, Attention)
            if own.head_size != keys.head_size or own.heads % keys.kv_heads:
                raise ModelError(f"{file.where} has heads that do not fit this model's. Choose its own assistant.")
            shared = replace(keys, kv_source=source, value_norm=False, values_from_keys=False)
            layers.append(replace(layer, mixer=replace(shared, hidden_size=own.hidden_size, heads=own.heads)))
        config = MtpConfig(
            family=target.family,
            layers=tuple(layers),
            hidden_size=assistant.hidden_size,
            target_size=target.hidden_size,
            vocabulary=target.vocabulary,
            trained_context=target.trained_context,
            tied_head=True,
            norm_epsilon=assistant.rms_norm_eps,
            embedding_scale=target.embedding_scale,
        )
        projections: TensorNames = {
            "input": ("pre_projection", "nextn.pre_projection"),
            "output": ("post_projection", "nextn.post_projection"),
        }
        return MtpLayout(config, self.layer_prefixes, assistant.tensor_names() | projections)


class Gemma4Unified(Gemma4, kw_only=True):
    """The 12B, whose GGUF files call themselves gemma4."""

    model_types = ("gemma4_unified",)

    sliding_window: Index | None = 1024
    hidden_size_per_layer_input: Index = 0
