import json
from itertools import accumulate

import jsonschema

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
