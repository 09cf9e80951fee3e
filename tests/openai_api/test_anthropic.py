"""/v1/messages through Anthropic's client, with every answer and event checked against that client's types."""

import json

import anthropic
import jsonschema
import pydantic
import pytest
import requests
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

from tests.openai_api.models import UNTHINKING, WORDS, marker
from tests.openai_api.wire import CITY, HELLO, TOOLS, anthropic_client

OWN_TOOLS = [{"name": "weather", "description": "The forecast.", "input_schema": CITY}, {"name": "clock"}]
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
THOUGHTFUL = {
    "thinking": {"type": "adaptive"},
    "temperature": 5,
    "max_tokens": 2000,
    "logit_bias": dict.fromkeys([*WORDS, marker("</think>")], 100),
}


def arguments(messages=HELLO, logit_bias=WORDS, temperature=None, **fields):
    extra = {"seed": 1, "logit_bias": logit_bias, "temperature": temperature}
    return {"model": "any", "messages": messages, "max_tokens": 8, "extra_body": extra} | fields


def create(caller, *messages, **fields):
    raw = anthropic_client(caller.server).messages.with_raw_response.create(**arguments(*messages, **fields))
    return Message.model_validate_json(raw.http_response.text, strict=True)


def count(caller, messages=HELLO, **fields):
    return anthropic_client(caller.server).messages.count_tokens(model="any", messages=messages, **fields).input_tokens


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def gist(message):
    return [block.model_dump(include={"type", "text", "thinking", "name", "input"}) for block in message.content]


def test_a_message_is_the_chat_completion_of_the_same_messages(either):
    chat = either.chat([{"role": "system", "content": "Be brief."}, *HELLO], reasoning_effort="none")
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    message = create(either, system=system)
    assert (message.content[0].text, message.stop_reason) == (chat.choices[0].message.content, "max_tokens")
    assert prompt_tokens(message) == chat.usage.prompt_tokens == count(either, system=system)
    assert (message.usage.input_tokens, message.usage.output_tokens) == (1, 8)


@pytest.mark.parametrize(
    ("fields", "kinds", "reason"),
    [
        ({}, {"text"}, "max_tokens"),
        (
            THOUGHTFUL | {"output_config": {"format": {"type": "json_schema", "schema": CITY}}},
            {"thinking", "text"},
            "end_turn",
        ),
        (THOUGHTFUL | {"tools": OWN_TOOLS, "tool_choice": {"type": "any"}}, {"thinking", "tool_use"}, "tool_use"),
    ],
)
def test_the_client_puts_a_stream_together_as_the_unstreamed_message(tagged, fields, kinds, reason):
    whole, messages = create(tagged, **fields), anthropic_client(tagged.server).messages
    assert ({block.type for block in whole.content}, whole.stop_reason) == (kinds, reason)
    with messages.stream(**arguments(**fields)) as stream:
        streamed = stream.get_final_message()
    assert (gist(streamed), streamed.stop_reason) == (gist(whole), reason)
    assert (prompt_tokens(streamed), streamed.usage.output_tokens) == (prompt_tokens(whole), whole.usage.output_tokens)
    events = messages.create(stream=True, **arguments(**fields))
    steps = [EVENT.validate_python(event.to_dict(), strict=True).type.removeprefix("content_") for event in events]
    blocks = ["block_start", "block_stop"] * len(whole.content)
    assert [step for step in steps if step != "block_delta"] == [
        "message_start",
        *blocks,
        "message_delta",
        "message_stop",
    ]


def test_calls_and_results_make_the_chat_completions_prompt(tagged):
    first = create(tagged, tools=OWN_TOOLS, tool_choice={"type": "tool", "name": "weather"}, **THOUGHTFUL)
    call = first.content[-1]
    jsonschema.validate(call.input, CITY)
    answer = [{"type": "tool_result", "tool_use_id": call.id, "content": "9"}, {"type": "text", "text": "So?"}]
    history = [*HELLO, {"role": "assistant", "content": first.content}, {"role": "user", "content": answer}]
    past = {"id": call.id, "function": {"name": "weather", "arguments": json.dumps(call.input)}}
    same = [*HELLO, {"role": "assistant", "tool_calls": [past]}]
    same += [{"role": "tool", "tool_call_id": call.id, "content": "9"}, {"role": "user", "content": "So?"}]
    chat = tagged.chat(same, tools=TOOLS, max_tokens=8, logit_bias=WORDS, reasoning_effort="none")
    second = create(tagged, history, tools=OWN_TOOLS)
    assert (prompt_tokens(second), second.content[0].text) == (
        chat.usage.prompt_tokens,
        chat.choices[0].message.content,
    )
    answer[0]["is_error"] = True
    assert count(tagged, history, tools=OWN_TOOLS) > prompt_tokens(second)


