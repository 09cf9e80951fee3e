"""Stop strings, banned phrases and grammars are the answer's, and a budget ends the reasoning before it."""

import pytest

from fireside.engine_api.messages import Reasoning
from tests.engine.harness import ask, random_prompt

OPEN, END = 300, (301, 302)


@pytest.fixture
def engine(start, backend):
    return start(backend)


def letter(engine, text):
    (token,) = engine.tokenizer.encode(text, add_bos=False)
    return token


def only_a(engine, **settings):
    settings = {"max_tokens": 30, "logit_bias": {letter(engine, "a"): 50.0}} | settings
    return ask(engine, random_prompt(9), **settings)


@pytest.mark.parametrize("budget", [0, 1, 13])
def test_the_budget_closes_the_reasoning_once_and_the_reply_goes_on(engine, budget):
    a, answer = letter(engine, "a"), only_a(engine, reasoning=Reasoning(end=END, budget=budget), banned_tokens=END)
    assert answer.tokens == [a] * budget + [*END] + [a] * (28 - budget)
    assert answer.text == engine.tokenizer.decode(answer.tokens)


def test_an_end_that_the_model_has_begun_is_completed(engine):
    answer = only_a(engine, reasoning=Reasoning(end=END, budget=3), logit_bias={END[0]: 50.0}, max_tokens=5)
    assert answer.tokens == [END[0], END[0], *END, END[0]]


def test_stop_strings_and_banned_phrases_wait_for_the_answer(engine):
    reasoning = Reasoning(end=END, budget=10)
    thought = engine.tokenizer.decode([letter(engine, "a")] * 10 + [*END])
    stopped = only_a(engine, reasoning=reasoning, stop=("aaa",))
    assert (stopped.text, stopped.reason) == (thought, "stop")
    banned = only_a(engine, reasoning=reasoning, banned_phrases=("aa",))
    assert banned.text.startswith(thought)
    assert "aa" not in banned.text.removeprefix(thought)


def test_a_reply_that_does_not_open_its_reasoning_is_all_answer(engine):
    reasoning = Reasoning(start=(OPEN,), end=END, budget=2)
    assert only_a(engine, reasoning=reasoning).text == "a" * 30
    assert only_a(engine, reasoning=reasoning, stop=("aaa",)).text == ""


@pytest.mark.parametrize("opens", [True, False])
def test_a_grammar_holds_only_the_answer(engine, opens):
    a, reasoning = letter(engine, "a"), Reasoning(start=(OPEN, 303), end=END, budget=6)
    biases = {a: 90.0, OPEN: 45.0 if opens else -45.0}
    answer = only_a(engine, reasoning=reasoning, grammar='start: "yes"', logit_bias=biases, ignore_eos=False)
    thought = [OPEN, 303, a, a, a, a, *END] if opens else []
    assert answer.tokens[: len(thought)] == thought
    assert (engine.tokenizer.decode(answer.tokens[len(thought) :]), answer.reason) == ("yes", "stop")


@pytest.mark.parametrize("opens", [True, False])
def test_an_answer_under_a_grammar_may_begin_as_the_reasoning_does(engine, opens):
    y, x = letter(engine, "y"), letter(engine, "x")
    reasoning, biases = Reasoning(start=(y, x), end=END, budget=2), {x: 45.0 if opens else -45.0}
    answer = only_a(engine, reasoning=reasoning, grammar='start: "yes"', logit_bias=biases | {y: 9.0}, ignore_eos=False)
    thought = [y, x, *END] if opens else []
    assert answer.tokens[: len(thought)] == thought
    assert (engine.tokenizer.decode(answer.tokens[len(thought) :]), answer.reason) == ("yes", "stop")
