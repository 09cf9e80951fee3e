"""Converts a folder to GGUF with the gguf package's names and writer, following llama.cpp's conventions."""

import json
import re

import gguf
import numpy as np
import torch

from tests.model.checkpoint_files import read_tensors

MIXTRAL_ROLES = {".w1.weight": "gate", ".w3.weight": "up", ".w2.weight": "down"}
ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
RENAMED = {"mixtral": "llama", "ministral3": "mistral3", "gpt_oss": "gpt-oss", "gemma4_unified": "gemma4"}
# Endings that the converter changes before it looks a name up, or in place of doing so.
ENDINGS = {"dt_bias": "dt_proj.bias", "sinks": "sinks.weight", "layer_scalar": "layer_scalar.weight"}
OWN_NAMES = {"router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale"}
KEPT_IN_FLOAT32 = ("ffn_gate_inp", "conv1d", "shortconv.conv", ".bias")
KEYS = {
    "attention.sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_count": "num_experts num_local_experts",
    "expert_used_count": "num_experts_per_tok top_k_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps norm_eps",
    "shortconv.l_cache": "conv_L_cache",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
YARN_KEYS = {
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
    "attention.temperature_scale": "llama_4_scaling_beta",
}


def write_gguf(folder, path, *, kind="F16", split_tensors=0, extra=None, rope_divisors=None, vocabulary=None):
    """Matrices take the type `kind`. Returns the first file."""
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"].removesuffix("_text")
    family = family if family in ARCHITECTURES else RENAMED.get(family, family.replace("_", ""))
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    names, tensors = gguf.get_tensor_name_map(ARCHITECTURES[family], config["num_hidden_layers"]), {}
    for name, tensor in _stack_experts(read_tensors(folder), family).items():
        values = tensor.float()
        if family in ("llama", "mistral3", "smollm3") and ("q_proj" in name or "k_proj" in name):
            values = values.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
        if family in ("gemma2", "gemma3", "qwen35", "qwen35moe") and "norm" in name and "linear_attn" not in name:
            values = values + 1
        if "linear_attn" in name:
            values = _tile_value_heads(name, -values.exp() if "A_log" in name else values, config)
        name = re.sub(r"\w+$", lambda ending: ENDINGS.get(ending[0], ending[0]), name)
        own = re.fullmatch(r"model\.layers\.(\d+)\.(.+)", name)
        own = own and own[2] in OWN_NAMES and f"blk.{own[1]}.{OWN_NAMES[own[2]]}"
        tensors[own or names.get_name(name, try_suffixes=(".weight", ".bias"))] = (
            values.squeeze() if values.dim() > 1 else values
        )

    writer = gguf.GGUFWriter(path, family, split_max_tensors=split_tensors)
    _describe(writer, config, head_size, tensors)
    add_vocabulary(writer, **(vocabulary or {}))
    for key, value in (extra or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if rope_divisors is not None:
        writer.add_tensor("rope_freqs.weight", np.array(rope_divisors, np.float32))
    for name, values in tensors.items():
        is_matrix = values.dim() >= 2 and not any(part in name for part in KEPT_IN_FLOAT32)
        own_type = gguf.GGMLQuantizationType[kind if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quantize(values.contiguous().numpy(), own_type), raw_dtype=own_type)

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


def _stack_experts(tensors, family):
    stacks = {}
    for name in sorted(tensors):
        if expert := re.fullmatch(r"(.+\.)(\w+\.experts)\.\d(\..+)", name):
            role = expert[3] if "proj" in name else f".{MIXTRAL_ROLES[expert[3]]}_proj.weight"
            stacks.setdefault(f"{expert[1]}mlp.experts{role}", []).append(tensors.pop(name))
        elif stacked := re.fullmatch(r"(.+\.experts\.)(gate_up|down)_proj(_bias)?", name):
            values, ending = tensors.pop(name), "bias" if stacked[3] else "weight"
            parts = {stacked[2]: values}
            if family == "gpt-oss":
                values = values if stacked[3] else values.mT
                parts = {"down": values} if stacked[2] == "down" else {"gate": values[:, ::2], "up": values[:, 1::2]}
            tensors |= {f"{stacked[1]}{role}_proj.{ending}": part for role, part in parts.items()}
    return tensors | {name: torch.stack(parts) for name, parts in stacks.items()}


def _tile_value_heads(name, values, config):
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    if name.endswith("norm.weight"):
        return values
    axis = int("out_proj" in name)
    start = 2 * keys * config["linear_key_head_dim"] if "qkv" in name or "conv1d" in name else 0
    tiled = torch.arange(start, values.shape[axis]).view(keys, heads // keys, -1).transpose(0, 1).flatten()
    return values.index_select(axis, torch.cat((torch.arange(start), tiled)))


def _describe(writer, config, head_size, tensors):
    def add(keys, values):
        for key, spellings in keys.items():
            if value := next(filter(None, map(values.get, spellings.split())), None):
                writer.add_key_value(f"{writer.arch}.{key}", value, gguf.GGUFValueType.get_type(value))

    layers, kv_heads = range(config["num_hidden_layers"]), config["num_key_value_heads"]
    widths = [tensors[name].shape[1] for layer in layers if (name := f"blk.{layer}.ffn_down.weight") in tensors]
    writer.add_block_count(len(layers))
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(
        widths if len(set(widths)) > 1 else widths[0] if widths else config["intermediate_size"]
    )
    writer.add_head_count(config["num_attention_heads"])
    add(KEYS, config)
    if writer.arch == "lfm2":
        kv_heads = [kv_heads * (kind != "conv") for kind in config["layer_types"]]
    if writer.arch == "gemma4":
        sliding, wide = [kind == "sliding_attention" for kind in config["layer_types"]], config["per_layer_config"]["1"]
        kv_heads = [kv_heads if slides else wide.get("num_key_value_heads", kv_heads) for slides in sliding]
        writer.add_sliding_window_pattern(sliding)
        writer.add_key_length_swa(head_size)
        writer.add_shared_kv_layers(config["num_kv_shared_layers"])
        writer.add_embedding_length_per_layer_input(config.get("hidden_size_per_layer_input", 0))
        writer.add_tensor("rope_freqs.weight", np.float32([1] * 64 + [1e30] * 192))
        head_size = wide["head_dim"]
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)

    rope = config.get("rope_parameters") or {"rope_theta": config["rope_theta"]}
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    writer.add_rope_freq_base(rope["rope_theta"])
    share = 1 if rope.get("rope_type") == "proportional" else rope.get("partial_rotary_factor", 1)
    writer.add_rope_dimension_count(int(head_size * share))
    if rope.get("rope_type") == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        add(YARN_KEYS, rope)
    if rope.get("rope_type") == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if rope.get("rope_type") == "longrope":
        writer.add_rope_scaling_orig_ctx_len(config["original_max_position_embeddings"])
        writer.add_tensor("rope_factors_long.weight", np.array(rope["long_factor"], np.float32))
        writer.add_tensor("rope_factors_short.weight", np.array(rope["short_factor"], np.float32))


def write_projector(path, hidden_size, tensors=None):
    """A SmolVLM mmproj file, by default with none of the tower's matrices."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("clip.projector_type", "idefics3")
    sizes = {"projection_dim": hidden_size, "embedding_length": 64, "feed_forward_length": 96, "block_count": 2}
    sizes |= {"attention.head_count": 2, "patch_size": 4, "image_size": 32, "projector.scale_factor": 2}
    for key, size in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", size)
    for name, values in (tensors or {"v.position_embd.weight": np.zeros((64, 64), np.float32)}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
