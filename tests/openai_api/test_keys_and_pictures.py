"""Every API on a shared server, whose model sees pictures."""

from contextlib import suppress

import anthropic
import openai
import pytest
import requests

from tests.openai_api.wire import HELLO, Caller, anthropic_client
from tests.support.people import House
from tests.support.server import wait_for
from tests.support.vision import blotches, data_url, file_of, write_seeing


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    write_seeing(model := tmp_path_factory.mktemp("seeing"), "smolvlm")
    with House(tmp_path_factory.mktemp("data"), model, "--threads", "1") as started:
        yield started
        assert "Traceback" not in started.output()


def ask_everywhere(house, key, text, **fields):
    chat = {"messages": [{"role": "user", "content": text}]}
    bodies = {"/v1/chat/completions": chat, "/v1/messages": chat, "/v1/responses": {"input": text}}
    for path, body in (bodies | {"/v1/completions": {"prompt": text}, "/completion": {"prompt": text}}).items():
        asked = body | {"max_tokens": 1} | fields
        response = requests.post(house.url + path, json=asked, headers={"x-api-key": key["secret"]})
        assert response.ok, response.text


def test_a_key_is_taken_from_either_header_and_a_stranger_is_refused(house):
    asked = {"model": "any", "messages": HELLO, "max_tokens": 1}
    secret = house.ann.make_key()["secret"]
    assert anthropic_client(house, secret).messages.create(**asked).role == "assistant"
    assert anthropic.Anthropic(base_url=house.url, auth_token=secret).messages.create(**asked).role == "assistant"
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        anthropic_client(house, "wrong").messages.create(**asked)
    assert refusal.value.body["error"]["type"] == "authentication_error"
    assert house.api.call("GET", "/conversations", headers={"x-api-key": secret}).status_code == 401


def test_a_response_is_found_only_with_the_key_that_made_it(house):
    own, *others = (Caller(house, who.make_key()["secret"]).client for who in (house.ann, house.ann, house.owner))
    response = own.responses.create(model="any", input="Secret", max_output_tokens=1)
    for other in others:
        with pytest.raises(openai.NotFoundError):
            other.responses.delete(response.id)
        with pytest.raises(openai.BadRequestError):
            other.responses.create(model="any", input="So?", previous_response_id=response.id)
    assert own.responses.retrieve(response.id).id == response.id


def test_pages_reach_the_disk_only_if_they_may_and_go_when_their_key_is_revoked(house):
    revoked, kept, unstored = keys = [house.ben.make_key() for _ in range(3)]

    def owners():
        pages = b""
        for path in (house.data_folder / "cache").glob("*.page"):
            with suppress(FileNotFoundError):
                pages += path.read_bytes()
        return [key for key in keys if key["id"].encode() in pages]

    def cached(text):
        usage = Caller(house, kept["secret"], max_tokens=1).complete(text, extra_body={"store": False}).usage
        return usage.prompt_tokens_details.cached_tokens

    ask_everywhere(house, unstored, "x" * 200, store=False)
    ask_everywhere(house, revoked, "y" * 200)
    ask_everywhere(house, kept, "z" * 200)
    wait_for(lambda: owners() == [revoked, kept])
    asked = {"model": "any", "prompt": "y", "max_tokens": 2000, "n": 32, "extra_body": {"ignore_eos": True}}
    under_way = Caller(house, revoked["secret"]).client.completions.create(stream=True, **asked)
    house.ben.api.delete(f"/passes/{revoked['id']}")
    with pytest.raises(openai.APIError, match="stopped before it had finished"):
        list(under_way)
    wait_for(lambda: owners() == [kept])
    assert (cached("y" * 200), cached("z" * 200)) == (0, 199)
    house.restart()
    assert owners() == [kept]


def test_each_api_shows_the_model_the_same_picture(house):
    secret, extra = house.ann.make_key()["secret"], {"temperature": 0, "ignore_eos": True}
    caller, messages = Caller(house, secret, max_tokens=4, extra_body=extra), anthropic_client(house, secret).messages
    url = data_url(file_of(blotches(40, 30)))
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]
    chat = caller.chat([{"role": "user", "content": parts}])
    parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "What?"}]
    asked = {"model": "any", "max_output_tokens": 4, "extra_body": extra}
    response = caller.client.responses.create(input=[{"role": "user", "content": parts}], **asked)
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    parts = [{"type": "image", "source": source}, {"type": "text", "text": "What?"}]
    message = messages.create(
        model="any", max_tokens=4, messages=[{"role": "user", "content": parts}], extra_body=extra
    )
    assert response.output_text == message.content[0].text == chat.choices[0].message.content
    assert response.usage.input_tokens_details.cached_tokens == chat.usage.prompt_tokens - 1
    assert message.usage.cache_read_input_tokens == chat.usage.prompt_tokens - 1
    assert chat.usage.prompt_tokens > caller.chat([{"role": "user", "content": "What?"}]).usage.prompt_tokens + 16


def test_a_request_that_may_be_answered_is_not_too_large_to_count(house):
    messages = anthropic_client(house, house.ann.make_key()["secret"]).messages
    padded = data_url(file_of(blotches(40, 30)) + bytes(7 * 2**20))
    source = {"type": "base64", "media_type": "image/png", "data": padded.partition(",")[2]}
    asked = {"model": "any", "messages": [{"role": "user", "content": [{"type": "image", "source": source}]}]}
    usage = messages.create(max_tokens=1, **asked).usage
    assert messages.count_tokens(**asked).input_tokens == usage.input_tokens + usage.cache_read_input_tokens
