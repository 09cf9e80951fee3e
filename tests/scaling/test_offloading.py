"""A model with weights in RAM computes what it does on the GPU alone."""

import weakref

import pytest
import torch
from msgspec.structs import replace

import fireside
from fireside.checkpoints.source import Synthetic
from fireside.loader import loading
from fireside.loader.shapes import SHAPES
from fireside.options import ModelOptions
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import ROUNDED, TOKENS, error, load, logits, run
from tests.model.test_adapters import EVERYWHERE, write_adapter
from tests.model.test_experts import (
    as_gptq,
    as_mxfp4,
    assert_kernels_match_the_reference,
    assert_replayed_steps_match_plain_ones,
    usual_error,
)
from tests.support.families import MOE, write_family
from tests.support.tiny import write_tiny_model

pytestmark = pytest.mark.cuda
ON_GPU = {"device": "cuda", "bits": 16, "context": 128, "cache_tokens": 1024, "threads": 2}


@pytest.fixture(autouse=True)
def _offloaded(monkeypatch, request):
    """These models are smaller than the buffers for streaming, so no budget would have the planner choose this."""
    make_plan = loading.make_plan

    def offloading(estimate, options, devices):
        plan = make_plan(estimate, options, devices)
        return (
            replace(plan, offloaded_from=0, hot_experts=estimate.experts // 3)
            if plan.slowest_device == "cuda"
            else plan
        )

    if "budget" not in request.node.name:
        monkeypatch.setattr(loading, "make_plan", offloading)


@pytest.mark.parametrize("family", MOE)
def test_experts(tmp_path, family):
    write_family(tmp_path, family, **({"mlp_only_layers": []} if family == "qwen3_moe" else {}))
    assert load(tmp_path, **ON_GPU)[0].offloading
    assert_kernels_match_the_reference(tmp_path, **ON_GPU)


def test_experts_in_mxfp4_and_with_orders_of_their_own(tmp_path):
    as_mxfp4(write_family(tmp_path / "mxfp4", "gpt_oss"))
    as_gptq(tmp_path / "gptq", "mixtral")
    for name in ("mxfp4", "gptq"):
        assert_kernels_match_the_reference(tmp_path / name, **ON_GPU)


@pytest.mark.parametrize("family", ["gemma4_e", "qwen3_5", "qwen3_5_moe"])
def test_replayed_steps(tmp_path, family):
    assert_replayed_steps_match_plain_ones(write_family(tmp_path, family), **ON_GPU)


@pytest.mark.parametrize("family", ["gemma4_e", "qwen3_5"])
@pytest.mark.parametrize("device", ["cuda", "cuda:0,cuda:0"])
def test_dense_layers(tmp_path, family, device):
    path = write_family(tmp_path, family)
    path = write_gguf(path, tmp_path / "model.gguf", kind="Q8_0") if family == "qwen3_5" else path
    (decoder, _), expected = load(path, **ON_GPU | {"device": device}), logits(path)
    assert decoder.offloading
    for chunk in (64, 5):
        assert error(run(decoder, chunk=chunk), expected) < ROUNDED


def test_adapters_apply_to_matrices_in_ram(tmp_path):
    model = write_tiny_model(tmp_path / "model", gptq_bits=4, act_order=True)
    write_adapter(tmp_path / "a", write_tiny_model(tmp_path / "base"), EVERYWHERE)
    expected, (decoder, _) = (
        logits(model, lora=(str(tmp_path / "a"),)),
        load(model, lora=(str(tmp_path / "a"),), **ON_GPU),
    )
    assert error(logits(model), expected) > 3 * ROUNDED
    for chunk in (64, 5):
        assert error(run(decoder, chunk=chunk), expected) < ROUNDED


def test_batches_with_drafts_while_experts_move_and_a_seed_holds_them(tmp_path):
    folder = write_family(tmp_path, "qwen3_5_moe")
    prompts, sampling = [TOKENS[start : start + 6] * 3 for start in (0, 10, 20)], {"max_tokens": 40, "ignore_eos": True}
    with fireside.load(folder, **ON_GPU) as llm:
        (kernels,) = llm._transport.engine._decoder.offloading
        seeded = [llm.generate(TOKENS[:3], seed=1, logprobs=0, **sampling) for _ in range(2)]
        assert seeded[0].logprobs == seeded[1].logprobs
        assert (kernels.hot_set.experts == [0, 1]).all()
        kernels.uses[:, 4] += 10_000
        replies = llm.generate(prompts, temperature=0, logprobs=0, **sampling)
        assert (kernels.hot_set.experts != [0, 1]).any()
    for prompt, reply in zip(prompts, replies, strict=True):
        expected = logits(folder, prompt + reply.token_ids[:-1]).log_softmax(1)[range(17, 57), reply.token_ids]
        found = torch.tensor([token.logprob for token in reply.logprobs])
        assert usual_error(found[:, None], expected[:, None]) < ROUNDED


@pytest.mark.parametrize(("shape", "budget_gb"), [("qwen3-30b-a3b", 1.9), ("llama-7b", 0.9)])
def test_the_plan_keeps_to_its_budget(shape, budget_gb, monkeypatch):
    monkeypatch.setitem(SHAPES, shape, replace(SHAPES[shape], num_hidden_layers=6))
    options = ModelOptions(gpu_split=(budget_gb,), context=1024, cache_tokens=1024, threads=2)
    before = torch.cuda.memory_allocated()
    decoder, info = loading.load_model(Synthetic(shape), options)
    on_gpu, in_ram = info.plan.placements
    assert (in_ram.layers, info.plan.hot_experts > 0) == (0, shape != "llama-7b")
    assert run(decoder, TOKENS * 14, chunk=info.plan.prefill_chunk).isfinite().all()
    held = torch.cuda.memory_allocated() - before
    assert on_gpu.weight_bytes < held < on_gpu.weight_bytes + on_gpu.scratch_bytes


def test_closing_frees_the_gpu_and_unpins_the_ram(tmp_path):
    with fireside.load(write_family(tmp_path, "mixtral"), **ON_GPU) as llm:
        llm.generate(TOKENS, max_tokens=3)
        held = llm._transport.engine._decoder.layers[1].packed["expert_down"][0]
        memory, alive = held.host[0].packed, weakref.ref(held)
        del held
        assert memory.is_pinned()
    assert (alive(), memory.is_pinned()) == (None, False)
