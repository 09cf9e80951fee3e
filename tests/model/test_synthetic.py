import pytest

from fireside.checkpoints.source import Synthetic
from fireside.errors import OptionError
from fireside.loader.loading import load_model
from fireside.loader.synthetic import SHAPES, llama
from fireside.options import ModelOptions
from tests.model.oracle import COMPILED, REFERENCE, ROUNDED, TOKENS, error, run


def test_shapes_are_those_of_the_real_models():
    sizes = {
        name: round(SHAPES[name].config().parameters / 1e9, 2)
        for name in ("llama-7b", "llama3-8b", "llama-13b", "llama-70b")
    }
    assert sizes == {"llama-7b": 6.74, "llama3-8b": 8.03, "llama-13b": 13.02, "llama-70b": 68.98}


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize(("group_size", "act_order"), [(128, False), (32, True)])
def test_it_runs_as_a_gptq_model(group_size, act_order, device):
    model = Synthetic("tiny", group_size, act_order)
    decoder, info = load_model(model, ModelOptions(device=device))
    assert (info.format, info.bits, info.group_size, info.act_order) == ("gptq", 4, group_size, act_order)
    assert error(run(decoder), run(load_model(model, ModelOptions(**REFERENCE))[0])) < ROUNDED


def test_a_deep_model_has_separate_layers_and_lifelike_logits(monkeypatch):
    monkeypatch.setitem(SHAPES, "deep", llama(40, 256, 512, 4, 2, 512))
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
