"""Reads a config.json. A family is a short function that says how it differs from Llama."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from fireside.errors import ModelError
from fireside.model.config import ROPE_KINDS, Experts, ModelConfig, Rope
from fireside.options import Factor

Size = Annotated[int, Meta(ge=1, le=2**24)]
Index = Annotated[int, Meta(ge=0)]
Parsed = TypeVar("Parsed")


class Settings(msgspec.Struct, kw_only=True):
    """The keys of config.json that shape a decoder."""

    num_hidden_layers: Annotated[int, Meta(ge=1, le=1024)]
    hidden_size: Size
    intermediate_size: Size
    num_attention_heads: Size
    vocab_size: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    max_position_embeddings: Annotated[int, Meta(ge=2, le=2**31)] = 2048
    rms_norm_eps: Annotated[float, Meta(ge=0, le=1)] = 1e-6
    tie_word_embeddings: bool = False
    hidden_act: str = "silu"

    rope_theta: float = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    partial_rotary_factor: float | None = None
    original_max_position_embeddings: int | None = None
    rope_local_base_freq: float = 10_000.0

    sliding_window: Index | None = None
    layer_types: list[str] | None = None
    use_sliding_window: bool = False
    max_window_layers: Index = 28
    sliding_window_pattern: Size = 2

    num_local_experts: Annotated[int, Meta(ge=0, le=1024)] | None = None
    num_experts: Annotated[int, Meta(ge=0, le=1024)] | None = None
    num_experts_per_tok: Size = 2
    moe_intermediate_size: Size = 768
    norm_topk_prob: bool = False
    decoder_sparse_step: Size = 1
    mlp_only_layers: list[int] | None = None

    query_pre_attn_scalar: Factor = 256
    attn_logit_softcapping: Factor | None = None
    final_logit_softcapping: Factor | None = None


class Family(msgspec.Struct, frozen=True):
    adapt: Callable[[ModelConfig, Settings], ModelConfig]
    defaults: dict[str, Any] = {}  # for keys that a file leaves out, where they are not those of `Settings`


def _llama(config: ModelConfig, _: Settings) -> ModelConfig:
    return config


def _mistral(config: ModelConfig, settings: Settings) -> ModelConfig:
    return _sliding(config, settings, range(config.layers))


def _qwen2(config: ModelConfig, settings: Settings) -> ModelConfig:
    if not settings.use_sliding_window:
        return config
    return _sliding(config, settings, range(settings.max_window_layers, config.layers))


def _qwen3(config: ModelConfig, settings: Settings) -> ModelConfig:
    return replace(_qwen2(config, settings), head_norms=True)


def _mixtral(config: ModelConfig, settings: Settings) -> ModelConfig:
    count = settings.num_local_experts or settings.num_experts or 8
    experts = Experts(count, settings.num_experts_per_tok, config.inner_size, True, frozenset(range(config.layers)))
    return replace(_mistral(config, settings), experts=experts)


def _qwen3_moe(config: ModelConfig, settings: Settings) -> ModelConfig:
    step = settings.decoder_sparse_step
    experts = Experts(
        count=settings.num_local_experts or settings.num_experts or 128,
        chosen=settings.num_experts_per_tok,
        inner_size=settings.moe_intermediate_size,
        renormalize=settings.norm_topk_prob,
        layers=frozenset(range(step - 1, config.layers, step)).difference(settings.mlp_only_layers or ()),
    )
    windowed = _mistral(config, settings) if settings.use_sliding_window else config
    return replace(windowed, head_norms=True, experts=experts)


def _phi3(config: ModelConfig, settings: Settings) -> ModelConfig:
    return replace(_mistral(config, settings), fused_on_disk=True)


def _gemma2(config: ModelConfig, settings: Settings) -> ModelConfig:
    sliding = (layer for layer in range(config.layers) if (layer + 1) % settings.sliding_window_pattern)
    return replace(
        _sliding(config, settings, sliding),
        activation="gelu_tanh",
        branch_norms=True,
        norm_offset=1.0,
        embedding_scale=config.hidden_size**0.5,
        score_scale=settings.query_pre_attn_scalar**-0.5,
        score_cap=settings.attn_logit_softcapping,
        logit_cap=settings.final_logit_softcapping,
    )


def _gemma3(config: ModelConfig, settings: Settings) -> ModelConfig:
    local = {"rope_theta": settings.rope_local_base_freq} | _nested(settings.rope_parameters, "sliding_attention")
    return replace(_gemma2(config, settings), head_norms=True, score_cap=None, sliding_rope=_read_rope(settings, local))


def _sliding(config: ModelConfig, settings: Settings, usual_layers: Iterable[int]) -> ModelConfig:
    if not settings.sliding_window:
        return config
    if settings.layer_types:
        usual_layers = (layer for layer, kind in enumerate(settings.layer_types) if kind == "sliding_attention")
    return replace(config, window=min(settings.sliding_window, 2**30), sliding_layers=frozenset(usual_layers))


_GEMMA = {"tie_word_embeddings": True, "head_dim": 256, "sliding_window": 4096, "num_key_value_heads": 4}

FAMILIES = {
    "llama": Family(_llama),
    "mistral": Family(_mistral, {"sliding_window": 4096}),
    "qwen2": Family(_qwen2, {"sliding_window": 4096}),
    "qwen3": Family(_qwen3, {"sliding_window": 4096, "head_dim": 128}),
    "mixtral": Family(_mixtral, {"rms_norm_eps": 1e-5, "rope_theta": 1e6}),
    "qwen3_moe": Family(_qwen3_moe, {"sliding_window": 4096, "num_experts_per_tok": 8}),
    "phi3": Family(_phi3, {"rms_norm_eps": 1e-5}),
    "gemma2": Family(_gemma2, _GEMMA | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}),
    # The text half of a multimodal Gemma 3 lists only what differs from these.
    "gemma3": Family(
        _gemma3,
        _GEMMA
        | {"num_attention_heads": 8, "vocab_size": 262_208, "max_position_embeddings": 131_072}
        | {"sliding_window_pattern": 6, "rope_theta": 1e6},
    ),
}


def read_config(content: Mapping[str, Any], where: str) -> ModelConfig:
    """The decoder that `content`, a config.json, describes. `where` names the file in errors."""
    name = family_name(content.get("model_type"), where)
    if isinstance(content.get("text_config"), dict):
        content = content["text_config"]
    try:
        settings = _convert(FAMILIES[name].defaults | dict(content), Settings)
        config = FAMILIES[name].adapt(_as_llama(name, settings), settings)
        _check(config, settings)
    except ValueError as error:
        raise ModelError(f"{where} describes a model that cannot run: {error}. Mend it or choose another.") from None
    return config


def family_name(model_type: object, where: str) -> str:
    name = str(model_type).removesuffix("_text")
    if name in FAMILIES:
        return name
    if model_type is None:
        problem = "names no architecture"
    else:
        problem = f"has the architecture {name!r}, which Fireside does not run"
    raise ModelError(f"{where} {problem}. Choose a model of one of these families: {', '.join(FAMILIES)}.")


def _as_llama(family: str, settings: Settings) -> ModelConfig:
    parameters = settings.rope_parameters or {}
    scaling = _nested(parameters, "full_attention") or parameters
    return ModelConfig(
        family=family,
        layers=settings.num_hidden_layers,
        hidden_size=settings.hidden_size,
        inner_size=settings.intermediate_size,
        heads=settings.num_attention_heads,
        kv_heads=settings.num_key_value_heads or settings.num_attention_heads,
        head_size=settings.head_dim or settings.hidden_size // settings.num_attention_heads,
        vocabulary=settings.vocab_size,
        trained_context=settings.max_position_embeddings,
        tied_head=settings.tie_word_embeddings,
        norm_epsilon=settings.rms_norm_eps,
        rope=_read_rope(settings, scaling | (settings.rope_scaling or {}), older_names=family == "phi3"),
    )


def _read_rope(settings: Settings, scaling: dict[str, Any], older_names: bool = False) -> Rope:
    given = {key: value for key, value in scaling.items() if value is not None}
    kind = given.get("rope_type") or given.get("type") or "default"
    if older_names and kind in ("su", "yarn"):
        kind = "longrope"
    if kind not in ROPE_KINDS:
        raise ValueError(f"its RoPE scaling is {kind!r}, not one of {', '.join(ROPE_KINDS)}")

    longest = settings.max_position_embeddings
    original = settings.original_max_position_embeddings or given.get("original_max_position_embeddings", longest)
    fallbacks = {"rope_theta": settings.rope_theta, "partial_rotary_factor": settings.partial_rotary_factor or 1.0}
    fixed = {"rope_type": kind, "original_max_position_embeddings": longest if kind == "dynamic" else original}
    parsed = _convert(fallbacks | given | fixed, Rope)
    if "factor" not in given and kind in ("yarn", "longrope"):
        return msgspec.structs.replace(parsed, factor=longest / parsed.original_max_position_embeddings)
    return parsed


def _nested(parameters: dict[str, Any] | None, layer_type: str) -> dict[str, Any]:
    found = (parameters or {}).get(layer_type)
    return found if isinstance(found, dict) else {}


def _convert(values: Mapping[str, Any], kind: type[Parsed]) -> Parsed:
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`", "").replace(" - at $.", " for ")
        raise ValueError(problem[0].lower() + problem[1:]) from None


def _check(config: ModelConfig, settings: Settings) -> None:
    """Refuse what the kernels, which trust these numbers, could not handle."""
    if config.activation == "silu" and settings.hidden_act not in ("silu", "swish"):
        raise ValueError(f"its activation is {settings.hidden_act!r}, not silu")
    if config.experts and config.experts.chosen > (most := min(config.experts.count, 32)):
        raise ValueError(f"it chooses {config.experts.chosen} experts for a token, not 1 to {most}")
    if config.heads % config.kv_heads:
        raise ValueError(f"its {config.heads} heads cannot be shared among {config.kv_heads} key-value heads")
    if config.head_size % 2 or not 4 <= config.head_size <= 256:
        raise ValueError(f"its head size is {config.head_size}, not an even number from 4 to 256")
    for rotary in filter(None, (config.rope, config.sliding_rope)):
        size = rotary.rotated_size(config.head_size)
        if size % 2 or size < 4:
            raise ValueError(f"it rotates {size} values of each head, not an even number of 4 or more")
        lists = [rotary.short_factor, rotary.long_factor] if rotary.rope_type == "longrope" else []
        if any(len(factors) != size // 2 for factors in [*lists, *filter(None, [rotary.divisors])]):
            raise ValueError(f"its RoPE factors are not {size // 2}, one for each rotated pair")
