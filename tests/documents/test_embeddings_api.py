"""/v1/embeddings through the `openai` client."""

import numpy as np
import openai
import psutil
import pytest

from tests.support.server import has_exited, wait_for

TEXTS = ["The cat sleeps on the sofa.", "Die Katze schläft auf dem Sofa.", "Interest rates rose in May."]


@pytest.fixture(scope="module")
def create(house):
    client = openai.OpenAI(base_url=f"{house.url}/v1", api_key=house.ann.make_key()["secret"], max_retries=0)
    return lambda **fields: client.embeddings.create(model="text-embedding-3-small", **fields)


def test_vectors_have_unit_length_and_follow_meaning_in_both_encodings(create):
    answer = create(input=TEXTS)
    vectors = np.array([each.embedding for each in answer.data])
    assert ([each.index for each in answer.data], vectors.shape, answer.object) == ([0, 1, 2], (3, 384), "list")
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.1
    alone = create(input=TEXTS[2], encoding_format="float", dimensions=384)
    assert alone.data[0].embedding @ vectors[2] > 0.9995
    assert 5 < alone.usage.prompt_tokens == alone.usage.total_tokens < answer.usage.total_tokens


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"input": []}, "input"),
        ({"input": ["a", ""]}, "is empty"),
        ({"input": [[1, 2]]}, "Send text"),
        ({"input": "word " * 9000}, "8,192 tokens"),
        ({"input": ["a" * 1000] * 1201}, "in parts"),
        ({"input": "a", "dimensions": 64}, "384 dimensions"),
    ],
    ids=range(6),
)
def test_a_refusal_names_its_field(create, fields, reason):
    with pytest.raises(openai.BadRequestError, match=reason) as refused:
        create(**fields)
    assert refused.value.param == list(fields)[-1]


def test_the_models_process_starts_again_after_it_has_died(house, create):
    create(input="a")
    (child,) = (each for each in psutil.Process(house.process.pid).children() if "embedding" in each.cmdline()[-1])
    child.kill()
    wait_for(lambda: has_exited(child))
    assert len(create(input="a").data) == 1
