"""The engine, the library and the commands on a divided model."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

import fireside
from fireside.chat.store import models
from fireside.chat.store.database import Database
from fireside.engine_api.messages import TokenDelta
from fireside.options import ModelOptions
from tests.engine.harness import ask, assert_matches_cold_run, open_engine, random_prompt, send
from tests.engine.test_caching import CACHED, SMALL_POOL, first_turn
from tests.library.test_commands import run
from tests.scaling.test_logits import budget_for

cuda = pytest.mark.cuda
DIVISIONS = {
    "stages": ("cpu", {"device": "cpu,cpu"}),
    "ranks": ("cpu", {"tensor_parallel": 3}),
    "ranks that run ahead": ("run-ahead", {"tensor_parallel": 2}),
    "stages on a GPU": ("cuda", {"device": "cuda:0,cuda:0"}),
    "ranks on a GPU": ("cuda", {"device": "cuda:0,cuda:0", "tensor_parallel": 2}),
    "a GPU and the CPU": ("cuda", None),
}


@pytest.fixture(params=[pytest.param(name, marks=[cuda] * ("GPU" in name)) for name in DIVISIONS])
def division(request, tiny):
    backend, options = DIVISIONS[request.param]
    return backend, options or budget_for(1, tiny, bits=16)


def test_pages_pass_through_every_tier_and_a_resize(division, tiny, tmp_path):
    backend, options = division
    options = options | {"cache_folder": tmp_path, "cache_tokens": 512, "context": 128}
    engine = open_engine(tiny, backend, **options)
    try:
        assert len(engine.info.plan.placements) > 1
        prompts = [first_turn(engine, seed) for seed in range(6)]  # the first are evicted
        for prompt in (prompts[0], prompts[5], prompts[5][:50] + [7] * 9):  # the last copies part of a page
            answer = ask(engine, prompt, logprobs=5)
            assert answer.cached_tokens == min(CACHED, len(prompt) - 9 if prompt[-1] == 7 else CACHED)
            assert_matches_cold_run(engine, answer, backend)

        running = send(engine, random_prompt(10, 9), max_tokens=100, logprobs=3).wait(TokenDelta)
        assert engine.resize(300, 32).plan.prefill_chunk == 32
        together = [send(engine, random_prompt(200, seed), logprobs=3) for seed in (20, 21)]
        for answer in (running, *together):
            assert_matches_cold_run(engine, answer.wait(), backend)
        prompt = first_turn(engine, 30)
    finally:
        engine.close()

    engine = open_engine(tiny, backend, **options)
    try:
        answer = ask(engine, prompt, logprobs=5)
        assert answer.cached_tokens == CACHED
        assert_matches_cold_run(engine, answer, backend)
    finally:
        engine.close()


def test_speculation_and_an_eight_bit_cache(division, tiny):
    """The model drafts for itself, and each pick must be the best by the logits of a cold run."""
    backend, options = division
    options = {**options, "draft": str(tiny), "cache_bits": 8}
    if "gpu_split" in options:
        options = budget_for(1, tiny, bits=16, draft=str(tiny), cache_bits=8)
    engine = open_engine(tiny, backend, **options)
    try:
        prompt = random_prompt(6) * 8
        tokens = ask(engine, prompt, max_tokens=200, temperature=0).tokens
        cold = engine.logits(prompt + tokens[:-1])[len(prompt) - 1 :]
        shortfalls = cold[:, 3:].max(1) - cold[range(200), tokens]
        assert shortfalls.max() < (0.2 if backend == "cuda" else 1e-4)
    finally:
        engine.close()


def test_pages_are_not_shared_between_unlike_divisions(start, tmp_path):
    engine = start(cache_folder=tmp_path, **SMALL_POOL)
    prompt = first_turn(engine)
    engine.close()
    for options, cached in [({"tensor_parallel": 2}, 0), ({"device": "cpu,cpu"}, CACHED)]:
        engine = start(cache_folder=tmp_path, **SMALL_POOL, **options)
        assert ask(engine, prompt).cached_tokens == cached
        engine.close()


def test_the_plan_counts_what_loading_takes(tiny):
    plan = fireside.plan(tiny, device=["cpu", "cpu"], bits=16, cache_tokens=1024)
    with fireside.load(tiny, device="cpu,cpu", bits=16, cache_tokens=1024) as llm:
        assert [share.layers for share in plan.placements] == [1, 1]
        assert sum(share.cache_bytes for share in plan.placements) == llm.info.cache_bytes
        assert sum(share.weight_bytes for share in plan.placements) == llm.info.weight_bytes + 320 * 128 * 2


@pytest.mark.parametrize("sizes", ["20, 7.5", [20, 7.5], (20, 7.5)])
def test_budgets_may_be_text_or_numbers(tiny, sizes):
    with pytest.raises(fireside.FiresideError, match="--gpu-split has 2 sizes"):
        fireside.plan(tiny, device="cpu", gpu_split=sizes)


@pytest.mark.parametrize(
    ("sizes", "words"), [("20,7", "has 2 sizes"), ("20;7", "between commas"), ("nan", "Bad value"), ("-1", "Bad value")]
)
def test_budgets_on_the_command_line(tiny, sizes, words):
    with pytest.raises(Exception, match=words):
        run("generate", tiny, "--dry-run", "--device", "cpu", "--gpu-split", sizes)


@pytest.mark.parametrize("command", ["generate", "chat", "bench"])
def test_a_dry_run_prints_the_plan_and_reads_no_weight(tiny, command, monkeypatch):
    monkeypatch.setattr("fireside.loader.loading.WeightLoader", None)
    lines = run(command, tiny, "--dry-run", "--device", "cpu,cpu", "--context", 256).stdout.splitlines()
    assert lines[0].startswith("A context of 256 tokens")
    assert [line.split()[:2] for line in lines[1:]] == [["Device", "Layers"], ["cpu", "0-0"], ["cpu", "1-1"]]


def test_a_dry_run_numbers_the_ranks(tiny):
    lines = run("generate", tiny, "--dry-run", "--device", "cpu", "--tensor-parallel", 2).stdout.splitlines()
    assert [line.split()[:4] for line in lines[2:]] == [["cpu,", "rank", rank, "0-1"] for rank in "01"]


def test_a_dry_run_of_the_server_plans_what_it_would_load(tiny, tmp_path):
    first = run("serve", tiny, "--dry-run", "--device", "cpu", "--sessions-dir", tmp_path / "new").stdout
    assert first.startswith(f"{tiny}\nA context of 512 tokens")
    assert not (tmp_path / "new").exists()
    with closing(Database(tmp_path)) as database, database.write() as db:
        models.save_options(db, str(tiny), ModelOptions(device="cpu", context=128))
    again = run("--dry-run", "--cache-tokens", 256, "--sessions-dir", tmp_path).stdout
    assert again.startswith(f"{tiny}\nA context of 128 tokens, and a cache of 256:")


def test_bench_prints_its_plan_first_and_counts_every_rank():
    arguments = "bench --synthetic tiny --device cpu --tensor-parallel 2 --context 64 --tokens 8 --repeats 1 --json"
    command = [sys.executable, "-c", "from fireside.cli.main import main; main()", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr.splitlines()[:2] == ["synthetic tiny", "A context of 64 tokens, and a cache of 64:"]
    model = json.loads(result.stdout)["model"]
    assert model["cache_bytes"] == sum(share["cache_bytes"] for share in model["plan"]["placements"])


def test_perplexity_on_ranks(tiny, tmp_path):
    (text := tmp_path / "text.txt").write_text("the and you that was for are with his they " * 30)
    options = ["--device", "cpu", "--kernels", "reference", "--length", 100, "--json"]
    alone, shared = (
        json.loads(run("perplexity", tiny, text, *options, *more).stdout) for more in ([], ["--tensor-parallel", 2])
    )
    assert shared["perplexity"] == pytest.approx(alone["perplexity"], rel=1e-4)


@cuda
def test_visible_devices_may_be_set_after_the_import(tiny):
    script = """
import os, sys, fireside
fireside.load
os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[2]
print(*fireside.load(sys.argv[1]).info.devices)
"""
    for visible, device in [("", "cpu"), ("0", "cuda:0")]:
        assert subprocess.check_output([sys.executable, "-c", script, tiny, visible], text=True).strip() == device
