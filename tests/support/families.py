"""Tiny random models of every family, saved by transformers, with real head sizes and every feature on."""

import re

import pytest
import torch

from tests.support.tiny import write_json, write_tokenizer

SHAPE = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 300,
    "max_position_embeddings": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + pair / 32 for pair in range(24)],
    "long_factor": [1 + pair / 2 for pair in range(24)],
}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 5000.0},
}
GEMMA = {"sliding_window": 20, "head_dim": 256, "query_pre_attn_scalar": 256}
GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 20,
    "final_logit_softcapping": 3.0,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
QWEN35 = {
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    },
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 16, "beta_fast": 4.0, "beta_slow": 0.5}

# By our name for the case: the `model_type`, and how its config differs from SHAPE.
DENSE = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {"sliding_window": 20}),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1, "tie_word_embeddings": True},
    ),
    "qwen3": ("qwen3", {"head_dim": 128}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPE}),
    "phi3": ("phi3", {"sliding_window": 20, "rope_parameters": LONGROPE, "original_max_position_embeddings": 32}),
    "qwen3_5": ("qwen3_5_text", QWEN35),
    "gemma4_e": (
        "gemma4_text",
        GEMMA4
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": 300},
    ),
    "gemma4_12b": ("gemma4_unified_text", GEMMA4_LARGE),
    "ministral3": (
        "ministral3",
        {
            "rope_parameters": YARN
            | {"rope_theta": 1e6, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
        },
    ),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "lfm2": ("lfm2", {"num_hidden_layers": 3, "full_attn_idxs": [1], "block_multiple_of": 96}),
}
QWEN3_MOE = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 96}
MOE = {
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 20}),
    "qwen3_moe": (
        "qwen3_moe",
        QWEN3_MOE | {"head_dim": 64, "mlp_only_layers": [0], "use_sliding_window": True, "sliding_window": 20},
    ),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN35 | QWEN3_MOE | {"shared_expert_intermediate_size": 64}),
    "gemma4_moe": (
        "gemma4_text",
        GEMMA4_LARGE
        | {"hidden_size_per_layer_input": 0, "enable_moe_block": True}
        | {"num_experts": 6, "top_k_experts": 3, "moe_intermediate_size": 96},
    ),
    "gpt_oss": (
        "gpt_oss",
        {"num_local_experts": 6, "num_experts_per_tok": 3, "sliding_window": 20, "intermediate_size": 96}
        | {"rope_parameters": YARN | {"rope_theta": 150_000.0, "truncate": False}},
    ),
}
FAMILIES = DENSE | MOE


def random_model(family, **changes):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model_type, settings = FAMILIES[family]
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | settings | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, values in model.state_dict(keep_vars=True).items():
        _randomize(family, name, values.data)
    return model.half()


def _randomize(family, name, values):
    if name.endswith("A_log"):  # from heads that forget within a few tokens to those that hardly do
        values.uniform_(-5, 0)
    elif family == "gpt_oss" and name.endswith("gate_up_proj"):  # large enough for the clamps to act
        values.normal_(std=4 * values.shape[1] ** -0.5)
    elif family == "gpt_oss" and name.endswith("down_proj"):
        values.normal_(std=0.1 * values.shape[1] ** -0.5)
    elif values.dim() >= 2:
        values.normal_(std=values.shape[-1] ** -0.5)
    else:
        values += torch.randn_like(values) * (0.2 if "norm" in name else 0.3)
    if family.startswith("gemma4") and name.endswith(("q_norm.weight", "k_norm.weight")):
        values *= len(values) ** -0.25  # its scores have no other scale


def steady(model):
    """For tests that bound the rounding of every single token, which a random model piles up as no trained one does.

    Each block adds half as much. A delta net's queries lean to their keys, or its norm would blow up outputs near zero.
    """
    tensors = model.state_dict()
    is_gemma = any("post_feedforward_layernorm" in name for name in tensors)
    for name, values in tensors.items():
        if re.search(r"post_\w+norm\.weight" if is_gemma else r"(o|out|down)_proj", name):
            values.copy_((values / 2).half())
        elif name.endswith(("linear_attn.in_proj_qkv.weight", "linear_attn.conv1d.weight")):
            size = model.config.linear_num_key_heads * model.config.linear_key_head_dim
            values[:size] = (values[:size] + 2 * values[size : 2 * size]) / 5**0.5
    return model


def write_family(folder, family, edit=lambda model: model, **changes):
    """With a tokenizer and a chat template, so that it can chat."""
    edit(random_model(family, **changes)).save_pretrained(folder)
    write_tokenizer(folder, SHAPE["vocab_size"])
    write_json(folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": [2, 0]})
    return folder
