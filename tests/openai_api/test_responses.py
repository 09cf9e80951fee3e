"""/v1/responses through the official client, with every answer and event checked against that client's types."""

import json

import jsonschema
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.openai_api.models import UNTHINKING, WORDS, marker
from tests.openai_api.wire import CITY, HELLO, TOOLS

FUNCTIONS = [{"type": "function", **tool["function"]} for tool in TOOLS]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
THOUGHTFUL = {
    "reasoning": {"effort": "high"},
    "temperature": 5,
    "max_output_tokens": 2000,
    "logit_bias": dict.fromkeys([*WORDS, marker("</think>")], 100),
}


class Place(pydantic.BaseModel):
    city: str


def arguments(input="Hello", logit_bias=WORDS, **fields):
    extra = {"seed": 1, "logit_bias": logit_bias}
    return {"model": "any", "input": input, "max_output_tokens": 8, "extra_body": extra} | fields


def respond(caller, *input, **fields):
    raw = caller.client.responses.with_raw_response.create(**arguments(*input, **fields))
    return Response.model_validate_json(raw.text, strict=True)


def gist(response):
    return [item.model_dump(include={"type", "status", "content", "name", "arguments"}) for item in response.output]


def test_a_response_is_the_chat_completion_of_the_same_messages(either):
    chat = either.chat([{"role": "system", "content": "Be brief."}, *HELLO])
    response = respond(either, instructions="Be brief.", metadata={"a": "b"})
    assert (response.output_text, response.metadata) == (chat.choices[0].message.content, {"a": "b"})
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (chat.usage.prompt_tokens, 8)


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        ({}, {"message"}),
        (
            THOUGHTFUL | {"text": {"format": {"type": "json_schema", "name": "a", "schema": CITY}}},
            {"reasoning", "message"},
        ),
        (THOUGHTFUL | {"tools": FUNCTIONS, "tool_choice": "required"}, {"reasoning", "function_call"}),
    ],
)
def test_a_streams_events_add_up_to_the_unstreamed_response(tagged, fields, kinds):
    whole = respond(tagged, **fields)
    assert {item.type for item in whole.output} == kinds
    stream = tagged.client.responses.create(stream=True, **arguments(**fields))
    events = [EVENT.validate_python(event.to_dict(), strict=True) for event in stream]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{whole.status}")
    assert gist(events[-1].response) == gist(whole)
    for index, item in enumerate(events[-1].response.output):
        added, *middle, done = [event for event in events if getattr(event, "output_index", None) == index]
        assert (added.item.id, added.item.status, done.item) == (item.id, "in_progress", item)
        assert {event.item_id for event in middle} == {item.id}
        text = item.arguments if item.type == "function_call" else item.content[0].text
        assert "".join(event.delta for event in middle if event.type.endswith(".delta")) == text


def test_a_history_resent_referred_to_or_continued_is_the_chat_completions_prompt(tagged):
    asked = [{"role": "user", "content": "Howdy"}]  # its own: a block that is copied from a longer page is not cached
    choice = {"type": "function", "name": "weather"}
    first = respond(tagged, asked, tools=FUNCTIONS, tool_choice=choice, **THOUGHTFUL)
    thought, call = first.output
    jsonschema.validate(json.loads(call.arguments), CITY)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "9"}
    references = [{"type": "item_reference", "id": thought.id}, {"id": call.id}]
    answers = [
        respond(tagged, [*asked, *first.output, result], tools=FUNCTIONS),
        respond(tagged, [*asked, *references, result], tools=FUNCTIONS),
        respond(tagged, [result], tools=FUNCTIONS, previous_response_id=first.id),
    ]
    past = {"id": call.call_id, "function": {"name": "weather", "arguments": call.arguments}}
    history = [*asked, {"role": "assistant", "tool_calls": [past]}]
    history += [{"role": "tool", "tool_call_id": call.call_id, "content": "9"}]
    chat = tagged.chat(history, tools=TOOLS, max_tokens=8, logit_bias=WORDS)
    expected = chat.usage.prompt_tokens, chat.choices[0].message.content
    assert {(each.usage.input_tokens, each.output_text) for each in answers} == {expected}
    with pytest.raises(openai.BadRequestError, match="refers to it twice"):
        respond(tagged, references * 2)
    third = respond(tagged, tools=FUNCTIONS, previous_response_id=answers[-1].id)
    assert third.usage.input_tokens_details.cached_tokens >= answers[-1].usage.total_tokens - 1


def test_only_a_stored_response_can_be_fetched_or_continued(tiny):
    kept, unkept, responses = respond(tiny), respond(tiny, store=False), tiny.client.responses
    assert responses.retrieve(kept.id).output_text == kept.output_text
    responses.delete(kept.id)
    for gone in kept, unkept:
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(gone.id)
        with pytest.raises(openai.BadRequestError, match="Send the whole conversation") as refusal:
            respond(tiny, previous_response_id=gone.id)
        assert (refusal.value.code, refusal.value.param) == ("previous_response_not_found", "previous_response_id")


def test_a_call_cut_short_is_incomplete(tiny):
    asked = {"tools": FUNCTIONS, "tool_choice": {"type": "function", "name": "weather"}, "logit_bias": UNTHINKING}
    length = respond(tiny, max_output_tokens=2000, **asked).usage.output_tokens
    cut = respond(tiny, max_output_tokens=length - 18, **asked)
    assert (cut.status, [item.status for item in cut.output]) == ("incomplete", ["incomplete"])


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"input": []}, "input", "nothing to answer"),
        ({"input": [{"role": "user"}]}, "input", "role and content"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input", "input_file"),
        ({"input": [{"type": "item_reference", "id": "msg_0_0"}]}, "input[0].id", "not found"),
        ({"input": "word " * 10**6}, "input", "maximum context length"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type", "must be 'function'"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "colour"}}}}, "text.format", "colour"),
        ({"background": True}, "background", "not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_by_its_own_field(tiny, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as refusal:
        respond(tiny, stream=True, **fields)
    assert refusal.value.param == param


def test_the_clients_tool_loop_and_parser_work_on_a_real_model(talker):
    responses, asked = talker.client.responses, {"model": "any", "temperature": 0, "max_output_tokens": 40}
    parsed = responses.parse(input="What is the capital of France?", text_format=Place, **asked)
    assert parsed.output_parsed == Place(city="Paris")
    tool = openai.pydantic_function_tool(Place, name="get_temperature", description="The temperature in a city.")
    calling = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
    with responses.stream(input="What is the temperature in Oslo?", **calling, **asked) as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert call.parsed_arguments == Place(city="Oslo")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is 17 degrees in Oslo."}
    assert "17" in responses.create(input=[result], previous_response_id=first.id, **asked).output_text
