import pytest

from tests.model.checkpoint_files import edit_tensors, read_tensors
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import COMPILED, EXACT, ROUNDED, error, load, logits, refusal, run, transformers_logits
from tests.support.tiny import write_tiny_model


def spliced(folder, lender, layers):
    """A third model, with the lender's layers copied into its file."""
    write_tiny_model(folder, layers=5)
    prefixes = tuple(f"model.layers.{layer}." for layer in layers)
    edit_tensors(folder, {name: values for name, values in read_tensors(lender).items() if name.startswith(prefixes)})
    return folder


@pytest.fixture
def first(tmp_path):
    return write_tiny_model(tmp_path / "first", layers=5)


@pytest.fixture
def second(tmp_path):
    return write_tiny_model(tmp_path / "second:one", layers=5, seed=1)


def test_layers_come_from_the_other_model_in_any_format(first, second, tmp_path):
    expected = transformers_logits(spliced(tmp_path / "both", second, [0, 2, 3]))
    for lender in (second, write_gguf(second, tmp_path / "second.gguf")):
        assert error(logits(first, mix_layers=f"0,2-3:{lender}"), expected) < EXACT


@pytest.mark.parametrize("device", COMPILED)
def test_a_quantised_model_lends_to_one_quantised_on_load(first, tmp_path, device):
    lender = write_tiny_model(tmp_path / "gptq", layers=5, seed=1, gptq_bits=4, act_order=True)
    decoder, info = load(first, device=device, bits=8, mix_layers=f"1:{lender}")
    assert error(run(decoder), logits(spliced(tmp_path / "both", lender, [1]))) < 2 * ROUNDED
    assert not info.notes


def test_layers_stretched_for_4_bits_bring_their_own_norms(first):
    assert error(logits(first, bits=4, mix_layers=f"1-2:{first}"), logits(first, bits=4)) < EXACT


def test_the_fingerprint_follows_the_mix(first, second):
    mixes = [None, f"1:{second}", f"2:{second}", f"1:{first}", f"1,1-1:{second}"]
    prints = [load(first, mix_layers=mix)[0].fingerprint for mix in mixes]
    assert len(set(prints[:4])) == 4
    assert prints[4] == prints[1]


@pytest.mark.parametrize(
    ("layers", "words"), [("5", "from 0 to 4"), ("3-1", "rising"), ("", "1,6-7:OTHER"), ("1;2", "1,6-7:OTHER")]
)
def test_bad_layers_are_refused(first, layers, words):
    assert words in refusal(first, mix_layers=f"{layers}:{first}")


def test_another_shape_is_refused(first, tmp_path):
    other = write_tiny_model(tmp_path / "other", layers=5, heads=2, kv_heads=1, head_size=64)
    assert "differ in their heads" in refusal(first, mix_layers=f"1:{other}")
