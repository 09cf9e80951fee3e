"""However a model is divided, it computes what it does whole."""

from contextlib import closing

import pytest
import torch

import fireside
from fireside.kernels.weights import DenseWeight
from fireside.model import decoder as decoder_module
from fireside.quantization.grouping import take_inputs
from fireside.quantization.rtn import quantize
from tests.model.checkpoint_files import stored_matrices
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import EXACT, ROUNDED, TOKENS, error, load, logits, run
from tests.model.test_adapters import EVERYWHERE, UNEVEN, write_adapter
from tests.model.test_experts import as_gptq
from tests.support.families import write_family
from tests.support.tiny import write_tiny_model

cuda = pytest.mark.cuda
TWO_STAGES = {"device": "cpu,cpu", "kernels": "reference"}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Neither 2 nor 3 ranks divide its groups or its KV heads' readers, and 2 do not divide its vocabulary."""
    shape = {"layers": 3, "heads": 10, "kv_heads": 2, "inner_size": 640, "vocabulary": 32_001, "biases": True}
    stored = {"gptq_bits": 4, "group_size": 128, "act_order": True, "symmetric": False}
    folder = write_tiny_model(tmp_path_factory.mktemp("awkward"), **shape, **stored)
    return folder, logits(folder)


def budget_for(layers, folder, **options):
    """GB with which a GPU takes so many of the model's layers."""
    options |= {"device": "cuda", "context": 512, "cache_tokens": 512, "prefill_chunk": 64}
    sizes = (size / 10_000 for size in range(1, 1000))
    first = next(size for size in sizes if layers_on_gpu(fireside.plan(folder, gpu_split=size, **options)) == layers)
    return options | {"gpu_split": (first,)}


def layers_on_gpu(plan):
    return sum(share.layers for share in plan.placements if share.device != "cpu")


@pytest.mark.parametrize(
    ("ranks", "options", "tolerance"),
    [
        (2, {"device": "cpu", "kernels": "reference"}, EXACT),
        (3, {"device": "cpu", "kernels": "reference"}, EXACT),
        (2, {"device": "cpu"}, ROUNDED),
        (3, {"device": "cpu"}, ROUNDED),
        pytest.param(2, {"device": "cuda:0,cuda:0"}, ROUNDED, marks=cuda),
        pytest.param(3, {"device": "cuda:0,cuda:0,cuda:0"}, ROUNDED, marks=cuda),
    ],
)
def test_ranks_match_one_device(awkward, ranks, options, tolerance):
    folder, expected = awkward
    decoder, info = load(folder, tensor_parallel=ranks, **options)
    with closing(decoder):
        assert (info.act_order, len(info.plan.placements)) == (True, ranks)
        assert decoder.weight_bytes < 1.1 * info.weight_bytes / ranks
        for chunk in (48, 1):
            assert error(run(decoder, chunk=chunk), expected) < tolerance


@pytest.mark.parametrize(
    "family", ["gemma2", "phi3", "qwen3_5_moe", "gemma4_e", "gemma4_moe", "gpt_oss", "ministral3", "lfm2"]
)
def test_every_kind_of_block(tmp_path, family):
    expected = logits(write_family(tmp_path, family))
    assert error(logits(tmp_path, chunk=23, tensor_parallel=2), expected) < EXACT
    assert error(logits(tmp_path, chunk=23, **TWO_STAGES), expected) < EXACT


def test_per_layer_inputs_reach_a_later_stage(tmp_path):
    expected = logits(write_family(tmp_path, "gemma4_e", num_kv_shared_layers=0))
    decoder, _ = load(tmp_path, **TWO_STAGES)
    assert len(decoder.stages) == 2
    assert error(run(decoder), expected) < EXACT


def test_ranks_deal_out_the_tiled_heads_of_a_gguf_file(tmp_path):
    path = write_gguf(write_family(tmp_path, "qwen3_5"), tmp_path / "model.gguf", kind="Q8_0")
    assert error(logits(path, tensor_parallel=2), logits(path)) < EXACT


def test_gptq_experts(tmp_path):
    as_gptq(tmp_path, "mixtral")
    assert error(logits(tmp_path, tensor_parallel=2), logits(tmp_path)) < EXACT


def test_adapters(tmp_path):
    model = write_tiny_model(tmp_path / "model", gptq_bits=4, act_order=True)
    for name, settings in {"a": EVERYWHERE, "b": UNEVEN}.items():
        write_adapter(tmp_path / name, write_tiny_model(tmp_path / "base"), settings)
    options = {"device": "cpu", "kernels": "reference", "lora": [tmp_path / "a", tmp_path / "b"]}
    found = []
    for division in ({}, {"tensor_parallel": 3}, TWO_STAGES):
        with fireside.load(model, **options | division) as llm:
            found.append(torch.cat([llm.logits(TOKENS, adapter=name) for name in ("a", "b", "none")]))
    assert max(error(each, found[0]) for each in found[1:]) < EXACT


def test_ranks_that_quantise_on_load(tiny):
    assert error(logits(tiny, bits=4, tensor_parallel=2), logits(tiny, bits=4)) < EXACT


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=cuda)])
def test_stages_on_like_devices_change_no_bit(awkward, device):
    decoder, info = load(awkward[0], device=f"{device},{device},{device}")
    assert len(decoder.stages) == len(info.plan.placements) > 1
    assert run(decoder, chunk=48).equal(logits(awkward[0], chunk=48, device=device))


@cuda
@pytest.mark.parametrize("on_gpu", [1, 2])
def test_a_gpu_and_the_cpu_match_one_device(awkward, on_gpu):
    folder, expected = awkward
    decoder, info = load(folder, **budget_for(on_gpu, folder))
    assert [(stage.kernels.name, len(stage.layers)) for stage in decoder.stages] == [
        ("cuda", on_gpu),
        ("cpu", 3 - on_gpu),
    ]
    assert info.notes[0].startswith(f"The CPU runs {3 - on_gpu} of the 3 layers")
    for chunk in (48, 1):
        assert error(run(decoder, chunk=chunk), expected) < ROUNDED


def test_copies_that_give_zeros_are_found_and_go_through_the_host(tiny, monkeypatch):
    monkeypatch.setattr(decoder_module, "_copy", lambda source, target: target.zero_())
    decoder, info = load(tiny, **TWO_STAGES)
    assert "goes through host memory" in info.notes[0]
    assert run(decoder).equal(logits(tiny))


@pytest.mark.parametrize(
    "stored",
    [
        {"gptq_bits": 4},
        {"gptq_bits": 8, "symmetric": False},
        {"gptq_bits": 4, "act_order": True, "group_size": 64},
        {"gptq_bits": 3},
        {"gptq_bits": 2, "act_order": True},
        {},
    ],
)
def test_any_inputs_can_be_taken_from_a_matrix_unchanged(tmp_path, stored):
    folder = write_tiny_model(tmp_path, inner_size=200, **stored)
    weight = stored_matrices(folder)["model.layers.0.mlp.down_proj"].read()
    weights = [weight, quantize(weight, 4)] if isinstance(weight, DenseWeight) else [weight]
    shuffled = torch.randperm(200, generator=torch.Generator().manual_seed(0))
    for each in weights:
        for inputs in (torch.arange(64, 192), torch.arange(16, 48), torch.arange(3, 200), shuffled[:77]):
            assert take_inputs(each, inputs).expand().equal(each.expand()[:, inputs])
