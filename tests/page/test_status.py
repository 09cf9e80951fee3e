import re

from playwright.sync_api import expect

from tests.page.driver import ENDLESS


def test_the_status_view_follows_a_reply(tab):
    id = tab.open(settings=ENDLESS).id
    tab.send("Go on")
    tab.link("Status").click()
    for name, text in [
        ("Model", "DevicecpuKernels"),
        ("Queue", "Running[1-9]"),
        ("Cache", "In use[1-9]"),
        ("Memory", r"Used by the engine[\d.]+ [MG]B"),
        ("Speed", r"^[\d.,]+ tokens/s"),
    ]:
        expect(tab.page.get_by_role("region", name=name)).to_contain_text(re.compile(text))
    tab.server.api.post(f"/conversations/{id}/messages", {"id": "next", "content": "And then?", "reply": "queued"})
    expect(tab.page.get_by_role("region", name="Queue")).to_contain_text("Waiting1")
    assert tab.page.locator("polyline").evaluate("line => line.getBBox().height") > 50
    tab.server.api.post(f"/conversations/{id}/stop")
    expect(tab.page.get_by_role("region", name="Speed")).to_contain_text("Idle")
