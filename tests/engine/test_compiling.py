"""An engine that compiles ahead has every kernel that its steps come to need."""

import pytest
from msgspec.structs import replace

from fireside.kernels.cuda import queue
from fireside.loader import loading
from tests.engine.harness import ask, assert_matches_cold_run, hold, random_prompt, send
from tests.support.families import steady, write_family
from tests.support.mtp import add_qwen_mtp

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(("family", "offloaded"), [("gemma4_e", False), ("qwen3_5_moe", False), ("qwen3_5_moe", True)])
def test_no_step_needs_another_kernel(start, tmp_path, monkeypatch, family, offloaded):
    experts = {"num_experts": 3, "num_experts_per_tok": 3} if family.endswith("moe") else {}
    folder = write_family(tmp_path, family, steady, max_position_embeddings=512, **experts)
    if experts:
        add_qwen_mtp(folder)
    if offloaded:
        make_plan = loading.make_plan
        monkeypatch.setattr(loading, "make_plan", lambda *call: replace(make_plan(*call), offloaded_from=0))
    engine, ahead, needed = start("cuda", folder, cache_tokens=8192, prefill_chunk=128), set(), set()
    monkeypatch.setattr(queue, "compile_in_background", lambda kernels, _: ahead.update(kernels))
    engine.compile_ahead()
    release, submit = hold(engine), queue.Queue._submit
    monkeypatch.setattr(queue.Queue, "_submit", lambda own, call: needed.add(call.kernel) or submit(own, call))
    answers = [send(engine, random_prompt(2 + 3 * n, n), max_tokens=1 + n) for n in range(40)]
    release.set()
    assert all(answer.wait().tokens for answer in answers)
    assert_matches_cold_run(engine, ask(engine, random_prompt(300), logprobs=1), "cuda")
    assert {kernel.name for kernel in needed - ahead} == {"score_tokens", "sample_token"}  # which loading compiles
