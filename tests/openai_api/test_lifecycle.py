"""Hanging up, a full queue, and a model that goes away, under gevent and under eventlet."""

import json
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import anthropic
import jsonschema
import openai
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from fireside.chat.generation.admission import API_QUEUE, STARTED_CALLS
from fireside.engine.kv_cache.page_files import PageFiles
from fireside.server.api.raw_prompts import MAX_CHOICES
from tests.openai_api.models import WORDS
from tests.openai_api.wire import HELLO, TOOLS, Caller, anthropic_client, wordy
from tests.support.client import Chat
from tests.support.server import Server, wait_for
from tests.support.tiny import write_tiny_model

LONG = 50_000  # two such prompts fit in the cache, and three do not


def figures(server):
    families = text_string_to_metric_families(requests.get(f"{server.url}/metrics").text)
    return {
        " ".join([sample.name.removeprefix("fireside_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def wait_until(server, **wanted):
    wait_for(lambda: wanted.items() <= figures(server).items())


def begin(server, prompt, **fields):
    """A request that would never end, and whose answer nobody reads."""
    connection = HTTPConnection("127.0.0.1", server.port)
    body = {"prompt": prompt, "max_tokens": 2**24, "logit_bias": WORDS, **fields}
    connection.request("POST", "/v1/completions", json.dumps(body))
    return closing(connection)


def test_a_hang_up_stops_the_work_while_queued_reading_or_writing(either):
    server = either.server
    before = figures(server)
    with ExitStack() as running:
        for stream in (False, True):
            running.enter_context(begin(server, [5], stream=stream, n=2))
            running.enter_context(begin(server, [6 + stream] * LONG, stream=stream))
        wait_until(server, engine_running=6)
        with begin(server, [8] * LONG), begin(server, [9] * LONG, stream=True) as queued:
            assert b": place" in next(line for line in queued.getresponse() if line.startswith(b":"))
            wait_until(server, engine_running=6, engine_waiting=2)
        wait_until(server, engine_running=6, engine_waiting=0, open_replies=6)
    wait_until(server, engine_running=0, engine_active_tokens=0, open_replies=0)
    after = figures(server)
    assert 0 < after["engine_read_tokens_total"] - before["engine_read_tokens_total"] < LONG
    assert after["api_first_token_seconds_count"] == before["api_first_token_seconds_count"]  # none ran to its end


def test_a_full_queue_answers_429_and_holds_up_no_page(either):
    server, most = either.server, API_QUEUE.most_for_each
    with ExitStack() as running:
        for _ in range(most):  # more than the server has threads for its routes
            running.enter_context(begin(server, [5]))
        wait_until(server, open_replies=most, engine_running=STARTED_CALLS, engine_waiting=0)
        with pytest.raises(openai.RateLimitError, match="queue of API calls is full") as refusal:
            either.chat()
        assert (refusal.value.response.headers["Retry-After"], refusal.value.type) == ("5", "rate_limit_error")
        assert Chat(server).ask("Hello")["status"] == "length"
    wait_until(server, open_replies=0)
    assert len(either.chat(n=MAX_CHOICES).choices) == len(either.chat(n=MAX_CHOICES).choices) == MAX_CHOICES


def test_metrics_count_requests_and_replies(tiny):
    before = figures(tiny.server)
    tiny.chat(n=3)
    after, answered = figures(tiny.server), "api_requests_total /v1/chat/completions 200"
    assert after[answered] == before.get(answered, 0) + 1
    assert after["api_first_token_seconds_count"] == before["api_first_token_seconds_count"] + 3
    assert after["model_ready"] == 1
    wait_for(
        lambda: figures(tiny.server)["engine_generated_tokens_total"] >= before["engine_generated_tokens_total"] + 24
    )


def test_the_description_fits_what_is_sent_and_answered(tiny):
    url = f"{tiny.server.url}/v1"
    spec = requests.get(f"{url}/openapi.json").json()

    def check(value, content, media_type="application/json"):
        jsonschema.validate(value, content["content"][media_type]["schema"] | {"components": spec["components"]})

    check(requests.get(f"{url}/models").json(), spec["paths"]["/models"]["get"]["responses"]["200"])
    chat = {"messages": HELLO, "tools": TOOLS, "tool_choice": "required", "logprobs": True, "top_logprobs": 1}
    for path, body in (("/chat/completions", chat), ("/completions", {"prompt": "Once", "logprobs": 1})):
        operation, body = spec["paths"][path]["post"], body | {"max_tokens": 60, "min_p": 0.1}
        check(body, operation["requestBody"])
        with pytest.raises(jsonschema.ValidationError):
            check(body | {"min_p": 2}, operation["requestBody"])
        check(requests.post(url + path, json=body).json(), operation["responses"]["200"])
        check(requests.post(url + path, json={}).json(), operation["responses"]["default"])
        for line in requests.post(url + path, json=body | {"stream": True}).content.split(b"\n\n")[-8:-2]:
            check(json.loads(line.removeprefix(b"data: ")), operation["responses"]["200"], "text/event-stream")


def test_without_a_model_the_answer_is_503(servers):
    caller = wordy(server := servers["gevent"])
    model = server.api.get("/status")["model"]
    stream = caller.client.chat.completions.create(
        messages=HELLO, stream=True, **caller.defaults | {"max_tokens": None}
    )
    endless = {"model": "any", "stream": True, "extra_body": {"logit_bias": WORDS}}
    response = caller.client.responses.create(input="Hello", **endless)
    message = anthropic_client(server).messages.create(messages=HELLO, max_tokens=2**24, **endless)
    server.api.delete("/model")
    for each in stream, response, message:
        with pytest.raises((openai.APIError, anthropic.APIError), match="stopped before it had finished"):
            list(each)
    with pytest.raises(openai.InternalServerError, match="No model is loaded"):
        caller.chat()

    server.api.put("/model", {"model": model["name"], "options": model["options"]})
    with pytest.raises(openai.InternalServerError, match="is loading") as refusal:
        caller.chat()
    assert (refusal.value.status_code, refusal.value.response.headers["Retry-After"]) == (503, "5")
    wait_for(lambda: server.health() == 200, seconds=240)
    assert caller.say()


def test_a_prompt_leaves_pages_on_disk_only_if_it_may_be_stored_and_then_they_expire(tmp_path):
    model = write_tiny_model(tmp_path / "tiny")
    with Server(tmp_path / "data", model, "--threads", "1") as server:
        caller = Caller(server, max_tokens=1)
        caller.chat([{"role": "user", "content": "secret " * 40}], store=False)
        caller.complete([7] * 100, extra_body={"store": False})
        caller.complete([9] * 64)
    pages = [page for page, _ in PageFiles(tmp_path / "data" / "cache").scan()]
    assert [set(page.tokens) for page in pages] == [{9}] * 2
    assert all(0 < expiry - time.time() <= 24 * 3600 for page in pages for expiry in page.owners.values())
