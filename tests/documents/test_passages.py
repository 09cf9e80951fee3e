"""Cutting and ranking, which need no model."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fireside.chat.places import PLACE
from fireside.chat.retrieval import ranking
from fireside.chat.retrieval.passages import LONGEST, sentences, split
from fireside.chat.retrieval.retriever import query_phrases

PIECES = ["\n[Page 7]\n", "\n[Sheet A]\n", "word " * 30, "x" * 300, "北京" * 40, "。", ". ", "\n", "\n\n", "😀", "\0"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_passages_are_short_lose_nothing_and_stay_on_their_page(text):
    passages = list(split(text))
    assert "".join(each.text for each in passages) == text
    for each in passages:
        assert text[each.start : each.end] == each.text
        assert 0 < len(each.text.encode()) <= 2 * LONGEST
        assert each.place == ["", *(mark[1] for mark in PLACE.finditer(text) if mark.start() < each.end)][-1]
        assert "".join("".join(sentences(each.text)).split()) == "".join(PLACE.sub("", each.text).split())


def test_passages_end_with_sentences_and_an_abbreviation_is_none():
    sentence = "Dr. Okafor keeps the spare key\nunder a blue flowerpot. "
    for passage in split(f"[Page 1]\n{sentence * 30}"):
        assert set(sentences(passage.text)) == {"Dr. Okafor keeps the spare key under a blue flowerpot."}


def test_a_text_is_as_near_as_its_nearest_vector():
    def packed(*vectors):
        return ranking.pack(np.array(each, np.float32).tobytes() for each in vectors)

    texts = {"between": packed([1, 1]), "both": packed([-1, 0], [0.5, 0]), "far": packed([0, 1]), "other model": b"abc"}
    near = ranking.similarities(np.array([1, 0], np.float32).tobytes(), texts.items())
    assert ranking.rank(near, {}) == ["both", "between", "far"]


def test_vectors_that_crowd_together_are_hubs():
    chance = np.random.default_rng(0)
    vectors = chance.normal(size=(60, 32)).astype(np.float32)
    vectors[:12] += 2 * chance.normal(size=32)
    hubness = ranking.hubness([ranking.pack([each.tobytes()]) for each in vectors])
    assert min(hubness[:12]) > 1 > max(hubness[12:])
    assert ranking.hubness([ranking.pack([vectors[0].tobytes()])]) == [0]


def test_the_best_match_of_words_comes_early_whatever_it_means():
    assert ranking.rank({number: -number for number in range(50)}, {49: 8.0})[:4] == [0, 1, 49, 2]


def test_a_query_is_words_and_never_syntax():
    assert list(query_phrases('X-4471 "Café" NOT* 北京大学')) == [
        "X 4471",
        "4471",
        "Cafe",
        "NOT",
        "北 京",
        "京 大",
        "大 学",
    ]
