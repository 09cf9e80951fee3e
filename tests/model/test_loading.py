"""Finding a model's files, and what is said when they are wrong or do not fit."""

import json
import re

import pytest
import torch

from fireside.checkpoints.source import find_weights
from fireside.engine_api.settings import Sampling
from fireside.validation import parse
from tests.model.checkpoint_files import edit_config, edit_tensors
from tests.model.oracle import load, logits, refusal
from tests.support.tiny import write_tiny_model

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 1234\n"


def test_info_describes_the_model(tiny):
    stages = []
    decoder, info = load(tiny, stages.append)
    assert (info.name, info.path, info.family, info.devices) == ("tiny", str(tiny), "llama", ("cpu",))
    assert (info.context, info.vocabulary, info.parameters, info.notes) == (512, 320, 376_832, ())
    assert info.weight_bytes == 2 * (info.parameters - decoder.embed.table.numel())
    assert [(stage.stage, stage.done, stage.total) for stage in stages] == [("loading", done, 3) for done in range(4)]


def test_a_model_may_be_named_by_its_files_or_from_home(tiny, monkeypatch):
    monkeypatch.setenv("HOME", str(tiny.parent))
    for name in (tiny / "model.safetensors", tiny / "config.json", f"{tiny}/", "~/tiny"):
        assert find_weights(str(name)).parent == tiny


def test_weights_under_another_name_are_found_unless_there_are_several(tiny):
    expected = logits(tiny)
    (tiny / "model.safetensors").rename(tiny / "llama-4bit.safetensors")
    (tiny / "._llama-4bit.safetensors").write_bytes(b"\0")
    assert logits(tiny).equal(expected)
    (tiny / "other.safetensors").write_bytes(b"\0")
    assert "Name one of its files: llama-4bit.safetensors, other.safetensors" in refusal(tiny)
    assert logits(tiny / "llama-4bit.safetensors").equal(expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_reads_the_same_however_it_was_saved(tmp_path, encoding):
    folder = write_tiny_model(tmp_path, shards=2)
    expected = logits(folder, bits=4)
    for path in folder.glob("*.json"):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert logits(folder, bits=4).equal(expected)


def test_sampling_defaults_are_those_that_the_sampler_accepts(tiny):
    given = {"temperature": 0.6, "top_k": 20.0, "typical_p": 0.9, "top_p": 7, "min_p": None, "num_beams": 2}
    (tiny / "generation_config.json").write_text(json.dumps(given))
    defaults = load(tiny)[1].sampling_defaults
    assert defaults == {"temperature": 0.6, "top_k": 20, "typical": 0.9}
    assert parse(Sampling, defaults).top_k == 20


@pytest.mark.parametrize(
    "name", ["", "nowhere", "./no/where", "/no/such/folder", "models/llama.gguf", "a\0b", "x" * 5000]
)
def test_a_wrong_path(name):
    assert re.search("no folder or file|cannot be opened", refusal(name))


@pytest.mark.parametrize("name", ["model-00002-of-00003.safetensors", "model.safetensors.index.json", "config.json"])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda _: POINTER, "git lfs pull"),
        (lambda _: b"", "is empty"),
        (lambda content: content[:-9], "again"),
        (lambda content: content[:20], "again"),
        (lambda _: b"<!DOCTYPE html><title>Sign in</title>", "again"),
    ],
    ids=["pointer", "empty", "cut", "cut early", "web page"],
)
def test_a_damaged_file_is_named(tmp_path, name, damage, words):
    path = write_tiny_model(tmp_path, shards=3) / name
    path.write_bytes(damage(path.read_bytes()))
    message = refusal(tmp_path)
    assert str(path) in message
    assert words in message


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_named(tmp_path, indexed):
    shard = write_tiny_model(tmp_path, shards=3) / "model-00001-of-00003.safetensors"
    shard.unlink()
    if not indexed:
        (tmp_path / "model.safetensors.index.json").unlink()
    assert f"{shard} is missing" in refusal(tmp_path)


def test_an_index_may_only_list_files_beside_it(tmp_path):
    index = write_tiny_model(tmp_path, shards=2) / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"lm_head.weight": "../other.safetensors"}}))
    assert "does not list" in refusal(tmp_path)


def test_folders_without_a_usable_model(tiny):
    assert "is not a model" in refusal(tiny / "tokenizer.json")
    (tiny / "config.json").unlink()
    assert "has no config.json" in refusal(tiny)
    (tiny / "model.safetensors").rename(tiny / "pytorch_model.bin")
    assert "only pickled weights" in refusal(tiny)
    assert "only pickled weights" in refusal(tiny / "pytorch_model.bin")
    (tiny / "pytorch_model.bin").unlink()
    assert "holds no .safetensors or .gguf file" in refusal(tiny)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2'.*llama, .*mistral"),
        ({"model_type": ...}, "names no architecture"),
        ({"model_type": "qwen2_moe"}, "the architecture 'qwen2_moe'"),
        ({"hidden_size": ...}, "hidden_size"),
        ({"num_hidden_layers": -1}, "num_hidden_layers"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "more layers than the 1"),
        ({"num_key_value_heads": 3}, "4 heads cannot be shared among 3"),
        ({"head_dim": 514}, "head size is 514"),
        ({"hidden_act": "relu"}, "activation is 'relu'"),
        ({"vocab_size": 321}, r"\[320, 128\] where \[321, 128\]"),
        ({"intermediate_size": 128}, r"gate_proj.weight of shape \[256, 128\]"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_before_loading(tiny, changes, words):
    edit_config(tiny, **changes)
    stages = []
    assert re.search(words, refusal(tiny, on_progress=stages.append))
    assert stages == []


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_that_are_not_finite_are_not_quantised(tiny, bits):
    edit_tensors(tiny, {"model.layers.0.mlp.up_proj.weight": torch.full((256, 128), torch.inf).half()})
    assert "up_proj that are not finite" in refusal(tiny, bits=bits)


def test_the_default_context_is_the_models_own(tmp_path):
    folder = write_tiny_model(tmp_path, context=131_072)
    assert load(folder)[1].context == 131_072
    assert load(folder, cache_tokens=2048)[1].context == 2048
    assert load(folder, context=20_000)[1].context == 20_000


def test_too_little_memory_is_found_before_loading(tiny, monkeypatch):
    monkeypatch.setattr("fireside.loader.device_memory.free_host_bytes", lambda: 0)
    stages = []
    assert re.match(r"The model needs \d+ MB .* --bits 4", refusal(tiny, on_progress=stages.append))
    assert stages == []
