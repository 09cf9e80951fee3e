import gguf
import pytest
import torch
from msgspec.structs import replace

from benchmarks import random_gguf
from fireside.checkpoints.source import Synthetic
from fireside.errors import OptionError
from fireside.loader.loading import load_model
from fireside.loader.shapes import SHAPES, shape
from fireside.options import ModelOptions
from tests.model.oracle import COMPILED, REFERENCE, ROUNDED, TOKENS, error, run


def test_shapes_are_those_of_the_real_models():
    published = {"llama-7b": 6.7, "llama3-8b": 8.0, "llama-13b": 13.0, "llama-70b": 69.0, "qwen3-30b-a3b": 30.5}
    assert {name: round(SHAPES[name].config().parameters / 1e9, 1) for name in published} == published


@pytest.mark.parametrize("name", ["qwen3-30b-a3b", "qwen3.6-35b-a3b", "gemma4-26b-a4b"])
def test_shapes_with_experts_run_from_memory_and_from_a_file(name, monkeypatch, tmp_path):
    sizes = {"num_hidden_layers": 6, "hidden_size": 256, "intermediate_size": 128, "moe_intermediate_size": 128}
    small = replace(SHAPES[name], **sizes, num_experts=9, vocab_size=512)
    monkeypatch.setitem(SHAPES, "small", small)
    random_gguf.write(small, "Q4_0", file := tmp_path / "small.gguf")
    for model in Synthetic("small"), str(file):
        decoder, _ = load_model(model, ModelOptions(device="cpu", context=128))
        assert decoder.config.parameters == small.config().parameters
        assert 2 < run(decoder, TOKENS[:8]).std() < 4


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize(("group_size", "act_order"), [(128, False), (32, True)])
def test_it_runs_as_a_gptq_model(group_size, act_order, device):
    model = Synthetic("tiny", group_size, act_order)
    decoder, info = load_model(model, ModelOptions(device=device))
    assert (info.format, info.bits, info.group_size, info.act_order) == ("gptq", 4, group_size, act_order)
    assert error(run(decoder), run(load_model(model, ModelOptions(**REFERENCE))[0])) < ROUNDED


@pytest.mark.parametrize("device", COMPILED)
def test_rows_need_not_be_whole_groups(device, monkeypatch):
    monkeypatch.setitem(SHAPES, "narrow", shape(2, 192, 512, 3, 1, vocabulary=512))
    decoder, _ = load_model(Synthetic("narrow"), ModelOptions(device=device))
    assert error(run(decoder), run(load_model(Synthetic("narrow"), ModelOptions(**REFERENCE))[0])) < ROUNDED


def test_a_deep_model_has_separate_layers_and_lifelike_logits(monkeypatch):
    monkeypatch.setitem(SHAPES, "deep", shape(40, 256, 512, 4, 2, vocabulary=512))
    decoder, _ = load_model(Synthetic("deep"), ModelOptions(**REFERENCE))
    assert len({layer.packed["down"][0].weight.codes.data_ptr() for layer in decoder.layers}) == 40
    logits = run(decoder, TOKENS[:24])
    assert 2.5 < logits.std() < 3.5
    assert len(logits.argmax(1).unique()) > 5


def test_unknown_shapes_and_groups_are_refused():
    with pytest.raises(OptionError, match="Did you mean 'llama-7b'"):
        load_model(Synthetic("llama7b"), ModelOptions())
    with pytest.raises(OptionError, match="group size"):
        load_model(Synthetic("tiny", group_size=100), ModelOptions())


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q4_0"])
def test_replies_from_a_random_file_have_no_favourite_tokens(mix):
    """Those would give routers favourites, and flatter a mixture's speed."""
    torch.manual_seed(0)
    tensors = random_gguf.tensors_of(shape(1, 1024, 256, 8, 8, vocabulary=8000), mix)
    found = {name: torch.from_numpy(gguf.dequantize(array, kind)) for name, array, kind in tensors if kind}
    states = torch.nn.functional.rms_norm(found["token_embd.weight"][:500], [1024])
    following = (states @ found["output.weight"].T).argmax(1)
    assert len(following.unique()) > 470  # of 500 even draws from 8,000, about 485 differ
