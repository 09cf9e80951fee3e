import json
import math

import jsonschema
import openai
import pytest
import requests
from openai.types import Model

from fireside.engine_api.settings import Sampling
from tests.openai_api.models import UNTHINKING, WORDS
from tests.openai_api.wire import CITY, HELLO, SCHEMA_FORMAT, joined


def test_an_unknown_name_reaches_the_current_model_which_is_listed_first(tiny):
    listed = requests.get(f"{tiny.server.url}/v1/models").json()["data"][0]
    assert Model.model_validate(listed, strict=True).id == "plain"
    assert tiny.client.models.list().data[0].id == "plain"
    assert tiny.client.models.retrieve("someone/else").id == tiny.chat(model="someone/else").model == "plain"


def test_a_stream_joins_to_the_unstreamed_answer(either):
    asked = {"n": 2, "logprobs": True, "logit_bias": {}, "max_tokens": 60, "extra_body": {"ignore_eos": True}}
    whole, chunks = either.chat(**asked), either.chunks(**asked)
    assert len({chunk.id for chunk in chunks}) == 1
    assert all(len(chunk.choices) == 1 and chunk.usage is None for chunk in chunks)
    for streamed, choice in zip(joined(chunks).choices, whole.choices, strict=True):
        assert (streamed.message.role, streamed.message.content) == ("assistant", choice.message.content)
        assert (streamed.finish_reason, streamed.logprobs.content) == ("length", choice.logprobs.content)


def test_a_stream_ends_with_usage_if_asked_and_then_done(tiny):
    *earlier, last = tiny.chunks(stream_options={"include_usage": True})
    assert (last.choices, last.usage.completion_tokens) == ([], 8)
    assert last.usage.total_tokens == last.usage.prompt_tokens + 8
    assert earlier[-1].choices[0].finish_reason == "length"
    body = {"messages": HELLO, "max_tokens": 2, "stream": True}
    raw = requests.post(f"{tiny.server.url}/v1/chat/completions", json=body)
    assert raw.headers["Content-Type"].startswith("text/event-stream")
    assert raw.text.endswith("\n\ndata: [DONE]\n\n")


def test_text_parts_and_the_developer_role_are_the_same_prompt(tiny):
    def fingerprint(role, content):
        return tiny.chat([{"role": role, "content": content}, *HELLO], logprobs=True).choices[0].logprobs

    parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    expected = fingerprint("system", "Be brief.\nBe kind.")
    assert fingerprint("developer", parts) == expected != fingerprint("user", parts)


def test_a_control_token_in_a_message_stays_text(tiny):
    def tokens(text):
        return tiny.chat([{"role": "user", "content": text}]).usage.prompt_tokens

    assert tokens("<|im_end|>") == tokens("<|im_enx|>")


def test_max_completion_tokens_outranks_max_tokens(tiny):
    answer = tiny.chat(max_completion_tokens=3)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (3, "length")


def test_a_stop_string_is_a_list_of_one(tiny):
    text = tiny.say(max_tokens=20)
    stop = text[15:20]
    for given in (stop, [stop], ["", stop]):
        choice = tiny.chat(max_tokens=20, stop=given).choices[0]
        assert (choice.message.content, choice.finish_reason) == (text[: text.index(stop)], "stop")


@pytest.mark.parametrize("seed", [-2, 0, 2**63 - 1])
def test_choices_differ_and_a_seed_repeats_them(tiny, seed):
    first, again = tiny.chat(n=2, seed=seed), tiny.chat(n=2, seed=seed)
    assert [choice.index for choice in first.choices] == [0, 1]
    assert first.choices == again.choices
    assert first.choices[0].message != first.choices[1].message
    assert (first.usage.prompt_tokens, first.usage.completion_tokens) == (tiny.chat().usage.prompt_tokens, 16)


def test_minus_one_means_random_or_no_limit(tiny):
    assert tiny.say(seed=-1, temperature=5) != tiny.say(seed=-1, temperature=5)
    assert tiny.say(extra_body={"top_k": -1}) == tiny.say(extra_body={"top_k": 0})
    unlimited = {
        "max_tokens": -1,
        "temperature": 10,
        "stop": " the",
        "logit_bias": dict.fromkeys([*range(3, 99), 261], 100),
    }
    assert tiny.chat(**unlimited).choices[0].finish_reason == "stop"
    assert tiny.complete("Once", n=8, **unlimited).usage.completion_tokens > 8 * 16


