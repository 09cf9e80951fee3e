import json
from itertools import accumulate

import jsonschema
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.openai_api.models import INFILL, WORDS, marker
from tests.openai_api.wire import CITY, SCHEMA_FORMAT


def texts(answer):
    return [choice.text for choice in answer.choices]


def test_a_prompt_is_text_or_ids_alone_or_in_a_list(tiny):
    the, both = texts(tiny.complete(" the")), texts(tiny.complete([" the", " and"]))
    assert the == texts(tiny.complete([261])) == both[:1]
    assert both == texts(tiny.complete([[261], [264]]))
    assert tiny.complete("<|im_start|>").usage.prompt_tokens == tiny.complete("").usage.prompt_tokens == 1


def test_choices_are_numbered_prompt_by_prompt(tiny):
    answer = tiny.complete([" the", " and and"], n=2, max_tokens=None)
    assert [choice.index for choice in answer.choices] == [0, 1, 2, 3]
    assert texts(answer)[2:] == texts(tiny.complete(" and and", n=2, max_tokens=16))
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (3, 64)


def test_a_stream_joins_to_the_unstreamed_answer(either):
    asked = either.defaults | {"prompt": "Once", "echo": True}
    *chunks, last = either.client.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    text = "".join(chunk.choices[0].text for chunk in chunks)
    assert [text] == texts(either.complete("Once", echo=True)) == ["Once" + texts(either.complete("Once"))[0]]
    assert (chunks[-1].choices[0].finish_reason, last.choices, last.usage.completion_tokens) == ("length", [], 8)


def test_logprobs_give_each_token_its_place(tiny):
    choice = tiny.complete("Où", logprobs=2).choices[0]
    table = choice.logprobs
    assert "".join(table.tokens) == choice.text
    assert table.text_offset == list(accumulate(map(len, table.tokens[:-1]), initial=2))
    for token, logprob, top in zip(table.tokens, table.token_logprobs, table.top_logprobs, strict=True):
        assert top[token] == logprob
        assert len(top) in (2, 3)


def test_a_schema_holds_a_raw_prompt_too(tiny):
    answer = tiny.complete("City:", max_tokens=200, logit_bias={}, extra_body={"response_format": SCHEMA_FORMAT})
    jsonschema.validate(json.loads(answer.choices[0].text), CITY)


def test_a_prompts_logprobs_are_those_of_transformers(tiny):
    """Asked for as lm-evaluation-harness does, and with the prompts in the cache."""
    prompts = [[5, 261, 7, 264] * 12, [9, 262]]
    asked = {"model": "any", "prompt": prompts, "echo": True, "logprobs": 1, "temperature": 0}
    tiny.complete(prompts)
    oracle = AutoModelForCausalLM.from_pretrained(tiny.server.model, dtype=torch.float32)
    scored, continued = (tiny.client.completions.create(max_tokens=count, **asked) for count in (0, 1))
    assert (scored.usage.completion_tokens, scored.choices[0].finish_reason) == (0, "length")
    for prompt, choice, longer in zip(prompts, scored.choices, continued.choices, strict=True):
        expected = oracle(torch.tensor([prompt])).logits[0, :-1].log_softmax(-1)
        (first, *rest), (_, *tops) = choice.logprobs.token_logprobs, choice.logprobs.top_logprobs
        assert first is None
        assert rest == pytest.approx(expected[range(len(rest)), prompt[1:]].tolist(), abs=1e-3)
        assert [max(top.values()) for top in tops] == pytest.approx(expected.amax(-1).tolist(), abs=1e-3)
        assert longer.logprobs.token_logprobs[:-1] == choice.logprobs.token_logprobs


def test_a_scored_prompt_lists_the_end_token_that_follows_it(tiny):
    """lm-evaluation-harness drops the last entry, which would otherwise be the last token of the answer it scores."""
    asked = {"model": "any", "prompt": [5, 261, 7], "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    ended, going = (
        tiny.client.completions.create(logit_bias={token: 100}, **asked).choices[0] for token in ("2", "261")
    )
    assert (ended.finish_reason, ended.logprobs.tokens[-1], len(ended.logprobs.tokens)) == ("stop", "<|im_end|>", 4)
    assert ended.logprobs.token_logprobs[:-1] == going.logprobs.token_logprobs[:-1]
    chunks = tiny.client.completions.create(logit_bias={"2": 100}, stream=True, **asked)
    assert [each for chunk in chunks for each in chunk.choices[0].logprobs.tokens] == ended.logprobs.tokens


def test_an_echos_offsets_count_the_control_tokens_that_it_spells(tiny):
    asked = tiny.defaults | {"prompt": "<|im_start|> the<|im_end|> and", "echo": True, "logprobs": 0}
    choice = tiny.client.completions.create(**asked).choices[0]
    assert "".join(choice.logprobs.tokens) == choice.text
    assert choice.logprobs.text_offset == list(accumulate(map(len, choice.logprobs.tokens[:-1]), initial=0))


def test_an_echo_streams_with_its_logprobs(tiny):
    asked = tiny.defaults | {"prompt": "Once the", "echo": True, "logprobs": 0}
    whole = tiny.client.completions.create(**asked).choices[0]
    tables = [chunk.choices[0].logprobs for chunk in tiny.client.completions.create(stream=True, **asked)]
    assert [each for table in tables[:-1] for each in table.token_logprobs] == whole.logprobs.token_logprobs
    assert "".join(whole.logprobs.tokens) == whole.text
    assert whole.logprobs.text_offset == list(accumulate(map(len, whole.logprobs.tokens[:-1]), initial=0))


def test_a_suffix_is_filled_in_before_and_a_marker_ends_the_middle(tagged):
    before, between, after = map(marker, INFILL)
    asked = {"logit_bias": WORDS, "max_tokens": 8}
    filled = tagged.complete(" the", suffix=" and", **asked)
    assert texts(filled) == texts(tagged.complete([before, 261, between, 264, after], **asked))
    spelled = tagged.complete(" the", suffix=INFILL[2], **asked)
    assert spelled.usage.prompt_tokens == 4 + len(INFILL[2])
    ended = tagged.complete(" the", suffix=" and", logit_bias={before: 100}).choices[0]
    assert (ended.text, ended.finish_reason) == ("", "stop")