def test_the_model_thinks_only_if_asked_and_within_its_budget(tagged):
    assert [block.type for block in create(tagged, logit_bias=WORDS | {marker("<think>"): 100}).content] == ["text"]
    message = create(tagged, thinking={"type": "enabled", "budget_tokens": 3}, logit_bias={261: 100})
    assert (message.content[0].thinking, message.content[1].type) == ("the the the", "text")


@pytest.mark.parametrize("tools", [[], OWN_TOOLS])
def test_the_stop_sequence_is_named(tagged, tools):
    message = create(tagged, stop_sequences=["never", "e the"], logit_bias={261: 100}, tools=tools)
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (" th", "stop_sequence", "e the")


def test_a_call_cut_short_has_no_input(tiny):
    asked = {"tools": OWN_TOOLS, "tool_choice": {"type": "tool", "name": "weather"}, "logit_bias": UNTHINKING}
    cut = create(tiny, max_tokens=create(tiny, max_tokens=2000, **asked).usage.output_tokens - 18, **asked)
    assert (cut.stop_reason, cut.content[0].input) == ("max_tokens", {})


def test_a_billing_header_does_not_defeat_the_cache(tiny):
    for stamp in "a5145", "ef01a":
        message = create(tiny, system=f"x-anthropic-billing-header: cc_version=2.1; cch={stamp};Be a friend.")
    assert (message.usage.input_tokens, prompt_tokens(message)) == (1, count(tiny, system="Be a friend."))


def test_refusals_have_anthropics_shape(either):
    url, asked = f"{either.server.url}/v1/messages", {"messages": HELLO, "max_tokens": 1, "stream": True}
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": ""}}
    bodies = [
        {"messages": []},
        {"messages": [{"role": "user", "content": [pdf]}]},
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"tools": OWN_TOOLS, "tool_choice": {"type": "tool", "name": "other"}},
        {"logit_bias": {"99999": 1}},
    ]
    refusals = [
        *((400, "invalid_request_error", requests.post(url, json=asked | body)) for body in bodies),
        (400, "invalid_request_error", requests.post(url, data=b"{")),
        (403, "permission_error", requests.post(url, json=asked, headers={"Host": "other.test"})),
        (404, "not_found_error", requests.post(f"{url}/batches", json={})),
    ]
    for status, kind, refused in refusals:
        assert (refused.status_code, ErrorResponse.model_validate_json(refused.text).error.type) == (status, kind)


def test_a_prompt_past_the_context_is_counted_but_not_answered(talker):
    long = [{"role": "user", "content": "word " * 2000}]
    assert 2000 < count(talker, long) < 2100
    with pytest.raises(anthropic.BadRequestError, match="maximum context length"):
        create(talker, long)


def test_a_last_message_of_the_assistants_is_continued(talker):
    begun = [{"role": "user", "content": "What is the capital of France?"}]
    begun += [{"role": "assistant", "content": "The capital of France is"}]
    assert create(talker, begun, logit_bias={}, temperature=0).content[0].text.startswith(" Paris")


@pytest.mark.parametrize("stream", [False, True])
def test_the_clients_tool_runner_works_on_a_real_model(talker, stream):
    @anthropic.beta_tool
    def get_temperature(city: str) -> str:
        """The temperature in a city."""
        runner.set_messages_params(lambda asked: asked | {"tool_choice": {"type": "none"}})
        return f"It is 17 degrees in {city}."

    question = [{"role": "user", "content": "What is the temperature in Oslo?"}]
    asked = arguments(question, {}, 0, max_tokens=40, tool_choice={"type": "any", "disable_parallel_tool_use": True})
    runner = anthropic_client(talker.server).beta.messages.tool_runner(tools=[get_temperature], stream=stream, **asked)
    last = runner.until_done().content[0].text
    assert ("17" in last, "Oslo" in last) == (True, True)
