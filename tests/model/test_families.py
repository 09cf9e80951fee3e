"""Each family against transformers, on a tiny random model, in prefill and in decode past its window."""

import pytest
import torch

from tests.model.checkpoint_files import edit_config, edit_tensors, read_tensors
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import (
    COMPILED,
    EXACT,
    HALF_SCALES,
    ROUNDED,
    TOKENS,
    error,
    load,
    logits,
    run,
    smooth_without_rounding,
    transformers_logits,
)
from tests.support.families import DENSE, FAMILIES, GEMMA, SHAPE, random_model, write_family
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    built = {}

    def folder_and_logits(family):
        if family not in built:
            folder = write_family(tmp_path_factory.mktemp(family), family)
            built[family] = folder, transformers_logits(folder)
        return built[family]

    return folder_and_logits


@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_transformers(build, family):
    folder, expected = build(family)
    decoder, info = load(folder)
    assert info.family == FAMILIES[family][0].removesuffix("_text")
    for chunk in (512, 23, 1):
        assert error(run(decoder, chunk=chunk), expected) < EXACT


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("family", DENSE)
def test_family_runs_on_the_kernels(build, family, device):
    folder, expected = build(family)
    decoder, _ = load(folder, device=device)
    assert error(run(decoder, chunk=48), expected) < ROUNDED
    assert error(run(decoder, chunk=1), expected) < ROUNDED


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"mistral", "mixtral", "qwen2", "qwen3_moe"}))
def test_family_reads_from_gguf(build, family, tmp_path):
    folder, expected = build(family)
    assert error(logits(write_gguf(folder, tmp_path / "model.gguf")), expected) < EXACT


@pytest.mark.parametrize("family", FAMILIES)
def test_smoothing_for_4_bits_leaves_the_function_as_it_was(build, family, monkeypatch):
    smooth_without_rounding(monkeypatch)
    folder, expected = build(family)
    assert error(logits(folder, bits=4), expected) < HALF_SCALES  # routers stay in float16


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
    folder, expected = build("gemma3")
    copy = write_family(tmp_path, "gemma3")
    tensors = read_tensors(folder)
    renamed = {f"language_model.{name}": tensor for name, tensor in tensors.items()}
    edit_tensors(copy, dict.fromkeys(tensors) | renamed | {"vision_tower.patch.weight": torch.zeros(4)})
    text = SHAPE | GEMMA | {"num_hidden_layers": 6, "rope_local_base_freq": 5000}
    edit_config(copy, model_type="gemma3", text_config=text | {"rope_scaling": {"rope_type": "linear", "factor": 8}})
    assert error(logits(copy), expected) < EXACT


VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 16}


@pytest.mark.parametrize(
    ("family", "wrapper", "vision"),
    [
        ("qwen3_5", "qwen3_5", {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "out_hidden_size": 128}),
        ("gemma4_e", "gemma4", VISION | {"num_key_value_heads": 2, "position_embedding_size": 16}),
        ("ministral3", "mistral3", VISION),
        ("mistral", "mistral3", VISION),
    ],
)
def test_a_multimodal_checkpoint_reads_as_its_text_model(tmp_path, family, wrapper, vision):
    from transformers import AutoConfig, AutoModelForImageTextToText

    text = random_model(family)
    config = AutoConfig.for_model(wrapper, text_config=text.config.to_dict(), vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.half().save_pretrained(tmp_path)
    saved = AutoModelForImageTextToText.from_pretrained(tmp_path, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        assert error(logits(tmp_path), saved(input_ids=torch.tensor([TOKENS])).logits[0]) < EXACT


def test_gemma4_in_the_published_spelling_of_its_global_heads(build, tmp_path):
    _, expected = build("gemma4_12b")
    folder = write_family(tmp_path, "gemma4_12b")
    edit_config(folder, per_layer_config=..., global_head_dim=512, num_global_key_value_heads=1)
    assert error(logits(folder), expected) < EXACT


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
