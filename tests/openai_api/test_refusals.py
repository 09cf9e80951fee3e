import json
import re

import openai
import pytest
import requests
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai.types import ErrorObject

from fireside.engine_api.settings import Sampling
from fireside.server.api.anthropic.requests import MessagesRequest
from fireside.server.api.llama_cpp.requests import LlamaRequest
from fireside.server.api.openai.requests import ChatRequest, CompletionRequest
from fireside.server.api.responses.requests import ResponseRequest
from tests.openai_api.wire import HELLO, SCHEMA_FORMAT, TOOLS

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
DEEP = json.loads('{"items": ' * 400 + "{}" + "}" * 400)


def problem_in(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert "\n" not in error["message"]
    return ErrorObject.model_validate(error, strict=True)


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": value}}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"messages": None}, "messages", "must be given"),
        ({"messages": []}, "messages", "at least 1 item"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role", "robot"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "needs content"),
        ({"messages": [{"role": "user", "content": [PICTURE]}]}, "messages", "cannot see pictures"),
        ({"messages": [{"role": "user", "content": [{"type": "file"}]}]}, "messages[0].content[0]", "not 'file'"),
        ({"modalities": ["audio"]}, "modalities[0]", "audio"),
        ({"functions": [{"name": "old"}]}, "functions", "Use tools"),
        ({"grammar": "root ::= a"}, "grammar", "Rule 'a' not found"),
        ({"guided_grammar": 'start: ("a"'}, "guided_grammar", "Expected token"),
        ({"structured_outputs": {"regex": "(?=a)"}}, "structured_outputs.regex", "look-around"),
        ({"structured_outputs": {"regx": "a"}}, "structured_outputs", "no constraint"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs", "no constraint"),
        ({"guided_json": "[]"}, "guided_json", "JSON object"),
        ({"guided_choice": ["a"], "regex": "b"}, "guided_choice", "regex and guided_choice both"),
        ({"regex": "b", "response_format": SCHEMA_FORMAT}, "regex", "Send one"),
        ({"structural_tag": "{}"}, "structural_tag", "not supported"),
        ({"mirostat_mode": 1}, "mirostat_mode", "Mirostat 2"),
        ({"n": 65}, "n", "at most 64"),
        ({"temperature": -1}, "temperature", "at least 0"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"logit_bias": {"word": 1}}, "logit_bias", "whole number"),
        ({"logit_bias": {"99999": 1}}, None, "ids end at"),
        ({"tool_choice": "required"}, "tool_choice", "without tools"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "tool_choice", "not among"),
        ({"tools": TOOLS * 2}, "tools", "same name"),
        ({"continue_final_message": True}, "continue_final_message", "assistant"),
        ({"chat_template_kwargs": {"messages": True}}, "chat_template_kwargs", "not a template's switch"),
        (schema({"type": "colour"}), "response_format", "colour"),
        (schema({"type": "array", "uniqueItems": True}), "response_format", "uniqueItems"),
        (schema({"description": "x" * 200_000}), "response_format", "longer than"),
        (schema(DEEP), "response_format", "cannot be enforced"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_chat_is_refused_by_its_field(tiny, fields, param, words, stream):
    body = {"messages": HELLO, "max_tokens": 1, "stream": stream} | fields
    refused = requests.post(f"{tiny.server.url}/v1/chat/completions", json=body)
    problem = problem_in(refused)
    assert (refused.status_code, problem.type, problem.param) == (400, "invalid_request_error", param)
    assert words in problem.message


@pytest.mark.parametrize(
    "fields",
    [
        {"suffix": "end"},
        {"best_of": 3},
        {"echo": True, "suffix": "end"},
        {"prompt": [1, "a"]},
        {"prompt": [[1], [99999]]},
        {"prompt": ["a"] * 33, "n": 2},
    ],
)
def test_a_bad_completion_is_refused_by_its_field(tiny, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        tiny.complete(**{"prompt": "Once"} | fields)
    assert refusal.value.param == next(iter(fields))


def test_refusals_from_outside_the_api_have_its_shape(either):
    url = f"{either.server.url}/v1"
    refusals = [
        (404, requests.post(f"{url}/moderations", json={})),
        (405, requests.get(f"{url}/chat/completions")),
        (403, requests.get(f"{url}/models", headers={"Host": "other.test"})),
        (413, requests.post(f"{url}/completions", data=b" " * (2**23 + 1), timeout=20)),
        *((400, requests.post(f"{url}/completions", data=data)) for data in (b"", b"[]", b"{", b"\xff", b"[" * 10**5)),
    ]
    for status, refused in refusals:
        assert (refused.status_code, problem_in(refused).type) == (status, "invalid_request_error")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context_is_refused_before_any_chunk(talker, stream):
    asks = [{"prompt": [5] * 512}, {"prompt": "word " * 10**6}]
    asks += [{"messages": [{"role": "user", "content": "word " * count}]} for count in (500, 10**6)]
    for asked in asks:
        route = talker.client.completions if "prompt" in asked else talker.client.chat.completions
        with pytest.raises(openai.BadRequestError) as refusal:
            route.create(model="any", stream=stream, **asked)
        assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", *asked)


CALL = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
RICH = {
    "v1/chat/completions": {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}], "name": "Ann"},
            {"role": "assistant", "content": "So", "reasoning_content": "Hm", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "a", "content": "9"},
        ],
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": SCHEMA_FORMAT,
    },
    "v1/completions": {"prompt": ["Once", [5, 6]], "echo": True, "logprobs": 1, "logit_bias": {"5": 1}},
    "v1/responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
            {"type": "function_call", "call_id": "a", **CALL["function"]},
            {"type": "function_call_output", "call_id": "a", "output": "9"},
        ],
        "tools": [{"type": "function", **TOOLS[0]["function"]}],
        "text": {"format": {"type": "json_object"}},
    },
    "v1/messages": {
        "system": [{"type": "text", "text": "Hi"}],
        "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "clock", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "9"}]},
        ],
        "tools": [{"name": "clock"}],
        "thinking": {"type": "enabled", "budget_tokens": 1},
    },
    "completion": {"prompt": "Once", "logit_bias": [[5, False], ["a", 1]], "repeat_last_n": -1, "min_p": 0.1},
}
ENDINGS = r'\[DONE\]|message_stop|response\.(in)?complete|"stop":true|invalid_request_error|invalid_prompt'
SHAPES = ChatRequest, CompletionRequest, ResponseRequest, MessagesRequest, LlamaRequest, Sampling
NAMES = sorted({name for shape in SHAPES for name in shape.__struct_fields__})
TEXTS = st.sampled_from(["", "tool", "assistant", "auto", "none", "object", "<|im_end|>", "\ud800", "{}", "-1"])
NUMBERS = st.sampled_from([-1, 0, 1, 2, 20, 2**24, 2**63, 10**400, 1e-320, 0.5, 1e308, float("nan"), float("inf")])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS | st.sampled_from(NAMES), inner, max_size=2),
    max_leaves=3,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=500, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_request_gives_a_500(servers, data):
    path = data.draw(st.sampled_from(sorted(RICH)))
    body = json.loads(json.dumps(RICH[path] | {"stream": data.draw(st.booleans())}))
    for _ in range(data.draw(st.integers(1, 2))):
        holder, key = data.draw(st.sampled_from([*places(body), *((body, name) for name in NAMES)]))
        holder[key] = data.draw(VALUES)
    for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        if body.get(name) in (None, -1, 2**24):
            body[name] = 3
    server = servers[data.draw(st.sampled_from(["gevent", "eventlet"]))]
    response = requests.post(f"{server.url}/{path}", data=json.dumps(body), timeout=60)
    assert response.status_code in (200, 400), response.text
    if response.status_code == 400:
        problem_in(response)
    elif body["stream"]:
        last = response.text.removesuffix("\n\n").rpartition("\n\n")[2]
        assert re.search(ENDINGS, last), last
