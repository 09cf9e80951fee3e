import pytest
import torch

from fireside.engine_api.messages import PrefillProgress
from tests.engine.harness import ROUNDING, ask, assert_matches_cold_run, random_prompt, send


def assert_scores_its_prompt(engine, answer, backend):
    prompt, scored = answer.request.prompt, {}
    for event in answer.events:
        if isinstance(event, PrefillProgress):
            scored |= enumerate(event.logprobs, event.computed_tokens - len(event.logprobs))
    assert [entry.token_id for entry in scored.values()] == prompt[1:]
    cold = torch.from_numpy(engine.logits(prompt)).log_softmax(-1)
    for row, entry in scored.items():
        tokens, logprobs = zip((entry.token_id, entry.logprob), *entry.alternatives, strict=True)
        assert logprobs == pytest.approx(cold[row, list(tokens)].tolist(), abs=ROUNDING[backend])


@pytest.mark.parametrize("length", [1, 2, 64, 65, 300])
def test_a_prompt_is_scored_whole_though_it_is_cached_and_its_reply_follows(start, backend, length):
    engine, prompt = start(backend, prefill_chunk=64), random_prompt(length)
    plain = ask(engine, prompt)
    scored = ask(engine, prompt, prompt_logprobs=True, logprobs=2)
    assert_scores_its_prompt(engine, scored, backend)
    assert_matches_cold_run(engine, scored, backend)
    assert (len(scored.tokens), scored.cached_tokens) == (len(plain.tokens), 0)

    silent = ask(engine, prompt, prompt_logprobs=True, prefill_only=True)
    assert_scores_its_prompt(engine, silent, backend)
    assert (silent.tokens, silent.reason) == ([], "length")


def test_prompts_are_scored_while_they_preempt_each_other(start, backend):
    engine = start(backend, prefill_chunk=64, cache_tokens=512)
    asked = {"prompt_logprobs": True, "logprobs": 1, "max_tokens": 60}
    for answer in [send(engine, random_prompt(100 + seed, seed), user=str(seed), **asked) for seed in range(6)]:
        assert_scores_its_prompt(engine, answer.wait(), backend)
        assert_matches_cold_run(engine, answer, backend)
