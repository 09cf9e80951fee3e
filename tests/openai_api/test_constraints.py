"""Patterns, choices and grammars, on random models that would write anything."""

import json
import re

import jsonschema
import pytest

from tests.openai_api.models import UNTHINKING, WORDS, marker
from tests.openai_api.wire import CITY, TOOLS, calls_in, joined

DATE = r"\d{2}/\d{2} (am|pm)"
GBNF = 'root ::= two "/" two " " ("am" | "pm")  # a comment\ntwo ::= [0-9]{2}'
LARK = 'start: TWO "/" TWO " " ("am" | "pm")\nTWO: /[0-9]{2}/'
CHOICES = ["01/02 am", "03/04 pm"]
WILD = {"n": 6, "temperature": 5, "max_tokens": 200, "logit_bias": UNTHINKING}


@pytest.mark.parametrize(
    "fields",
    [
        {"structured_outputs": {"regex": DATE}},
        {"structured_outputs": {"choice": CHOICES}},
        {"structured_outputs": {"grammar": LARK}},
        {"guided_regex": f"^{DATE}$"},
        {"guided_choice": CHOICES},
        {"guided_grammar": GBNF},
        {"regex": DATE, "grammar": "", "json_schema": {}},
        {"grammar": GBNF, "grammar_string": GBNF},
        {"ebnf": GBNF},
        {"guided_grammar": f"?{LARK}"},
    ],
    ids=lambda fields: str(fields)[:34],
)
def test_every_answer_fits(either, fields):
    said = [choice.message.content for choice in either.chat(extra_body=fields, **WILD).choices]
    assert said == [choice.message.content for choice in joined(either.chunks(extra_body=fields, **WILD)).choices]
    written = [choice.text for choice in either.complete("When?", extra_body=fields, **WILD).choices]
    assert [text for text in said + written if not re.fullmatch(DATE, text, re.ASCII)] == []
    assert len(set(said + written)) > 1


@pytest.mark.parametrize(
    "fields",
    [
        {"structured_outputs": {"json": CITY}},
        {"guided_json": json.dumps(CITY)},
        {"json_schema": CITY},
        {"response_format": {"type": "json_object", "schema": CITY}},
    ],
)
def test_a_schema_goes_by_each_servers_name(tiny, fields):
    jsonschema.validate(json.loads(tiny.say(extra_body=fields, **WILD)), CITY)


def test_a_grammar_may_nest(tiny):
    choices = tiny.complete("(", extra_body={"grammar": 'root ::= "x" | "(" root ")"'}, **WILD | {"n": 16}).choices
    depths = [choice.text.count("(") for choice in choices]
    assert [choice.text for choice in choices] == ["(" * depth + "x" + ")" * depth for depth in depths]
    assert max(depths) > 1


def test_gbnf_may_have_a_rule_that_is_named_as_larks_root_is(tiny):
    grammar = 'root ::= start "\\" start"  # "start\nstart ::= [s] "tart"'
    assert tiny.complete("a", extra_body={"grammar": grammar}, **WILD).choices[0].text == 'start" start'


def test_gbnf_has_no_greedy_lexer(tiny):
    """One would take "ab" for the start of "abd", and not go back."""
    asked = {"grammar": 'root ::= "abd" | "a" "bc"', "banned_phrases": ["d"], "logit_bias": {}}
    assert tiny.complete("a", extra_body=asked).choices[0].text == "abc"


def test_reasoning_and_calls_stay_free(tagged):
    bias = dict.fromkeys([*WORDS, marker("</think>")], 100)
    asked = {"extra_body": {"guided_choice": CHOICES}, "max_tokens": 2000, "temperature": 5}
    message = tagged.chat(reasoning_effort="high", logit_bias=bias, **asked).choices[0].message
    assert (message.content in CHOICES, bool(message.reasoning_content)) == (True, True)
    eager = UNTHINKING | {marker("<tool_call>"): 100}
    assert calls_in(tagged.chat(tools=TOOLS, parallel_tool_calls=False, logit_bias=eager, **asked).choices[0].message)
