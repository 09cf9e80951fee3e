"""Quantising on load, and the cache of its results."""

import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from fireside.cache_folder import CACHE_VARIABLE
from fireside.kernels.weights import DenseWeight
from fireside.loader import calibration, quantize_on_load
from fireside.loader.opening import OpenModel
from fireside.loader.shapes import shape
from fireside.loader.weight_cache import WeightCache, evict_stale_weights
from fireside.model.layers.block import WeightId
from fireside.options import ModelOptions
from fireside.placement.estimate import load_time_bits
from fireside.progress import ignore_progress
from fireside.quantization.rtn import Emphasis, quantize, quantized_bytes
from tests.model.oracle import error, load, logits, run
from tests.support.tiny import write_tiny_model


def random_weight(outputs, inputs, dtype=torch.float16):
    return DenseWeight(torch.randn(outputs, inputs, generator=torch.Generator().manual_seed(0)).to(dtype))


def even(weight, importance=None):
    ones = torch.ones(weight.inputs)
    return Emphasis(ones if importance is None else importance, ones, torch.ones(weight.outputs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("outputs", "inputs"), [(1, 32), (7, 72), (1100, 256)])
@pytest.mark.parametrize(("bits", "limit"), [(4, 0.11), (8, 0.008)])
def test_rounding_is_as_fine_as_the_width(outputs, inputs, dtype, bits, limit):
    weight = random_weight(outputs, inputs, dtype)
    rounded = quantize(weight, bits, even(weight) if bits == 4 else None)
    assert error(rounded.expand(), weight.expand()) < limit
    assert rounded.codes.nbytes + rounded.scales.nbytes == quantized_bytes(outputs, inputs, bits)


def test_the_search_beats_plain_rounding_most_where_it_matters():
    weight = random_weight(200, 256)
    importance = torch.ones(256).index_fill(0, torch.arange(0, 256, 32), 1000)
    plain, searched, weighted = (
        quantize(weight, 4, emphasis).expand() for emphasis in (None, even(weight), even(weight, importance))
    )
    assert error(searched, weight.expand()) < 0.96 * error(plain, weight.expand())
    assert error(weighted[:, ::32], weight.expand()[:, ::32]) < 0.5 * error(plain[:, ::32], weight.expand()[:, ::32])


@pytest.mark.parametrize("value", [0.0, 1e-38, -3.0])
def test_flat_groups_survive(value):
    weight = DenseWeight(torch.full((2, 64), value, dtype=torch.bfloat16))
    for rounded in (quantize(weight, 8), quantize(weight, 4, even(weight))):
        assert torch.allclose(rounded.expand(), weight.expand(), rtol=1e-3)


def test_auto_is_8_bits_for_small_models_and_4_for_large():
    small, large = (shape(layers, 2048, 8192, 32, 32, vocabulary=49152).config() for layers in (10, 24))
    assert [load_time_bits(ModelOptions(), config) for config in (small, large)] == [8, 4]


def test_the_head_stays_at_8_bits(tiny):
    decoder, info = load(tiny, bits=4)
    (down,), (head,) = decoder.layers[0].packed["down"], decoder.outer_weights
    assert (info.bits, info.group_size, down.weight.bits, head.weight.bits) == (4, 32, 4, 8)


def test_a_model_without_tokenizer_json_is_calibrated_too(tiny):
    with_text = error(logits(tiny, bits=4), logits(tiny))
    (tiny / "tokenizer.json").unlink()
    assert error(logits(tiny, bits=4), logits(tiny)) == pytest.approx(with_text, rel=0.2)


def test_the_massive_value_of_a_first_token_meets_finer_weights(tmp_path, monkeypatch):
    folder = write_tiny_model(tmp_path, hidden_size=1024, layers=1)
    tensors = load_file(folder / "model.safetensors")
    embedding = tensors["model.embed_tokens.weight"]
    first = calibration.calibration_tokens(folder, len(embedding))[0]
    embedding[first, 5] = 1000
    save_file(tensors, folder / "model.safetensors")

    def gate_error():
        opened = OpenModel(str(folder), ModelOptions(bits=4), ignore_progress)
        opened.prepare(torch.device("cpu"), ignore_progress)
        matrices, vectors = opened.checkpoint.matrices, opened.checkpoint.vectors
        found = matrices[WeightId("gate", 0)].read().expand() * vectors[WeightId("ffn_norm", 0)]()
        exact = (
            tensors["model.layers.0.mlp.gate_proj.weight"] * tensors["model.layers.0.post_attention_layernorm.weight"]
        )
        return error(found[:, 5], exact[:, 5].float())

    weighted = gate_error()
    monkeypatch.setattr(calibration, "_FIRST_TOKEN_WEIGHT", 0)
    assert weighted < 0.7 * gate_error()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(quantize_on_load, "CACHED_PARAMETERS", 0)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def load_4_bits(folder):
    stages = []
    decoder, info = load(folder, stages.append, bits=4)
    return run(decoder), list(dict.fromkeys(progress.stage for progress in stages)), info.notes


def test_a_second_load_only_reads(tmp_path, cache, monkeypatch):
    folder = write_tiny_model(tmp_path / "model", biases=True, inner_size=200)
    first, stages, _ = load_4_bits(folder)
    assert stages == ["calibrating", "quantizing"]
    monkeypatch.delattr(quantize_on_load, "quantize")
    second, stages, _ = load_4_bits(folder)
    assert stages == ["loading"]
    assert second.equal(first)


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda content: content[:-5],
        lambda content: content[:-5] + bytes(byte ^ 1 for byte in content[-5:]),
    ],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_cache_is_made_again(tiny, cache, damage):
    expected, _, _ = load_4_bits(tiny)
    for path in cache.rglob("*.safetensors"):
        path.write_bytes(damage(path.read_bytes()))
    assert load_4_bits(tiny)[0].equal(expected)
    assert load_4_bits(tiny)[1] == ["loading"]


def test_new_weights_in_the_same_place_replace_the_cached_ones(tiny, cache, tmp_path):
    load_4_bits(tiny)
    files = sorted(cache.rglob("*"))
    found, _, _ = load_4_bits(write_tiny_model(tiny, seed=1))
    assert sorted(cache.rglob("*")) == files
    assert found.equal(load_4_bits(write_tiny_model(tmp_path / "elsewhere", seed=1))[0])


def test_the_weights_of_deleted_and_changed_models_are_evicted(tmp_path, cache, monkeypatch):
    models = kept, deleted, changed = [write_tiny_model(tmp_path / name) for name in "abc"]
    for model in models:
        load(model, bits=8)
    shutil.rmtree(deleted)
    with monkeypatch.context() as unplugged:
        unplugged.setattr(os.path, "ismount", lambda _: False)
        evict_stale_weights()
    assert len(list(cache.glob("weights/*"))) == 3
    load(write_tiny_model(changed, seed=1), bits=16)
    assert list(cache.glob("weights/*")) == [WeightCache(kept / "model.safetensors", 8).folder]


def test_a_write_that_was_cut_off_is_swept_up_but_not_one_in_progress(tiny, cache):
    load(tiny, bits=8)
    (folder,) = cache.glob("weights/*")
    old, new = folder / "old.tmp", folder / "new.tmp"
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    evict_stale_weights()
    assert list(folder.glob("*.tmp")) == [new]


def test_an_unwritable_cache_is_survived_with_a_note(tiny, cache):
    cache.write_text("a file where the folder should be")
    found, _, [note] = load_4_bits(tiny)
    assert CACHE_VARIABLE in note
    cache.unlink()
    assert found.equal(load_4_bits(tiny)[0])
