import json
import os

import pytest
from playwright.sync_api import expect

from tests.openai_api.models import write_tool_model
from tests.page.driver import DESKTOP, PHONE, look
from tests.page.outage import saved_after_an_outage
from tests.support.server import Server, wait_for
from tests.tools.mcp_server import MARKUP
from tests.tools.support import ANSWERING, CALLING, calls, stdio


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = write_tool_model(tmp_path_factory.mktemp("models") / "caller", context=2048)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with Server(tmp_path_factory.mktemp("data"), model, "--threads", 1, environment=environment) as server:
        yield server


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_server_is_added_turned_on_approved_and_removed(new_tab, screen, tmp_path):
    tab = new_tab(**screen).go("/tools")
    tab.button("Add servers").click()
    tab.dialog.get_by_role("textbox").fill('{"mcpServers": ')
    tab.button("Add").click()
    look(tab, "tools-add", tab.dialog.get_by_text("not valid JSON"))
    servers = {"forecasts": stdio(tmp_path, "weather"), "broken": {"command": "/absent/server"}}
    tab.dialog.get_by_role("textbox").fill(json.dumps({"mcpServers": servers}))
    tab.button("Add").click()
    tab.page.get_by_text("without asking me: none").click()
    look(tab, "tools-servers", tab.page.get_by_text("No such file or directory"))

    tab.open("Hi", "Hello", settings={"sampling": CALLING})
    tab.button("Use tools").click()
    tab.page.get_by_role("switch", name="forecasts").check()
    look(tab, "tools-picker", tab.button("Using 1 tool"))
    tab.page.keyboard.press("Escape")
    tab.send("Will it rain?")
    look(tab, "tools-approval", tab.button("Always allow"))
    expect(tab.last.get_by_label("Arguments")).to_contain_text(tab.stored()[-1]["call"]["arguments"]["city"])
    ink = tab.page.evaluate("getComputedStyle(document.body).color")
    expect(tab.last.get_by_label("Arguments").locator("code").first).to_have_css("color", ink)
    assert calls(tmp_path) == []
    tab.server.api.patch(f"/conversations/{tab.id}", {"settings": tab.stored_settings() | {"sampling": ANSWERING}})
    tab.button("Always allow").click()
    expect(tab.finished()).to_have_text("the the the")
    expect(tab.page.get_by_text("said nothing")).to_have_count(0)
    tab.page.get_by_role("button", name="weather").click()
    look(tab, "tools-result", tab.page.get_by_text("Sleet in"))

    tab.go("/tools")
    expect(tab.page.get_by_text("without asking me: 1")).to_be_visible()
    for name in servers:
        tab.button("Remove", tab.page.get_by_role("region", name=name)).click()
        tab.button("Remove", tab.dialog).click()
    wait_for(lambda: not tab.server.api.get("/tool-servers"))
    tab.open("Hi", "Hello")
    expect(tab.button("Use tools")).to_have_count(0)


def test_turning_one_server_on_does_not_bring_back_another_that_was_turned_off_elsewhere(tab, tmp_path):
    tab.go("/tools").button("Add servers").click()
    servers = dict.fromkeys(["forecasts", "almanac"], stdio(tmp_path, "weather"))
    tab.dialog.get_by_role("textbox").fill(json.dumps({"mcpServers": servers}))
    tab.button("Add").click()
    expect(tab.page.get_by_text("without asking me: none")).to_have_count(2)
    tab.open("Hi", "Hello", settings={"tools": ["almanac"]}).button("Using 1 tool").click()
    settings = saved_after_an_outage(
        tab,
        tab.page.get_by_role("switch", name="forecasts").check,
        lambda: tab.server.api.patch(f"/conversations/{tab.id}", {"settings": {"tools": []}}),
    )["settings"]
    for name in servers:
        tab.server.api.delete(f"/tool-servers/{name}")
    assert settings["tools"] == ["forecasts"]


def test_arguments_and_results_stay_text(tab):
    call = {"server": "files", "tool": "read", "function": "read", "arguments": {"path": "a\u202etxt.exe"}}
    tab.open("Read it", "", {"role": "tool", "content": MARKUP, "call": call, "status": "interrupted"})
    tab.last.get_by_role("button", name="read").click()
    expect(tab.last.locator("code")).to_have_text(["a\\u{202e}txt.exe", MARKUP])
    expect(tab.last.locator("img, a, strong")).to_have_count(0)
    expect(tab.last).to_contain_text("is not run again")
