"""The current families in one server, switched in the page."""

import os

import pytest
from playwright.sync_api import expect

from tests.model.gguf_writer import smollm_vocabulary, write_gguf
from tests.support.families import write_family
from tests.support.server import Server

FAMILIES = ("qwen3_5_moe", "gemma4_e", "ministral3", "gpt_oss", "smollm3", "lfm2")
GREEDY = {"sampling": {"temperature": 0, "max_tokens": 4, "ignore_eos": True}}


@pytest.fixture(scope="module")
def server(tmp_path_factory, reciter):
    models = tmp_path_factory.mktemp("families")
    for family in FAMILIES:
        folder = write_family(models / family, family)
        vocabulary = smollm_vocabulary(folder)
        vocabulary |= {"pre": "gpt-2", "merges": [" ".join(pair) for pair in vocabulary["merges"]]}
        write_gguf(folder, models / f"{family}-F16.gguf", vocabulary=vocabulary)
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path_factory.mktemp("hub"))}
    arguments = "--models-dir", models, "--threads", 1, "--bits", 16
    with Server(tmp_path_factory.mktemp("data"), reciter, *arguments, environment=environment) as server:
        yield server


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_holds_the_same_chat_from_safetensors_and_from_gguf(tab, family):
    chats = []
    for name in (family, f"{family}-F16"):
        tab.go("/models").button(f"Load {name}").click()
        expect(tab.page.get_by_role("region", name="Loaded model").get_by_role("heading")).to_have_text(name)
        tab.open(settings=GREEDY)
        for count, text in [(2, "Hello there"), (4, "And then?")]:
            tab.send(text)
            expect(tab.messages).to_have_count(count)
            tab.finished()
        replies = tab.stored()[1::2]
        assert [(reply["model"], reply["usage"]["reply_tokens"]) for reply in replies] == [(name, 4)] * 2
        assert replies[1]["usage"]["cached_tokens"] > 0
        chats.append([reply["content"] for reply in replies])
    assert chats[0] == chats[1]
