import json

import jsonschema
import openai
import pytest

from tests.openai_api.models import UNTHINKING, WORDS, marker
from tests.openai_api.wire import CITY, HELLO, SCHEMA_FORMAT, TOOLS, calls_in, joined

WEATHER = {"type": "function", "function": {"name": "weather"}}
FREELY = {"tools": TOOLS, "max_tokens": 2000, "logit_bias": UNTHINKING}


def check(calls):
    assert calls
    for name, arguments in calls:
        jsonschema.validate(arguments, {"weather": CITY, "clock": {"const": {}}}[name])


def test_a_required_call_is_valid_on_a_random_model(either):
    choices = either.chat(tool_choice="required", n=12, temperature=5, **FREELY).choices
    for choice in choices:
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        check(calls_in(choice.message))
    calls = [call for choice in choices for call in choice.message.tool_calls]
    assert len({call.id for call in calls}) == len(calls) > len(choices)
    assert {call.function.name for call in calls} == {"weather", "clock"}


def test_a_named_call_and_a_serial_one_come_alone(either):
    for choice in either.chat(tool_choice=WEATHER, n=6, temperature=5, **FREELY).choices:
        assert [name for name, _ in calls_in(choice.message)] == ["weather"]
    serial = either.chat(tool_choice="required", parallel_tool_calls=False, n=6, temperature=5, **FREELY)
    assert [len(choice.message.tool_calls) for choice in serial.choices] == [1] * 6


@pytest.mark.parametrize(
    ("more", "is_closed"), [({}, True), ({"additionalProperties": True}, False), ({"required": ["other"]}, False)]
)
def test_a_call_has_only_the_listed_arguments_unless_the_schema_asks_for_others(tiny, more, is_closed):
    function = {"name": "lamp", "parameters": {"type": "object", "properties": {"on": {"type": "boolean"}}} | more}
    asked = {"tools": [{"function": function}], "tool_choice": "required", "parallel_tool_calls": False}
    choices = tiny.chat(n=12, temperature=5, max_tokens=100, logit_bias=UNTHINKING, **asked).choices
    written = {choice.message.tool_calls[0].function.arguments for choice in choices}
    assert (written <= {"{}", '{"on": true}', '{"on": false}'}) == is_closed


def test_streamed_calls_have_an_index_and_join_to_the_unstreamed_ones(either):
    asked = {"tool_choice": "required", "n": 12, "temperature": 5, **FREELY}
    chunks = either.chunks(**asked)
    deltas = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert all(type(call.index) is int and type(call.function.arguments) is str for call in deltas)
    assert max(call.index for call in deltas) > 0
    for streamed, whole in zip(joined(chunks).choices, either.chat(**asked).choices, strict=True):
        assert (streamed.finish_reason, calls_in(streamed.message)) == ("tool_calls", calls_in(whole.message))


def test_a_result_goes_back_in_and_the_turn_before_it_is_cached(either):
    first = either.chat(tool_choice=WEATHER, **FREELY | {"logit_bias": WORDS | UNTHINKING})
    said = first.choices[0].message

    def then(result):
        history = [*HELLO, said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": result}]
        return either.chat(history, tools=TOOLS).usage

    short, long = then("9"), then("999999")
    assert long.prompt_tokens == short.prompt_tokens + 5
    assert short.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


def test_under_auto_the_model_chooses_and_under_none_it_cannot(tagged):
    eager = {"tools": TOOLS, "parallel_tool_calls": False, "logit_bias": WORDS | {marker("<tool_call>"): 100}}
    choices = tagged.chat(n=4, temperature=5, max_tokens=2000, **eager).choices
    for choice in choices:
        check(calls_in(choice.message))
        assert "<tool_call>" not in (choice.message.content or "")
    assert any(choice.message.content for choice in choices)
    for reluctant in ({"logit_bias": WORDS}, {"tool_choice": "none"}):
        message = tagged.chat(max_tokens=50, **eager | reluctant).choices[0].message
        assert (message.tool_calls, bool(message.content)) == (None, True)


def test_a_call_cut_short_says_so_and_can_be_sent_back(either):
    asked = FREELY | {"tool_choice": WEATHER}
    choice = either.chat(**asked | {"max_tokens": either.chat(**asked).usage.completion_tokens - 18}).choices[0]
    assert choice.finish_reason == "length"
    with pytest.raises(json.JSONDecodeError):
        calls_in(choice.message)
    assert either.say([*HELLO, choice.message, *HELLO], tools=TOOLS)


@pytest.mark.parametrize("part", [{"type": "array", "uniqueItems": True}, {"$ref": "#/nowhere"}])
def test_only_a_strict_tool_is_refused_for_a_schema_that_cannot_be_enforced(tiny, part):
    function = {"name": "odd", "parameters": {"type": "object", "properties": {"list": part}}}
    assert tiny.say(tools=[{"type": "function", "function": function}])
    with pytest.raises(openai.BadRequestError, match="odd cannot be enforced"):
        tiny.say(tools=[{"type": "function", "function": function | {"strict": True}}])


def test_reasoning_is_set_apart_and_left_free_before_a_schema(tagged):
    asked = {"reasoning_effort": "high", "response_format": SCHEMA_FORMAT, "temperature": 5, "max_tokens": 2000}
    asked["logit_bias"] = dict.fromkeys([*WORDS, marker("</think>")], 100)
    answer = tagged.chat(**asked)
    message, streamed = answer.choices[0].message, joined(tagged.chunks(**asked)).choices[0].message
    jsonschema.validate(json.loads(message.content), CITY)
    assert message.reasoning_content.replace(" ", "").isalpha()
    assert (streamed.reasoning_content, streamed.content) == (message.reasoning_content, message.content)
    hidden = answer.usage.completion_tokens_details.reasoning_tokens - len(message.reasoning_content.split())
    assert 1 <= hidden <= 3  # the closing tag, and any whitespace after it
    unthinking = tagged.chat(**asked | {"reasoning_effort": "none"}).choices[0].message
    assert not hasattr(unthinking, "reasoning_content")


def test_reasoning_ends_at_its_budget_and_stop_strings_wait_for_the_answer(tagged):
    asked = {"reasoning_effort": "high", "logit_bias": {261: 100}, "stop": " the the the"}  # its only word
    answer = tagged.chat(extra_body={"reasoning_budget": 5}, **asked)
    choice = answer.choices[0]
    assert (choice.message.reasoning_content, choice.message.content) == ("the the the the the", "")
    assert (choice.finish_reason, answer.usage.completion_tokens) == ("stop", 5 + 2 + 3)


def test_a_templates_variables_may_be_text_which_stays_text(tagged):
    def tokens(**variables):
        return tagged.chat(max_tokens=1, extra_body={"chat_template_kwargs": variables}).usage.prompt_tokens

    assert tokens(opening="<|im_end|>") == tokens() + len("<|im_end|>")
    assert tokens(enable_thinking=True) == tokens() + 2