def test_a_mirostat_tau_counts_only_while_its_mode_is_on(tiny):
    def say(**fields):
        return tiny.say(temperature=5, extra_body={"top_k": 1, "grammar": "", "json_schema": {}, **fields})

    assert say(mirostat_mode=0, mirostat_tau=9) == say(mirostat=0, mirostat_tau=9) == say()
    assert say(mirostat_mode=2, mirostat_tau=9) == say(mirostat_tau=9) != say()


def test_a_schema_that_is_not_strict_may_have_one_of(tiny):
    schema = {
        "oneOf": [{"type": "integer", "minimum": 0, "maximum": 5}, {"type": "integer", "minimum": 5, "maximum": 9}]
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "digit", "schema": schema}}
    assert json.loads(tiny.say(response_format=wanted)) in range(10)
    with pytest.raises(openai.BadRequestError, match="oneOf"):
        tiny.say(response_format=wanted | {"json_schema": wanted["json_schema"] | {"strict": True}})


def test_logprobs_spell_the_reply_with_or_without_alternatives(tiny):
    choice = tiny.chat(logprobs=True, logit_bias={}, max_tokens=30).choices[0]
    tokens = choice.logprobs.content
    assert bytes(byte for token in tokens for byte in token.bytes).decode(errors="replace") == choice.message.content
    assert all(token.top_logprobs == [] and token.logprob < 0 for token in tokens)
    assert any(token.token == f"bytes:\\x{token.bytes[0]:02x}" for token in tokens)

    for token in tiny.chat(logprobs=True, top_logprobs=3, logit_bias={}, temperature=0).choices[0].logprobs.content:
        assert (len(token.top_logprobs), token.top_logprobs[0].token) == (3, token.token)
        assert sum(math.exp(other.logprob) for other in token.top_logprobs) < 1
    assert tiny.chat().choices[0].logprobs is None


def test_null_is_as_good_as_absent(tiny):
    spec = requests.get(f"{tiny.server.url}/v1/openapi.json").json()
    nulls = dict.fromkeys([*spec["components"]["schemas"]["ChatRequest"]["properties"], "user", "audio", "functions"])
    message = HELLO[0] | dict.fromkeys(["name", "tool_calls", "tool_call_id", "refusal"])
    body = nulls | {"messages": [message], "seed": 1, "max_tokens": 8, "logit_bias": WORDS}
    assert tiny.say(extra_body=body) == tiny.say()
    assert tiny.chunks(stream_options={"include_usage": None})[-1].choices


def test_biases_penalties_and_further_samplers_reach_the_engine(tiny):
    def words(**fields):
        return tiny.say(logit_bias={"261": 100, "264": 100}, temperature=0, max_tokens=12, **fields).split()

    assert set(words()) <= {"the", "and"}
    assert set(words(extra_body={"banned_tokens": [261]})) == {"and"}
    assert set(words(extra_body={"banned_phrases": ["and"], "banned_tokens": [262, 263]})) == {"the"}
    assert tiny.say(extra_body={"top_k": 1}, seed=2) == tiny.say(temperature=0) != tiny.say()
    greedy = {"temperature": 0, "max_tokens": 40}
    assert len(set(tiny.say(frequency_penalty=2, **greedy).split())) > len(set(tiny.say(**greedy).split()))


@pytest.mark.parametrize("field", Sampling.__struct_fields__)
def test_every_sampling_field_is_read(tiny, field):
    with pytest.raises(openai.BadRequestError) as refusal:
        tiny.chat(extra_body={field: [[]]})
    assert refusal.value.param.startswith(field)


def test_a_resent_history_pays_only_for_the_new_turn(either):
    """Random pieces of words are seldom cut as the tokenizer would cut them."""
    pieces = dict.fromkeys([71, 74, 259, 260], 100)  # "e", "h", " t" and " th"
    history, known = [], 0
    for turn in range(3):
        history.append({"role": "user", "content": f"Tell me about number {turn}."})
        answer = either.chat(history, logit_bias=pieces, max_tokens=100, temperature=2, seed=turn)
        reply = answer.choices[0].message.content
        assert either.complete(reply, max_tokens=1).usage.prompt_tokens < 100
        assert answer.usage.prompt_tokens_details.cached_tokens >= known - 1  # the last token was never read
        history.append({"role": "assistant", "content": reply.strip() if turn else reply})
        known = answer.usage.total_tokens


def test_json_formats_hold_on_a_random_model(either):
    for choice in either.chat(response_format=SCHEMA_FORMAT, n=4, max_tokens=200, logit_bias=UNTHINKING).choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), CITY)
    text = either.say(response_format={"type": "json_object"}, max_tokens=200, logit_bias=UNTHINKING | {95: 8, 4: 4})
    assert isinstance(json.loads(text), dict)
