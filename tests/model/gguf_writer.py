"""Converts a folder to GGUF with the gguf package's names and writer, following llama.cpp's conventions."""

import json
import re

import gguf
import numpy as np
import torch

from tests.model.oracle import read_tensors

MIXTRAL_ROLES = {".w1.weight": "gate", ".w3.weight": "up", ".w2.weight": "down"}
ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}


def write_gguf(folder, path, *, kind="F16", split_tensors=0, extra=None, rope_divisors=None, vocabulary=None):
    """Matrices take the type `kind`. Returns the first file."""
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"].removesuffix("_text")
    family = {"mixtral": "llama", "qwen3_moe": "qwen3moe"}.get(family, family)
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, family, split_max_tensors=split_tensors)
    _describe(writer, config, head_size)
    add_vocabulary(writer, **(vocabulary or {}))
    for key, value in (extra or {}).items():
        writer.add_uint32(key, value)
    if rope_divisors is not None:
        writer.add_tensor("rope_freqs.weight", np.array(rope_divisors, np.float32))

    names = gguf.get_tensor_name_map(ARCHITECTURES[family], config["num_hidden_layers"])
    for name, tensor in _stack_experts(read_tensors(folder)).items():
        values = tensor.float()
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            values = values.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
        if family.startswith("gemma") and "norm" in name:
            values = values + 1
        own_type = gguf.GGMLQuantizationType[kind if values.dim() >= 2 and not name.endswith(".gate.weight") else "F32"]
        own_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(own_name, gguf.quantize(values.contiguous().numpy(), own_type), raw_dtype=own_type)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def add_vocabulary(writer, template=None, **keys):
    keys = {f"tokenizer.ggml.{name}": value for name, value in keys.items()} | {"tokenizer.chat_template": template}
    for name, value in keys.items():
        if value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))


def smollm_vocabulary(folder):
    file = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokens = sorted(file["model"]["vocab"], key=file["model"]["vocab"].get)
    return {
        "template": json.loads((folder / "tokenizer_config.json").read_text())["chat_template"],
        "model": "gpt2",
        "pre": "smollm",
        "tokens": tokens,
        "token_type": [3 if token_id < len(file["added_tokens"]) else 1 for token_id in range(len(tokens))],
        "merges": file["model"]["merges"],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def _stack_experts(tensors):
    stacks = {}
    for name in sorted(tensors):
        if expert := re.fullmatch(r"(.+\.)(\w+\.experts)\.\d(\..+)", name):
            role = expert[3] if "proj" in name else f".{MIXTRAL_ROLES[expert[3]]}_proj.weight"
            stacks.setdefault(f"{expert[1]}mlp.experts{role}", []).append(tensors.pop(name))
    return tensors | {name: torch.stack(parts) for name, parts in stacks.items()}


def _describe(writer, config, head_size):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    for key in ("sliding_window", "attn_logit_softcapping", "final_logit_softcapping"):
        if config.get(key):
            getattr(writer, f"add_{key}")(config[key])

    if "num_experts_per_tok" in config:
        writer.add_expert_count(config.get("num_local_experts") or config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
    if "moe_intermediate_size" in config:
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])

    rope = config.get("rope_parameters") or {"rope_theta": config["rope_theta"]}
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head_size * rope.get("partial_rotary_factor", 1)))
    if rope.get("rope_type") == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if rope.get("rope_type") == "longrope":
        writer.add_rope_scaling_orig_ctx_len(config["original_max_position_embeddings"])
        writer.add_tensor("rope_factors_long.weight", np.array(rope["long_factor"], np.float32))
        writer.add_tensor("rope_factors_short.weight", np.array(rope["short_factor"], np.float32))
