"""A model that reasons, in conversations and scenes. It says "the" until its budget ends its reasoning."""

import pytest

from tests.openai_api.models import write_tool_model
from tests.support.client import Chat, Tab, new_id
from tests.support.server import Server, wait_for

THE = {"logit_bias": {"261": 100}, "max_tokens": 10}
THINKING = {"reasoning_effort": "high", "reasoning_budget": 5}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = write_tool_model(tmp_path_factory.mktemp("models") / "thinker", context=2048)
    with Server(tmp_path_factory.mktemp("data"), model, "--threads", "1") as running:
        yield running
        assert "Traceback" not in running.output()


def words(message):
    return len(message["reasoning"].split()), len(message["content"].split())


def test_reasoning_is_streamed_stored_and_exported_apart_from_the_answer(server):
    chat = Chat(server, sampling=THE | {"max_tokens": 405}, reasoning_effort="high", reasoning_budget=400)
    with Tab(server, chat) as tab:
        reply = tab.ended(chat.send("Why?"))
    assert (words(reply), reply["content"], reply["reasoning_seconds"] > 0) == ((400, 3), "the the the", True)
    streamed = "".join(growth.get("reasoning", "") for update in tab.updates for growth in update["growth"])
    assert streamed.count("the") > 0
    assert streamed in reply["reasoning"]
    assert reply["reasoning"] == chat.message(reply["id"])["reasoning"]
    exported = server.api.get("/export", conversation=chat.id)
    assert exported["conversations"][0]["messages"][1]["reasoning"] == reply["reasoning"]


def test_a_reply_cut_off_while_it_reasons_goes_on_there(server):
    chat = Chat(server, sampling=THE | {"max_tokens": 4}, **THINKING)
    reply = chat.ask("Why?")
    assert (words(reply), reply["status"]) == ((4, 0), "length")
    chat.configure(THE)
    server.api.post(f"{chat.path}/messages/{reply['id']}/continue")
    assert words(chat.ended(reply["id"])) == (9, 3)


def test_a_turn_without_its_reasoning_is_prefetched(server):
    def prefilled():
        return (server.api.get("/status")["engine"] or {}).get("read_tokens", 0)

    chat = Chat(server, sampling=THE | {"max_tokens": 1000}, **THINKING)
    before = prefilled()
    chat.ask("Why?")
    wait_for(lambda: prefilled() > before + 990)
    chat.configure(THE)
    usage = chat.ask("And?")["usage"]
    assert "<think>" not in chat.prompt().removesuffix("<think>\n")
    assert usage["prompt_tokens"] > 990 > 40 > usage["prompt_tokens"] - usage["cached_tokens"]


def test_a_story_thinks_only_when_asked_and_then_before_its_speakers_name(server):
    chat = Chat(server, sampling=THE)
    assert not chat.prompt().endswith("Now: ")
    character = server.api.put(f"/characters/{new_id()}", {"name": "Ann"})["id"]
    chat.change(scene={"cast": [{"character": character}]})
    assert words(chat.ask("Hello")) == (0, 10)
    assert chat.prompt().endswith("Now: ")  # which this template writes with thinking off
    chat.configure(THE | {"max_tokens": 20}, **THINKING)
    reply = chat.ask("Why?")
    assert (reply["name"], reply["reasoning"]) == ("Ann", "It is Ann's turn. the the the the the")
    assert reply["content"].split() == ["the"] * 20
