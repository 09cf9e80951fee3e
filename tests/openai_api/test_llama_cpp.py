"""llama.cpp's routes, called with the fields that SillyTavern sends."""

import json
import math

import pytest
import requests

from tests.openai_api.conftest import CONTEXT
from tests.openai_api.models import WORDS
from tests.support.tiny import CHATML

ONLY_WORDS = [[int(token), bias] for token, bias in WORDS.items()]
# Many of these are for other servers, and it sends them to all.
SILLY_TAVERN = {
    **dict.fromkeys(["max_new_tokens", "max_tokens", "n_predict", "num_predict"], 8),
    **dict.fromkeys(["rep_pen", "repetition_penalty", "repeat_penalty", "top_p", "typical_p", "typical", "tfs"], 1),
    **dict.fromkeys(["rep_pen_range", "repeat_last_n", "top_k", "top_a", "min_p", "skew", "min_tokens", "min_keep"], 0),
    **dict.fromkeys(["mirostat", "mirostat_mode", "xtc_probability", "xtc_threshold", "top_n_sigma"], 0),
    **dict.fromkeys(["dry_multiplier", "dry_penalty_last_n", "frequency_penalty", "presence_penalty"], 0),
    **dict.fromkeys(["grammar", "negative_prompt", "custom_token_bans"], ""),
    "stop": [f"\nCharacter {number}:" for number in range(40)],
    "prompt": "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n",
    "temperature": 0.7,
    "mirostat_tau": 5,
    "mirostat_eta": 0.1,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_sequence_breakers": ["\n", ":", '"', "*", ""],
    "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"],
    "banned_strings": [],
    "logit_bias": ONLY_WORDS,
    "ignore_eos": False,
    "cache_prompt": True,
    "api_type": "llamacpp",
    "seed": 1,
    "n": 1,
}


def post(caller, path, **body):
    response = requests.post(caller.server.url + path, json=body)
    assert response.ok, response.text
    if not body.get("stream"):
        return response.json()
    return [json.loads(line[6:]) for line in response.content.split(b"\n\n") if line.startswith(b"data: ")]


def complete(caller, **fields):
    return post(caller, "/completion", **SILLY_TAVERN | fields)


def test_swipes_stream_by_index_and_join_to_the_unstreamed_ones(either):
    wholes, chunks = complete(either, n=2), complete(either, n=2, stream=True)
    for index, whole in enumerate(wholes):
        *pieces, last = [chunk for chunk in chunks if chunk["index"] == index]
        assert "".join(piece["content"] for piece in pieces) == whole["content"] != ""
        assert (pieces[-1]["stop"], last["stop"], last["stop_type"]) == (False, True, "limit")
        assert last["tokens_predicted"] == whole["timings"]["predicted_n"] == 8


@pytest.mark.parametrize(
    ("theirs", "own"),
    [
        ({"repeat_penalty": 3, "repeat_last_n": -1}, {"repetition_penalty": 3, "repetition_range": CONTEXT}),
        ({"typical_p": 0.2}, {"typical": 0.2}),
        ({"banned_strings": ["a", "t"]}, {"banned_phrases": ["a", "t"]}),
        (
            {"dry_multiplier": 9, "dry_allowed_length": 1, "dry_penalty_last_n": 99, "dry_sequence_breakers": ["q"]},
            {"dry_multiplier": 9, "dry_allowed_length": 1, "dry_range": 99, "dry_breakers": ["q"]},
        ),
        ({"logit_bias": [[" and", 100], [261, 100], [264, False], [10**6, 5]]}, {"logit_bias": {261: 100}}),
        ({"logit_bias": {"264": 100}}, {"logit_bias": {264: 100}}),
        ({"min_p": 0.5, "samplers": ["temperature", "min_p"]}, {"min_p": 0.5}),
        ({"grammar": 'root ::= "yes"'}, {"guided_choice": ["yes"]}),
    ],
)
def test_its_names_for_sampling_have_the_effect_of_firesides(tiny, theirs, own):
    same = {"max_tokens": 60, "temperature": 0.7, "top_p": 1, "extra_body": own}
    text = complete(tiny, n_predict=60, **theirs)["content"]
    assert text == tiny.complete(SILLY_TAVERN["prompt"], **same).choices[0].text
    assert text != complete(tiny, n_predict=60)["content"]


def test_min_p_cuts_before_a_temperature_that_comes_last(tiny):
    asked = {"logit_bias": [], "ignore_eos": True, "temperature": 5, "min_p": 0.2, "n_probs": 10, "logprobs": 10}
    tokens = complete(tiny, n_predict=100, **asked)["completion_probabilities"]
    shares = [math.exp(token["logprob"] - token["top_logprobs"][0]["logprob"]) for token in tokens]
    assert (len(shares), len(tokens[0]["top_logprobs"])) == (100, 10)
    assert 0.2 <= min(shares) < 0.3


def test_an_ending_says_why(tiny):
    stopped = complete(tiny, logit_bias=[[261, 100]], stop=["e the"])
    assert (stopped["content"], stopped["stop_type"], stopped["stopping_word"]) == (" th", "word", "e the")
    assert complete(tiny, logit_bias=[[2, 100]])["stop_type"] == "eos"
    assert complete(tiny, prompt=[11] * 70, n_predict=0)["content"] == ""
    assert complete(tiny, prompt=[11] * 70)["timings"]["cache_n"] == 69


def test_a_bad_value_is_refused_by_the_name_it_came_under(tiny):
    refused = requests.post(f"{tiny.server.url}/completion", json=SILLY_TAVERN | {"typical_p": 2})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "typical_p")


def test_text_is_tokenized_and_put_together_again(tiny):
    text = "<|im_start|> the é"
    tokens = post(tiny, "/tokenize", content=text)["tokens"]
    assert tokens == post(tiny, "/tokenize", prompt=text, add_special_tokens=False)["tokens"]
    assert post(tiny, "/detokenize", tokens=tokens) == {"content": text, "prompt": text}
    pieces = [token["piece"] for token in post(tiny, "/tokenize", content=text, with_pieces=True)["tokens"]]
    assert pieces == ["<|im_start|>", " the", " ", [0xC3], [0xA9]]
    assert 1 not in post(tiny, "/tokenize", content=text, parse_special=False)["tokens"]


def test_the_properties_give_the_template_and_the_context(tiny):
    properties = requests.get(f"{tiny.server.url}/props").json()
    assert (properties["chat_template"], properties["default_generation_settings"]["n_ctx"]) == (CHATML, CONTEXT)
    assert requests.get(f"{tiny.server.url}/tokenizer_info").json()["eos_token"] == "<|im_end|>"
    assert str(tiny.server.model.parent) not in json.dumps(properties)


def test_text_past_the_limit_is_not_counted(tiny):
    text = "x " * 2**20
    counted = {"messages": [{"role": "user", "content": text + text}]}
    asks = {
        "/tokenize": {"content": text},
        "/detokenize": {"tokens": [5] * 2**21},
        "/v1/messages/count_tokens": counted,
    }
    for path, body in asks.items():
        refused = requests.post(tiny.server.url + path, json=body)
        assert (refused.status_code, "1,048,576" in refused.json()["error"]["message"]) == (400, True)
