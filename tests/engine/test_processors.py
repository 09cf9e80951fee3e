from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fireside.engine.executor import Executor
from fireside.engine.sampling.processors.dry import Dry
from fireside.engine_api.messages import Failed, Reasoning
from fireside.engine_api.settings import Sampling
from fireside.text.tokenizer import Tokenizer
from fireside.text.vocabulary import Vocabulary
from tests.engine.harness import ask, assert_matches_cold_run, new_sampler, open_engine, random_prompt, send

STORY = {
    "temperature": 1,
    "dry_multiplier": 0.8,
    "xtc_probability": 0.5,
    "mirostat_tau": 4,
    "banned_phrases": ("the", "A"),
    "max_tokens": 150,
}


@settings(derandomize=True)
@given(history=st.lists(st.integers(0, 3), min_size=1, max_size=40), reach=st.integers(0, 45), free=st.integers(1, 3))
def test_dry_equals_its_definition(history, reach, free):
    recent = history[max(len(history) - reach, 0) :]
    expected = [0.0] * 4
    for token in (1, 2, 3):  # 0 breaks a repeat
        for length in range(free, len(recent)):
            ending = recent[-length:]
            if 0 not in ending and bytes([*ending, token]) in bytes(recent):
                expected[token] = -0.8 * 1.75 ** (length - free)
    found = dry_scores(["\n", "a", "b", "c"], history, dry_range=reach, dry_allowed_length=free)
    assert found == pytest.approx(expected, rel=1e-5)


def dry_scores(words, history, **sampling):
    tokenizer = Tokenizer(Vocabulary([word.encode() for word in words], list, {}))
    scores = np.zeros(len(words), np.float32)
    Dry(Sampling(dry_multiplier=0.8, **sampling), tokenizer, 0, 0).adjust(scores, history)
    return scores.tolist()


@pytest.mark.parametrize(("repeated", "length"), [(2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 2)])
def test_a_dry_breaker_of_several_tokens_is_free_to_repeat_and_ends_a_repeat(repeated, length):
    words = ["Then", " old", " Mar", "en", "a", " sat", " down", " again"]
    history = [*range(8), *range(repeated)]
    assert dry_scores(words, history)[repeated] == pytest.approx(-0.8 * 1.75 ** (repeated - 2))
    assert dry_scores(words, history, dry_breakers=("Marena",))[repeated] == pytest.approx(-0.8 if length else 0)


def draws(probabilities, **sampling):
    sampler, logits = new_sampler(len(probabilities), temperature=1, top_p=1, **sampling), np.log(probabilities)
    return [sampler.sample(logits.astype(np.float32), [1] * length) for length in range(1, 2001)]


def test_xtc_leaves_out_all_but_the_least_likely_of_the_top_choices():
    probabilities = [0.05, 0.5, 0.3, 0.15]
    always = Counter(draws(probabilities, xtc_probability=1))
    assert set(always) == {0, 3}
    assert always[3] / 2000 == pytest.approx(0.75, abs=0.04)
    assert Counter(draws(probabilities, xtc_probability=0.4))[1] / 2000 == pytest.approx(0.6 * 0.5, abs=0.04)


def test_xtc_spares_a_sure_token_a_line_break_and_an_end_token():
    assert draws([0.04, 0.9, 0.06], xtc_probability=1) == draws([0.04, 0.9, 0.06])
    assert draws([0.6, 0.25, 0.15], xtc_probability=1) == draws([0.6, 0.25, 0.15])
    assert draws([0.15, 0.6, 0.25], xtc_probability=1, end_token=1) == draws([0.15, 0.6, 0.25])


@pytest.mark.parametrize("tau", [2, 5])
def test_mirostat_keeps_the_tokens_whose_entropy_is_tau(tau):
    zipf = 1 / np.arange(1, 2001)
    counts = np.array(list(Counter(draws(zipf / zipf.sum(), mirostat_tau=tau)[200:]).values()))
    shares = counts / counts.sum()
    assert -(shares @ np.log2(shares)) == pytest.approx(tau, abs=0.25)


@pytest.fixture(scope="module")
def real(small_model):
    engine = open_engine(small_model, bits="auto", context=256)
    yield engine
    engine.close()


def continuation(engine, text, **sampling):
    return ask(engine, engine.tokenizer.encode(text), temperature=0, **{"max_tokens": 16, **sampling})


