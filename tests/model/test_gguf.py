import numpy as np
import pytest

from fireside.errors import FiresideError
from tests.model.checkpoint_files import edit_config
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import COMPILED, EXACT, ROUNDED, error, load, logits, refusal, run


@pytest.mark.parametrize("device", COMPILED)
def test_a_quantised_file_runs_on_the_kernels(tiny, tmp_path, device):
    path = write_gguf(tiny, tmp_path / "model.gguf", kind="Q5_1")
    decoder, info = load(path, device=device, bits="auto")
    assert (info.format, info.bits, info.name, info.path) == ("gguf", 5, "model", str(path))
    assert error(run(decoder), logits(path)) < ROUNDED


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16"])
def test_an_unquantised_file_is_quantised_on_load(tiny, tmp_path, kind):
    decoder, info = load(write_gguf(tiny, tmp_path / "model.gguf", kind=kind), bits="auto")
    assert info.bits == 8
    assert error(run(decoder), logits(tiny)) < ROUNDED


def test_a_split_file_opens_from_any_part_or_its_folder(tiny, tmp_path):
    (folder := tmp_path / "split").mkdir()
    write_gguf(tiny, folder / "model.gguf", split_tensors=8)
    first, second, _ = sorted(folder.iterdir())
    for path in (folder, first, second):
        decoder, info = load(path)
        assert (info.name, info.path) == ("model", str(first))
        assert error(run(decoder), logits(tiny)) < EXACT
    second.unlink()
    assert f"{second} is missing" in refusal(first)


def test_the_header_recommends_sampling(tiny, tmp_path):
    extra = {"general.sampling.temp": 0.7, "general.sampling.top_k": 20, "general.sampling.top_p": 3.0}
    _, info = load(write_gguf(tiny, tmp_path / "model.gguf", extra=extra))
    assert info.sampling_defaults == {"temperature": 0.7, "top_k": 20}


def test_frequency_divisors_carry_rope_scaling(tiny, tmp_path):
    path = write_gguf(tiny, tmp_path / "model.gguf", rope_divisors=[4.0] * 16)
    edit_config(tiny, rope_scaling={"rope_type": "linear", "factor": 4})
    assert error(logits(path), logits(tiny)) < EXACT


def test_other_types_and_experts_are_refused_by_name(tiny, tmp_path):
    path, entry = write_gguf(tiny, tmp_path / "a.gguf"), b"token_embd.weight"
    whole = bytearray(path.read_bytes())
    whole[whole.index(entry) + len(entry) + 4 + 2 * 8] = 15  # its type follows its two dimensions
    path.write_bytes(whole)
    message = refusal(path)
    assert "as Q8_K" in message
    assert "Q4_K_M" in message
    assert "no tensor blk.0.ffn_gate_inp.weight" in refusal(
        write_gguf(tiny, tmp_path / "b.gguf", extra={"llama.expert_count": 8})
    )


@pytest.mark.parametrize("kept", [3, 30, 400, 5000, -100])
def test_a_cut_file_is_named(tiny, tmp_path, kept):
    path = write_gguf(tiny, tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes()[:kept])
    assert f"{path} is cut short" in refusal(path)


def test_a_damaged_header_is_refused_or_harmless(tiny, tmp_path):
    path = write_gguf(tiny, tmp_path / "model.gguf", kind="Q8_0")
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for at in random.integers(0, 1700, 150):
        path.write_bytes(whole[:at] + bytes([random.integers(256)]) + whole[at + 1 :])
        try:
            assert logits(path, [1, 2]).shape == (2, 320)
        except FiresideError:
            refused += 1
    assert refused > 100
