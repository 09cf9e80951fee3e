"""Speculation changes how many steps a reply takes, and nothing else."""

import pytest

from fireside.engine.executor import Executor
from fireside.engine.speculative.costs import ROW_COST, STALL_COST, Costs
from fireside.engine.speculative.ngram import NgramProposer
from fireside.errors import ModelError
from tests.engine.harness import ask, assert_matches_cold_run, hold, random_prompt, send
from tests.support.tiny import write_tiny_model

# With only these to choose from, a random model repeats itself, though not exactly.
FEW_TOKENS = {"logit_bias": dict.fromkeys([40, 41], 100.0), "max_tokens": 200}
EXACT_BACKENDS = ["cpu", "run-ahead"]


@pytest.fixture
def cheap_drafts(monkeypatch):
    """Draft models in tests are over half the size of their targets, and would rightly never be asked."""
    monkeypatch.setattr("fireside.engine.speculative.speculator.DRAFT_OVERHEAD", {"cpu": -0.5, "cuda": -0.5})


@pytest.mark.parametrize("backend", EXACT_BACKENDS)
@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"temperature": 0.3}, {"repetition_penalty": 1.01}], ids=str)
def test_ngram_drafts_leave_every_reply_in_a_batch_as_it_was(start, backend, sampling):
    def replies(engine):
        answers = [send(engine, random_prompt(9, n), seed=n, **FEW_TOKENS, **sampling) for n in range(3)]
        return [answer.wait() for answer in answers]

    plain, speculated = replies(start(speculate=False)), replies(start(backend))
    assert [answer.tokens for answer in speculated] == [answer.tokens for answer in plain]
    assert all(len(answer.pieces) == 200 for answer in plain)
    assert any(len(answer.pieces) < 200 for answer in speculated)


def test_one_replys_ngrams_stop_a_batch_from_running_ahead_only_if_the_whole_gains(start, monkeypatch):
    monkeypatch.setattr(Costs, "of", lambda *_: Costs(ROW_COST["cuda"], STALL_COST["cuda"], []))
    steps, sample = [], Executor.sample
    monkeypatch.setattr(Executor, "sample", lambda *call: steps.append(sample(*call)) or steps[-1])
    engine = start("run-ahead", cache_tokens=2048)
    release = hold(engine)
    repeating = send(engine, [40] * 20, logit_bias={40: 100.0}, max_tokens=40)
    for n in range(39):
        send(engine, [n + 50], seed=n, temperature=5, max_tokens=12)
    release.set()
    repeating.wait()
    runs_ahead = {size: {step.can_run_ahead for step in steps if len(step.works) == size} for size in (40, 1)}
    assert runs_ahead[40] == {True}
    assert False in runs_ahead[1]


def test_verified_drafts_have_the_logits_of_a_cold_run_and_leave_a_sound_cache(start, backend):
    engine = start(backend)
    answer = ask(engine, random_prompt(9), temperature=0, logprobs=3, **FEW_TOKENS)
    assert len(answer.pieces) < len(answer.tokens)
    assert_matches_cold_run(engine, answer, backend)
    on_device = ask(engine, random_prompt(9, 1), temperature=0, **FEW_TOKENS)
    assert len(on_device.pieces) < len(on_device.tokens)
    following = ask(engine, random_prompt(9, 1) + on_device.tokens + [5], logprobs=3)
    assert following.cached_tokens == 9 + 199
    assert_matches_cold_run(engine, following, backend)


def test_a_stop_string_or_the_limit_inside_a_draft_ends_the_reply_there(start):
    engine = start()
    letter = engine.tokenizer.encode("a", add_bos=False)[0]
    forced = {"logit_bias": {letter: 100.0}}
    for count in range(20, 28):
        assert ask(engine, [letter] * 30, max_tokens=count, **forced).tokens == [letter] * count
        stopped = ask(engine, [letter] * 30, max_tokens=99, stop=("a" * count,), **forced)
        assert (stopped.text, len(stopped.tokens), stopped.reason) == ("", count, "stop")


@pytest.mark.usefixtures("cheap_drafts")
@pytest.mark.parametrize("backend", EXACT_BACKENDS)
def test_a_draft_model_that_agrees_saves_steps_even_when_sampling(start, tiny, backend):
    plain = start(speculate=False)
    engine = start(backend, draft=str(tiny))
    answers = [send(engine, random_prompt(20, n), max_tokens=100, temperature=1, seed=n) for n in range(2)]
    for n, answer in enumerate(answers):
        assert answer.wait().tokens == ask(plain, random_prompt(20, n), max_tokens=100, temperature=1, seed=n).tokens
        assert len(answer.pieces) < 50


def test_a_draft_model_follows_a_conversation_longer_than_its_own_context(start, backend, tmp_path, cheap_drafts):
    model = write_tiny_model(tmp_path, context=2048)
    engine = start(backend, model, draft=str(model))
    answer = ask(engine, random_prompt(990), max_tokens=60, logprobs=1)
    assert len(answer.pieces) < len(answer.tokens) == 60
    assert_matches_cold_run(engine, answer, backend)


@pytest.mark.usefixtures("cheap_drafts")
def test_it_backs_off_from_a_draft_model_that_is_wrong(start, tmp_path, monkeypatch):
    from fireside.engine.speculative.draft_model import DraftModel

    drafted, propose = [], DraftModel.propose
    monkeypatch.setattr(
        DraftModel, "propose", lambda self, wanted: drafted.extend(wanted.values()) or propose(self, wanted)
    )
    engine = start(draft=str(write_tiny_model(tmp_path, seed=5)))
    answer = ask(engine, random_prompt(20), max_tokens=400, temperature=0, frequency_penalty=2)
    assert answer.tokens == ask(start(), random_prompt(20), max_tokens=400, temperature=0, frequency_penalty=2).tokens
    assert 0 < sum(drafted) < 0.15 * 400


def test_a_draft_model_with_other_tokens_is_refused(start, tmp_path):
    with pytest.raises(ModelError, match=r"cannot draft for .* tokens differ"):
        start(draft=str(write_tiny_model(tmp_path, vocabulary=260)))


def test_a_draft_model_is_not_loaded_while_speculation_is_off(start, tmp_path):
    assert len(ask(start(draft=str(tmp_path / "absent"), speculate=False), [1, 2, 3]).tokens) == 8


def test_the_ngram_proposer_prefers_the_longest_match_and_then_the_latest():
    assert NgramProposer([1, 2, 3, 7, 9, 2, 3, 8, 1, 2, 3]).propose(2) == (7, 9)
    assert NgramProposer([2, 3, 7, 2, 3, 8, 2, 3]).propose(1) == (8,)
    assert NgramProposer([5, 6, 5, 6]).propose(5) == (5, 6, 5, 6, 5)
    assert NgramProposer([1, 2, 3]).chances(7) == NgramProposer([1]).chances(7) == []


def test_the_ngram_proposer_learns_how_far_to_trust_a_match():
    misleading = [token for n in range(40) for token in (1, 2, 100 + n)] + [1, 2]
    copied = [token for n in range(40) for token in (100 + n, 200 + n, 300 + n, 400 + n)]
    echoes = [token for n in range(40) for token in (100 + n, 200 + n, 300 + n)][:-1]
    wary, trusting = NgramProposer(misleading[:3]), NgramProposer(copied)
    wary.follow(misleading)
    trusting.follow(copied + echoes)
    assert wary.chances(1)[0] < 0.05
    assert trusting.chances(1)[0] > 0.9
