import os
import re

import pytest
from playwright.sync_api import expect

from tests.page.driver import ENDLESS, PHONE, look
from tests.page.reciter import GREETING, write_reciter
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory, reciter):
    folder = tmp_path_factory.mktemp("data")
    write_reciter(folder / "models" / "storyteller", layers=1)
    environment = os.environ | {"HF_HUB_CACHE": str(folder / "no-hub")}
    with Server(folder, reciter, "--threads", 1, environment=environment) as server:
        yield server


def test_two_conversations_on_two_models_alternate(new_tab):
    desk, phone = new_tab().go(), new_tab(**PHONE).go()
    phone.button("Model: reciter").click()
    look(phone, "model-menu", phone.page.get_by_role("menuitemradio", name="reciter Default", checked=True))
    phone.page.get_by_role("menuitemradio", name="storyteller").click()
    phone.send("Are you there?")
    expect(phone.finished()).to_have_text(GREETING)
    for tab in desk, phone, desk:
        count = tab.messages.count()
        tab.send("Again")
        expect(tab.messages).to_have_count(count + 2)
        tab.finished()
    assert [each["model"] for each in desk.stored()[1::2]] == ["reciter"] * 2
    assert [each["model"] for each in phone.stored()[1::2]] == ["storyteller"] * 2
    expect(desk.go(f"/c/{phone.id}").button("Model: storyteller")).to_be_visible()

    row = desk.go("/models").page.get_by_role("listitem").filter(has_text="storyteller")
    expect(row.locator(".badge")).to_have_text("Loaded")
    look(phone.go("/models"), "two-models", phone.button("Unload storyteller"))
    desk.button("Options for storyteller").click()
    desk.dialog.get_by_text("Chat template", exact=True).click()
    desk.dialog.get_by_label("Your own template").fill("{% for")
    desk.button("Save").click()
    expect(desk.dialog.get_by_role("alert")).to_contain_text("That chat template cannot be used")
    desk.dialog.get_by_label("Your own template").fill("")
    desk.dialog.get_by_label("Unload when idle").fill("0.01")
    look(desk, "model-settings")
    model = {"model": next(each["model"] for each in desk.server.api.get("/models") if each["name"] == "storyteller")}
    desk.server.api.patch("/model-profile", model | {"users": {"everyone": True}})  # as from another device
    desk.button("Save").click()
    expect(row.locator(".badge")).to_have_text("Fits")
    assert desk.server.api.get("/model-profile", **model)["users"]["everyone"]


def test_status_lists_a_request_and_cancels_it(new_tab):
    phone = new_tab(**PHONE).open(settings=ENDLESS)
    phone.send("Go on")
    row = phone.go("/status").page.get_by_role("region", name="Requests").get_by_role("listitem").first
    expect(row).to_contain_text(re.compile(r"You in the page\s*Running.*reciter.* tokens in.* out.* tokens/s"))
    row.scroll_into_view_if_needed()
    look(phone, "requests")
    phone.button("Cancel", row).click()
    expect(row).to_contain_text("Cancelled")
