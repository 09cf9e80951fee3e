"""Llama 1 to 3. The other families derive from it, and override what differs."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta
from msgspec.structs import replace

from fireside.checkpoints.gguf_header import read_floats
from fireside.errors import ModelError
from fireside.model.config import Layer, ModelConfig
from fireside.model.families.base import Epsilon, Family, GgufModel, Index, Size, Source, TensorNames, convert, of_layer
from fireside.model.layers.attention import Attention
from fireside.model.layers.block import Block, Mixer
from fireside.model.layers.mlp import Mlp
from fireside.model.rope_config import ROPE_TYPES, Rope

_ROPE_KEYS = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scale_linear": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
    "attention.temperature_scale": "llama_4_scaling_beta",
}
_ROPE_TENSORS = {"rope_freqs": "divisors", "rope_factors_long": "long_factor", "rope_factors_short": "short_factor"}


class Llama(Family, kw_only=True):
    model_types: ClassVar[tuple[str, ...]] = ("llama",)
    gguf_architecture = "llama"
    layer_prefixes = ("model.layers.{}.", "blk.{}.")
    gguf_permutes_qk: ClassVar[bool] = True
    gguf_implies: ClassVar[dict[str, Any]] = {}  # the keys of config.json that are the same for every GGUF file
    gguf_keys: ClassVar[dict[str, str]] = {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "expert_count": "num_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "attention.key_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "rms_norm_eps",
        "attention.sliding_window": "sliding_window",
        "rope.freq_base": "rope_theta",
        "rope.dimension_count": "rope_dimension_count",
        "nextn_predict_layers": "nextn_predict_layers",
    }

    num_hidden_layers: Annotated[int, Meta(ge=1, le=1024)]
    hidden_size: Size
    intermediate_size: Size | list[Size]
    num_attention_heads: Size
    vocab_size: Size
    num_key_value_heads: Size | list[Index] | None = None
    head_dim: Size | None = None
    max_position_embeddings: Annotated[int, Meta(ge=2, le=2**31)] = 2048
    rms_norm_eps: Epsilon = 1e-6
    tie_word_embeddings: bool = False
    hidden_act: str = "silu"
    sliding_window: Index | None = None
    layer_types: list[str] | None = None

    rope_theta: float = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    partial_rotary_factor: float | None = None
    original_max_position_embeddings: int | None = None

    rope_dimension_count: Size | None = None  # these two come only from GGUF
    nextn_predict_layers: Index = 0  # for multi-token prediction, and counted among the layers

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    def config(self) -> ModelConfig:
        if self.nextn_predict_layers >= self.num_hidden_layers:
            raise ValueError("it has only multi-token prediction layers")
        return ModelConfig(
            family=self.model_types[0],
            layers=tuple(map(self.layer, range(self.num_hidden_layers - self.nextn_predict_layers))),
            hidden_size=self.hidden_size,
            vocabulary=self.vocab_size,
            trained_context=self.max_position_embeddings,
            tied_head=self.tie_word_embeddings,
            norm_epsilon=self.rms_norm_eps,
        )

    def layer(self, index: int) -> Layer:
        return Layer(self.mixer(index), self.feed_forward(index))

    def mixer(self, index: int) -> Mixer:
        return self.attention(index)

    def attention(self, index: int) -> Attention:
        return Attention(
            hidden_size=self.hidden_size,
            heads=self.num_attention_heads,
            kv_heads=of_layer(self.num_key_value_heads or 0, index) or self.num_attention_heads,
            head_size=self.head_size,
            rope=self.rope(self.scaling("full_attention")),
            window=min(self.sliding_window, 2**30) if self.sliding_window and self.slides(index) else None,
        )

    def slides(self, index: int) -> bool:
        return False

    def listed_as(self, kind: str, index: int, default: bool) -> bool:
        return of_layer([each == kind for each in self.layer_types or ()] or default, index)

    def feed_forward(self, index: int) -> Block:
        if self.hidden_act not in ("silu", "swish"):
            raise ValueError(f"its activation is {self.hidden_act!r}, not silu")
        return Mlp(hidden_size=self.hidden_size, intermediate_size=of_layer(self.intermediate_size, index))

    def scaling(self, layer_type: str) -> dict[str, Any]:
        """The RoPE settings, in either of the ways that transformers has written them."""
        parameters = self.rope_parameters or {}
        nested = parameters.get(layer_type)
        return (nested if isinstance(nested, dict) else parameters) | (self.rope_scaling or {})

    def rope(self, scaling: dict[str, Any]) -> Rope:
        given = {key: value for key, value in scaling.items() if value is not None}
        kind = given.get("rope_type") or given.get("type") or "default"
        if kind not in ROPE_TYPES:
            raise ValueError(f"its RoPE scaling is {kind!r}, not one of {', '.join(ROPE_TYPES)}")
        share = self.partial_rotary_factor or 1.0
        if self.rope_dimension_count:  # the half survives rounding down
            share = min((self.rope_dimension_count + 0.5) / max(self.head_size, 1), 1.0)
        longest = self.max_position_embeddings
        original = self.original_max_position_embeddings or given.get("original_max_position_embeddings", longest)
        fixed = {"rope_type": kind, "original_max_position_embeddings": longest if kind == "dynamic" else original}
        rope = convert({"rope_theta": self.rope_theta, "partial_rotary_factor": share} | given | fixed, Rope)
        if "factor" not in given and kind in ("yarn", "longrope"):
            return replace(rope, factor=longest / rope.original_max_position_embeddings)
        return rope

    def tensor_names(self) -> TensorNames:
        pairs = self.head_size if self.gguf_permutes_qk else 0
        return {
            "embedding": ("model.embed_tokens", "token_embd"),
            "final_norm": ("model.norm", "output_norm"),
            "head": ("lm_head", "output"),
            "mixer_norm": ("input_layernorm", "attn_norm"),
            "q": ("self_attn.q_proj", Source("attn_q", adjacent_pairs=pairs)),
            "k": ("self_attn.k_proj", Source("attn_k", adjacent_pairs=pairs)),
            "v": ("self_attn.v_proj", "attn_v"),
            ("q", "k", "v"): ("self_attn.qkv_proj", Source("attn_qkv", adjacent_pairs=pairs)),
            "o": ("self_attn.o_proj", "attn_output"),
            "q_norm": ("self_attn.q_norm", "attn_q_norm"),
            "k_norm": ("self_attn.k_norm", "attn_k_norm"),
            "ffn_norm": ("post_attention_layernorm", "ffn_norm"),
            "gate": ("mlp.gate_proj", "ffn_gate"),
            "up": ("mlp.up_proj", "ffn_up"),
            "down": ("mlp.down_proj", "ffn_down"),
            "router": ("mlp.gate", "ffn_gate_inp"),
            **expert_names("mlp.experts"),
        }

    @classmethod
    def restate_gguf(cls, file: GgufModel, where: str) -> dict[str, Any]:
        tensors = file.header.tensors
        if not (embedding := tensors.get("token_embd.weight")) or len(embedding.shape) != 2:
            raise ModelError(f"{where} holds no embedding, so it is not a whole model. Name the model's own file.")
        scaling = {key: value for key, value in file.renamed(_ROPE_KEYS).items() if value}
        scaling |= {"mscale": 1.0} | file.renamed({"rope.scaling.yarn_truncate": "truncate"})
        for name, key in _ROPE_TENSORS.items():
            if f"{name}.weight" in tensors:
                scaling[key] = read_floats(file.header, f"{name}.weight")
        if "long_factor" in scaling:
            scaling |= {"rope_type": "longrope", "attention_factor": file.keys.get("rope.scaling.attn_factor")}
        elif scaling.setdefault("rope_type", "linear" if "factor" in scaling else "default") == "none":
            scaling["rope_type"] = "default"
        tied = "output.weight" not in tensors
        sizes = {"vocab_size": embedding.shape[0], "tie_word_embeddings": tied, "rope_scaling": scaling}
        return file.renamed(cls.gguf_keys) | sizes | cls.gguf_implies


def expert_names(module: str) -> TensorNames:
    """Experts are saved with tensors of their own, or stacked in one."""
    return {
        "expert_gate": (f"{module}.{{}}.gate_proj", "ffn_gate_exps"),
        "expert_up": (f"{module}.{{}}.up_proj", "ffn_up_exps"),
        ("expert_gate", "expert_up"): (f"{module}.gate_up_proj", "ffn_gate_up_exps"),
        "expert_down": ([f"{module}.down_proj", f"{module}.{{}}.down_proj"], "ffn_down_exps"),
    }
