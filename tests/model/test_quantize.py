"""GPTQ, and the `fireside quantize` command."""

import json

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

from fireside.cli.quantize import command
from fireside.errors import FiresideError
from fireside.loader.gptq_export import Conversion
from fireside.quantization import grouping
from fireside.quantization.gptq import Scheme, round_matrices
from tests.model.checkpoint_files import edit_tensors, read_tensors
from tests.model.oracle import COMPILED, TOKENS, error, load, logits, run
from tests.support.tiny import pack_words, write_tiny_model

ROWS = torch.randint(3, 259, (6, 64), generator=torch.Generator().manual_seed(1)).tolist()
SCHEME = Scheme(4, 32, act_order=True)


def quantize(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def convert(model, out, on_progress=lambda _: None, scheme=SCHEME):
    Conversion(model / "model.safetensors", out, scheme, torch.device("cpu")).run(ROWS, on_progress)


def expand(parts):
    codes = (parts["qweight"][:, None] >> torch.arange(0, 32, 4)[:, None] & 15).flatten(0, 1)
    return ((codes - 8) * parts["scales"][parts["g_idx"]].float()).T


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("".join(map(chr, torch.randint(32, 127, (600,), generator=torch.Generator().manual_seed(0)))))
    return path


@pytest.mark.parametrize("act_order", [False, True])
def test_errors_are_made_up_for_where_inputs_go_together(act_order):
    torch.manual_seed(0)
    mixing = torch.randn(40, 288)
    seen, unseen = (torch.randn(2000, 40) @ mixing + torch.randn(2000, 288) for _ in range(2))
    weight, scheme = torch.randn(24, 288), Scheme(4, 32, act_order)
    (parts,), (plain,) = (round_matrices([weight], hessian, scheme) for hessian in (seen.T @ seen, torch.eye(288)))
    assert (unseen @ (expand(parts) - weight).T).norm() < 0.6 * (unseen @ (expand(plain) - weight).T).norm()
    assert bool((parts["g_idx"].diff() < 0).any()) == act_order


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_words_hold_the_lowest_bits_first(bits):
    values = torch.randint(2**bits, (72, 3))
    assert grouping.pack(values.int(), bits).equal(pack_words(values.T, bits).T)


@pytest.mark.parametrize("device", COMPILED)
def test_the_command_writes_a_model_that_is_close_to_its_source(tmp_path, text, device):
    model, out = write_tiny_model(tmp_path / "tiny", biases=True, tied=True, inner_size=208), tmp_path / "out"
    quantize(model, out, "--calibration", text, "--bits", 8, "--group-size", 64, "--length", 100, "--device", device)
    decoder, info = load(out, bits="auto")
    assert (info.format, info.bits, info.group_size, info.act_order) == ("gptq", 8, 64, True)
    assert 0 < error(run(decoder, TOKENS), logits(model)) < 0.03
    assert (out / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()


def test_the_layout_is_that_of_a_file_from_gptqmodel(shared, tmp_path):
    theirs = shared / "checkpoints" / "gptq-4bit-g128-sym"
    shape = {"hidden_size": 256, "head_size": 64, "inner_size": 512, "vocabulary": 512}
    convert(write_tiny_model(tmp_path / "tiny", **shape), tmp_path / "out", scheme=Scheme(4, 128, act_order=False))
    ours = {name: part for shard in tmp_path.glob("out/*.safetensors") for name, part in load_file(shard).items()}
    expected = read_tensors(theirs)
    assert {name: (part.shape, part.dtype) for name, part in ours.items()} == {
        name: (part.shape, part.dtype) for name, part in expected.items()
    }
    assert all(ours[name].equal(expected[name]) for name in ours if name.endswith(("qzeros", "g_idx")))
    settings = (json.loads((folder / "quantize_config.json").read_text()) for folder in (tmp_path / "out", theirs))
    assert next(settings).items() <= next(settings).items()


def test_a_stopped_run_resumes_and_gives_the_same_bytes(tiny, tmp_path):
    def stop(progress):
        if progress.done == 1:
            raise KeyboardInterrupt

    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    convert(tiny, whole)
    with pytest.raises(KeyboardInterrupt):
        convert(tiny, resumed, stop)
    (shard,) = resumed.glob("*.safetensors")
    written = shard.stat().st_mtime_ns
    with pytest.raises(FiresideError, match="begun with another"):
        convert(tiny, resumed, scheme=Scheme(8, 32, act_order=True))
    convert(tiny, resumed)
    assert shard.stat().st_mtime_ns == written
    assert {path.name: path.read_bytes() for path in resumed.iterdir()} == {
        path.name: path.read_bytes() for path in whole.iterdir()
    }


def test_what_cannot_be_quantised_is_refused(tiny, tmp_path, text):
    def refused(words, model, out, *flags):
        with pytest.raises(FiresideError, match=words):
            quantize(model, out, "--calibration", text, "--device", "cpu", *flags)

    refused("is not empty", tiny, tiny)
    refused("too few", tiny, tmp_path / "out", "--rows", 1, "--length", 20)
    refused("not unquantised", write_tiny_model(tmp_path / "gptq", gptq_bits=4), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    edit_tensors(tiny, {"model.layers.1.mlp.down_proj.weight": torch.full((128, 256), torch.nan)})
    refused("layer 1 that are not finite", tiny, tmp_path / "out")
