"""A random model says nothing sensible, so whatever is valid here is the grammar's doing."""

import json

import pytest

from fireside.errors import OptionError
from tests.engine.harness import ask, random_prompt, send

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 5}, "age": {"type": "integer", "minimum": 1, "maximum": 99}},
    "required": ["name", "age"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_flexible": False},
}
JSON = f"start: %json {json.dumps(SCHEMA)}"


def held_to(engine, grammar, seed):
    return ask(engine, random_prompt(9), grammar=grammar, seed=seed, temperature=2, max_tokens=200, ignore_eos=False)


def test_a_reply_follows_a_schema(start, backend):
    engine = start(backend)
    for seed in range(5):
        answer = held_to(engine, JSON, seed)
        person = json.loads(answer.text)
        assert (list(person), answer.reason) == (["name", "age"], "stop")
        assert 1 <= person["age"] <= 99


def test_every_choice_can_be_made_even_where_names_share_a_prefix_or_are_not_latin(start):
    engine, names = start(), ["Ann:", "Anna:", "美咲:", "Ярослав:"]
    grammar = "start: " + " | ".join(json.dumps(name, ensure_ascii=False) for name in names)
    assert {held_to(engine, grammar, seed).text for seed in range(60)} == set(names)


def test_a_draft_model_does_not_lead_a_grammar_astray(start, tiny, monkeypatch):
    monkeypatch.setattr("fireside.engine.speculative.speculator.DRAFT_OVERHEAD", {"cpu": -0.5})
    plain, drafted = start(speculate=False), start(draft=str(tiny))
    for seed in range(5):
        assert held_to(drafted, JSON, seed).text == held_to(plain, JSON, seed).text


@pytest.mark.parametrize("grammar", ["start: (", 'start: %json {"type": "colour"}', ""])
def test_a_bad_grammar_is_refused_at_once(start, grammar):
    with pytest.raises(OptionError, match="cannot be held to this grammar"):
        send(start(), [5], grammar=grammar)
