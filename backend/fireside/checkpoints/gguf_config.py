"""Restates a GGUF header as a config.json, so that each family is described once. No torch here."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fireside.checkpoints.files import FETCH_AGAIN, check_file
from fireside.checkpoints.gguf_header import GgufHeader, read_header
from fireside.errors import ModelError
from fireside.model.config import ModelConfig
from fireside.model.families import family_name, read_config

_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_ROPE_KEYS = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scale_linear": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
}
_ROPE_TENSORS = {"rope_freqs": "divisors", "rope_factors_long": "long_factor", "rope_factors_short": "short_factor"}
_MIXTURES = {"llama": "mixtral", "qwen3moe": "qwen3_moe"}
_GEMMA_27B = (("gemma2", 46), ("gemma3", 62))  # known by their layers, as nothing else in the file tells them apart


def read_headers(paths: Sequence[Path]) -> GgufHeader:
    """The parts of a split file as one. The first holds the metadata."""
    for path in paths:
        check_file(path)
    parts = [read_header(path) for path in paths]
    return GgufHeader(parts[0].metadata, {name: tensor for part in parts for name, tensor in part.tensors.items()})


def read_gguf_config(file: GgufHeader, where: str) -> ModelConfig:
    architecture = file.metadata.get("general.architecture")
    own = {key.removeprefix(f"{architecture}."): value for key, value in file.metadata.items()}
    mixture = _MIXTURES.get(str(architecture)) if own.get("expert_count") else None
    family = family_name(mixture or architecture, where)
    embedding = file.tensors.get("token_embd.weight")
    if not embedding or len(embedding.shape) != 2:
        raise ModelError(f"{where} holds no embedding, so it is not a whole model. Name the model's own file.")

    content = {ours: own[key] for key, ours in _KEYS.items() if key in own and (mixture or "expert" not in key)}
    content["norm_topk_prob"] = True  # as llama.cpp takes it to be
    content |= {"model_type": family, "vocab_size": embedding.shape[0]}
    content["tie_word_embeddings"] = "output.weight" not in file.tensors
    config = read_config(content, where)  # The rest is worked out from sizes, so these are checked first.

    content["rope_scaling"] = _rope_scaling(file, own)
    if isinstance(rotated := own.get("rope.dimension_count"), int) and rotated != config.head_size:
        content["partial_rotary_factor"] = (rotated + 0.5) / config.head_size  # the half survives rounding down
    large = (family, config.layers) in _GEMMA_27B
    content["query_pre_attn_scalar"] = config.hidden_size / config.heads if large else config.head_size
    return replace(read_config(content, where), norm_offset=0.0)  # The file has added Gemma's 1 already.


def _rope_scaling(file: GgufHeader, own: dict[str, Any]) -> dict[str, Any]:
    scaling = {ours: own[key] for key, ours in _ROPE_KEYS.items() if own.get(key)}
    scaling |= {
        ours: _floats(file, name) for key, ours in _ROPE_TENSORS.items() if (name := f"{key}.weight") in file.tensors
    }
    if "long_factor" in scaling:
        return scaling | {"rope_type": "longrope", "attention_factor": own.get("rope.scaling.attn_factor")}
    kind = scaling.get("rope_type", "linear" if "factor" in scaling else "none")
    return scaling | {"rope_type": "default" if kind == "none" else kind}


def _floats(file: GgufHeader, name: str) -> tuple[float, ...]:
    tensor = file.tensors[name]
    count = math.prod(tensor.shape)
    if tensor.kind != 0 or count > 128 or tensor.start + 4 * count > tensor.path.stat().st_size:
        raise ModelError(f"{tensor.path} is cut short or damaged at {name}. {FETCH_AGAIN}")
    with tensor.path.open("rb") as opened:
        opened.seek(tensor.start)
        return struct.unpack(f"<{count}f", opened.read(4 * count))
