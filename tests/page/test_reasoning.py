import os

import pytest
from playwright.sync_api import expect

from tests.openai_api.models import write_tool_model
from tests.page.driver import DESKTOP, PHONE, look
from tests.support.client import new_id
from tests.support.server import Server, wait_for

THE = {"logit_bias": {"261": 100}, "max_tokens": 13}  # its only word


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = write_tool_model(tmp_path_factory.mktemp("models") / "thinker", context=2048)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    arguments = "--threads", 1, "--no-speculate"  # or all its reasoning may come in one step, and take no time
    with Server(tmp_path_factory.mktemp("data"), model, *arguments, environment=environment) as server:
        yield server


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_thinking_is_switched_limited_and_timed(new_tab, screen):
    tab, budget = new_tab(**screen), 600  # a few tokens may all come in one piece, and so take no time
    tab.open("Hi", "Hello", settings={"sampling": THE | {"max_tokens": budget + 5}}).open_settings()
    tab.settings.get_by_label("Thinking", exact=True).select_option(label="High")
    tab.settings.get_by_label("Thinking budget").fill(str(budget))
    wait_for(lambda: tab.stored_settings()["reasoning_budget"] == budget)
    look(tab, "thinking-settings")
    tab.page.reload()
    tab.ask("Why?")
    tab.last.get_by_text("Thought for").click()
    expect(tab.last.locator(".reasoning p")).to_have_text(" ".join(["the"] * budget))
    assert tab.stored()[-1]["content"] == "the the the"
    look(tab, "thinking")


@pytest.mark.parametrize(
    ("sampling", "words", "mend"),
    [
        (THE, "Cut off at the reply length.", "Continue"),
        ({"logit_bias": {"2": 100}}, "wrote nothing for you", "Try again"),
    ],
)
def test_a_turn_written_for_the_player_says_why_it_is_short(tab, sampling, words, mend):
    character = tab.server.api.put(f"/characters/{new_id()}", {"name": "Ann"})["id"]
    tab.open("Hi", "Hello", settings={"sampling": sampling})
    tab.server.api.patch(f"/conversations/{tab.id}", {"scene": {"cast": [{"character": character}]}})
    tab.button("Write my turn for me").click()
    expect(tab.last).to_contain_text(words)
    look(tab, f"my-turn-{len(mend)}")
    before = tab.stored()[-1]
    tab.button(mend, tab.last).click()
    after = wait_for(lambda: (last := tab.stored()[-1]) != before and last["status"] != "writing" and last)
    assert (after["role"], after["depth"]) == ("user", before["depth"])