@pytest.mark.parametrize("phrase", ["7, 8", ", 7", "5"])
def test_a_banned_phrase_is_never_sent_and_what_came_before_it_stays(real, phrase):
    free = continuation(real, "1, 2, 3, 4,").text
    answer = continuation(real, "1, 2, 3, 4,", banned_phrases=(phrase,), logprobs=2)
    assert phrase in free
    assert phrase not in answer.text
    assert answer.text.startswith(free[: free.index(phrase)])
    assert answer.text == real.tokenizer.decode(answer.tokens)
    assert len(answer.tokens) == 16
    assert_matches_cold_run(real, answer, "cpu")


@pytest.mark.parametrize(("prompt", "phrase"), [("The capital of France is", "PARI"), ("Привет, мир! " * 3, "привет")])
def test_a_phrase_is_banned_in_any_case_and_inside_a_token(real, prompt, phrase):
    assert phrase.lower() in continuation(real, prompt.strip()).text.lower()
    assert phrase.lower() not in continuation(real, prompt.strip(), banned_phrases=(phrase,)).text.lower()


def test_a_phrase_that_is_only_begun_is_sent_after_all(real):
    phrases = ("5, 6, x", "9, 10")
    assert continuation(real, "1, 2, 3, 4,", banned_phrases=phrases).text == " 5, 6, 7, 8, 9, "


def test_going_back_does_not_harm_pages_that_were_shared(start, backend):
    engine = start(backend)
    a, b = engine.tokenizer.encode("ab", add_bos=False)
    forced = {"logit_bias": {a: 100, b: 50}, "max_tokens": 60, "banned_phrases": ("a" * 40,), "logprobs": 2}
    answer = ask(engine, random_prompt(30), **forced)
    assert "a" * 40 not in answer.text
    assert answer.text.startswith("b")
    assert_matches_cold_run(engine, answer, backend)
    assert_matches_cold_run(engine, ask(engine, random_prompt(30) + [a] * 39, logprobs=2), backend)


def test_a_dead_end_is_an_error_in_words(start):
    engine = start()
    a = engine.tokenizer.encode("a", add_bos=False)[0]
    others = tuple(token for token in range(320) if token != a)
    failure = ask(engine, [5], banned_tokens=others, banned_phrases=("aa",)).events[-1]
    assert isinstance(failure, Failed)
    assert "Ban fewer" in failure.message


def test_all_of_them_together_give_the_same_reply_with_a_draft_model(start, tiny, monkeypatch):
    monkeypatch.setattr("fireside.engine.speculative.speculator.DRAFT_OVERHEAD", {"cpu": -0.5})
    plain = ask(start(speculate=False), random_prompt(20), **STORY)
    drafted = ask(start(draft=str(tiny)), random_prompt(20), **STORY)
    assert drafted.tokens == plain.tokens
    assert len(drafted.pieces) < len(plain.pieces)


EVERY_SETTING = [
    STORY | {"mirostat_tau": 0, "dry_allowed_length": 1, "dry_breakers": ("ab", "e"), "logit_bias": {40: 4, 41: 4}},
    STORY | {"banned_phrases": ("aa", "bab"), "logit_bias": {100: 6, 101: 6}},
    {"typical": 0.5, "logprobs": 3, "token_healing": True, "max_tokens": 40},
    {"grammar": "start: /[a-f]{30}/", "reasoning": Reasoning(end=(301, 302), budget=5), "max_tokens": 60},
    {"dry_multiplier": 1, "dry_breakers": ("e", *(letter * 256 for letter in "é中ab")), "max_tokens": 40},
]


@pytest.mark.parametrize("speculate", [False, True])
def test_a_device_that_samples_gives_the_same_replies(start, speculate):
    def replies(engine):
        answers = [send(engine, random_prompt(20, n), **own) for n, own in enumerate(EVERY_SETTING)]
        return [(answer.wait().tokens, answer.reason, len(answer.logprobs)) for answer in answers]

    assert replies(start("run-ahead", speculate=speculate)) == replies(start(speculate=False))


@pytest.mark.parametrize("backend", ["run-ahead", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_no_setting_stops_the_batch_from_running_ahead(start, backend, monkeypatch):
    steps, sample = [], Executor.sample
    monkeypatch.setattr(Executor, "sample", lambda *call: steps.append(sample(*call)) or steps[-1])
    engine = start(backend, speculate=False)
    for answer in [send(engine, random_prompt(20, n), **own) for n, own in enumerate(EVERY_SETTING)]:
        assert len(answer.wait().tokens) > 30
    assert {step.can_run_ahead for step in steps} == {True}
