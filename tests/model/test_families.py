"""Each family against transformers, on a tiny random model, in prefill and in decode past its window."""

import pytest
import torch

from fireside.loader import quantize_on_load
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import (
    COMPILED,
    EXACT,
    ROUNDED,
    TOKENS,
    edit_config,
    edit_tensors,
    error,
    load,
    logits,
    read_tensors,
    run,
    transformers_logits,
)
from tests.support.tiny import write_tiny_model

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
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 20},
    "qwen2": {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1, "tie_word_embeddings": True},
    "qwen3": {"head_dim": 128},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA | {"num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPE},
    "phi3": {"sliding_window": 20, "rope_parameters": LONGROPE, "original_max_position_embeddings": 32},
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    built = {}

    def folder_and_logits(family):
        if family not in built:
            folder = write_family(tmp_path_factory.mktemp(family), family)
            built[family] = folder, transformers_logits(folder)
        return built[family]

    return folder_and_logits


def write_family(folder, family, **changes):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SHAPE | FAMILIES.get(family, {}) | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if parameter.dim() >= 2:
            parameter.data.normal_(std=parameter.shape[-1] ** -0.5)
        else:
            parameter.data += torch.randn_like(parameter) * (0.2 if "norm" in name else 0.3)
    model.half().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_transformers(build, family):
    folder, expected = build(family)
    decoder, info = load(folder)
    assert info.family == family.removesuffix("_text")
    assert error(run(decoder), expected) < EXACT
    assert error(run(decoder, chunk=1), expected) < EXACT


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("family", FAMILIES)
def test_family_runs_on_the_kernels(build, family, device):
    folder, expected = build(family)
    decoder, _ = load(folder, device=device)
    assert error(run(decoder, chunk=48), expected) < ROUNDED
    assert error(run(decoder, chunk=1), expected) < ROUNDED


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2", "gemma3_text", "phi3"])
def test_family_reads_from_gguf(build, family, tmp_path):
    folder, expected = build(family)
    assert error(logits(write_gguf(folder, tmp_path / "model.gguf")), expected) < EXACT


@pytest.mark.parametrize("family", FAMILIES)
def test_smoothing_for_4_bits_leaves_the_function_as_it_was(build, family, monkeypatch):
    def round_finely(weight, _bits, emphasis, quantize=quantize_on_load.quantize):
        return quantize(weight, 8, emphasis)

    monkeypatch.setattr(quantize_on_load, "quantize", round_finely)
    monkeypatch.setattr(quantize_on_load, "_SMOOTHING_POWER", 1.0)  # so that a factor left unmatched is plain to see
    folder, expected = build(family)
    assert error(logits(folder, bits=4), expected) < 0.08


def test_qwen2_reads_from_gguf_which_gives_it_no_window(tmp_path):
    folder = write_family(tmp_path, "qwen2", use_sliding_window=False)
    assert error(logits(write_gguf(folder, tmp_path / "model.gguf")), transformers_logits(folder)) < EXACT


def test_gemma_scales_scores_by_its_own_number(tmp_path):
    folder = write_family(tmp_path, "gemma2", query_pre_attn_scalar=100)
    assert error(logits(folder), transformers_logits(folder)) < EXACT


def test_phi3_keeps_its_short_factors_within_the_original_context(build):
    folder, _ = build("phi3")
    assert error(logits(folder, TOKENS[:30], context=32), transformers_logits(folder, TOKENS[:30])) < EXACT


def test_multimodal_gemma3_in_the_older_spelling_reads_as_its_text_model(build, tmp_path):
    folder, expected = build("gemma3_text")
    copy = write_family(tmp_path, "gemma3_text")
    tensors = read_tensors(folder)
    renamed = {f"language_model.{name}": tensor for name, tensor in tensors.items()}
    edit_tensors(copy, dict.fromkeys(tensors) | renamed | {"vision_tower.patch.weight": torch.zeros(4)})
    text = SHAPE | GEMMA | {"num_hidden_layers": 6, "rope_local_base_freq": 5000}
    edit_config(copy, model_type="gemma3", text_config=text | {"rope_scaling": {"rope_type": "linear", "factor": 8}})
    assert error(logits(copy), expected) < EXACT


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize(("heads", "kv_heads"), [(5, 5), (9, 3), (15, 5)])
def test_awkward_shapes_decode_as_they_prefill(tmp_path, heads, kv_heads, device):
    shape = {"hidden_size": heads * 40, "head_size": 40, "inner_size": 216, "vocabulary": 32001, "layers": 1}
    folder = write_tiny_model(tmp_path, heads=heads, kv_heads=kv_heads, **shape)
    expected = logits(folder, TOKENS[:34], bits=8)
    decoder, _ = load(folder, device=device, bits=8)
    assert error(expected, logits(folder, TOKENS[:34])) < ROUNDED
    assert error(run(decoder, TOKENS[:34]), expected) < ROUNDED
    assert error(run(decoder, TOKENS[:34], chunk=1), expected) < ROUNDED


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("bits", [8, 16])
def test_activations_beyond_float16_give_correct_logits(tiny, bits, device):
    tensors = read_tensors(tiny)
    gains = {"model.layers.0.mlp.gate_proj.weight": 400, "model.layers.0.mlp.up_proj.weight": 400}
    edit_tensors(tiny, {name: tensors[name] * gain for name, gain in gains.items()})
    assert error(logits(tiny, device=device, bits=bits), logits(tiny, bits=bits)) < ROUNDED


@pytest.mark.parametrize("shape", [{"shards": 3}, {"tied": True}, {"dtype": torch.bfloat16}, {"biases": True}], ids=str)
def test_ways_of_saving_a_llama(tmp_path, shape):
    folder = write_tiny_model(tmp_path, **shape)
    assert error(logits(folder), transformers_logits(folder)) < EXACT


def test_float32_weights_run_at_16_bits(tmp_path):
    folder = write_tiny_model(tmp_path, dtype=torch.float32)
    assert error(logits(folder), transformers_logits(folder)) < 0.005


def test_biases_apply_although_the_config_denies_them(tmp_path):
    folder = write_tiny_model(tmp_path, biases=True)
    expected = transformers_logits(folder)
    edit_config(folder, attention_bias=False, mlp_bias=False)
    assert error(logits(folder), expected) < EXACT
