"""Directions, versions, swipes, quick replies, default presets, and who among a cast knows what."""

import pytest
from playwright.sync_api import expect

from tests.page.cards import open_scene, rested
from tests.page.driver import PHONE, look
from tests.page.reciter import GREETING
from tests.support.scenes import Play


@pytest.fixture(autouse=True)
def nothing_left_behind(server):
    yield
    server.api.put("/quick-replies", {"replies": []})
    server.api.patch("/default-presets", {"chat": None})
    for collection in ("characters", "personas", "lorebooks"):
        for item in server.api.get(f"/{collection}"):
            server.api.delete(f"/{collection}/{item['id']}")


def drag(tab, by):
    """A finger across the last message."""
    box, touch = tab.last.locator(".content").bounding_box(), tab.page.context.new_cdp_session(tab.page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for kind, share in (("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1)):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x + by * share, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_reply_is_steered_and_one_of_its_versions_chosen_and_swiped_by_key(tab):
    tab.open("Well?", {"content": "Yes.", "model": "old"})
    alternatives = tab.last.get_by_role("group", name="Alternatives")
    tab.button("Steer", tab.last).click()
    tab.dialog.get_by_label("Direction").fill("She refuses")
    tab.button("3").click()
    tab.button("Write").click()
    expect(tab.dialog.locator("li[aria-busy=false] .content")).to_have_text([GREETING] * 3)
    look(tab, "versions")
    tab.button("Choose version 2").click()
    expect(alternatives).to_have_text("3 / 4")
    expect(tab.last).to_contain_text("She refuses")

    tab.page.reload()
    tab.button("3 / 4").click()
    expect(tab.dialog.locator(".content")).to_have_text(["Yes.", *[GREETING] * 3])
    tab.button("Choose version 4").click()
    expect(alternatives).to_have_text("4 / 4")
    tab.last.press("ArrowRight")
    expect(alternatives).to_have_text("5 / 5")
    assert tab.stored()[-1]["direction"] == ""


def test_a_status_box_is_drawn_among_the_versions_too(tab):
    play = Play(tab.server, ["Odo"])
    first = play.add("<div><b>Health</b> 8</div>", speaker=play.ids["Odo"])
    play.add("<div><b>Health</b> 5</div>", replaces=first)
    tab.go(f"/c/{play.id}")
    tab.button("2 / 2").click()
    expect(tab.dialog.locator(".box b")).to_have_text(["Health"] * 2)


def test_a_finger_swipes(new_tab):
    tab = new_tab(**PHONE).open("Well?", {"content": "Yes.", "model": "old"})
    alternatives = tab.last.get_by_role("group", name="Alternatives")
    drag(tab, -120)
    expect(alternatives).to_have_text("2 / 2")
    drag(tab, 120)
    expect(alternatives).to_have_text("1 / 2")
    tab.choose("Steer", within=tab.last)
    look(tab, "steer", tab.dialog)


def test_quick_replies_and_a_default_preset(tab):
    tab.go().open_settings("Default presets", "Quick replies")
    tab.settings.get_by_label("New chats").select_option(label="Story")
    expect(tab.settings.get_by_label("Preset", exact=True).locator(":checked")).to_have_text("Story")
    for text, action in (("Go on.", "Sends it"), ("*nods*", "Adds it to the draft"), ("Curt", "Steers the last reply")):
        tab.button("New quick reply").click()
        tab.dialog.get_by_label("Text", exact=True).fill(text)
        tab.dialog.get_by_label("A click").select_option(label=action)
        tab.button("Save").click()
        expect(tab.dialog).to_have_count(0)
    bar = tab.page.get_by_role("group", name="Quick replies").filter(has=tab.page.locator(".chip"))
    expect(tab.button("Curt", bar)).to_be_disabled()
    tab.box.fill("Well")
    tab.button("*nods*", bar).click()
    tab.button("Go on.", bar).click()
    tab.finished()
    tab.button("Curt", bar).click()
    expect(tab.last).to_contain_text(f"{GREETING}Curt")
    expect(tab.box).to_have_value("Well *nods*")
    assert (tab.stored()[0]["content"], tab.stored_settings()["sampling"]["dry_multiplier"]) == ("Go on.", 0.8)
    look(tab, "quick-replies")


def test_changing_quick_replies_keeps_those_of_another_device(tab):
    def add_elsewhere(text):
        replies = [*tab.server.api.get("/quick-replies"), {"id": text, "label": text, "text": text}]
        tab.server.api.put("/quick-replies", {"replies": replies})

    add_elsewhere("One")
    tab.go().open_settings("Quick replies")
    rows = tab.settings.get_by_role("list", name="Your quick replies").get_by_role("listitem")
    expect(rows).to_have_text(["One"])
    add_elsewhere("Two")
    tab.button("New quick reply").click()
    tab.dialog.get_by_label("Text", exact=True).fill("Three")
    tab.button("Save").click()
    expect(rows).to_have_text(["One", "Two", "Three"])
    add_elsewhere("Four")
    tab.button("Move Three up").click()
    expect(rows).to_have_text(["One", "Three", "Two", "Four"])
    add_elsewhere("Five")
    tab.button("Delete One").click()
    expect(rows).to_have_text(["Three", "Two", "Four", "Five"])


def test_a_whisper_and_an_absence_keep_words_from_a_character(new_tab, server):
    play = Play(server, ["Maren", "Odo"], order="fixed")
    play.change(settings={"system_prompt": "Play.", "sampling": {"max_tokens": 4}})
    tab = new_tab(**PHONE).go(f"/c/{play.id}")

    def knows(name, words):
        return words in play.view(speaker=play.ids[name])["text"]

    tab.button("Whisper").click()
    tab.page.get_by_role("menuitemcheckbox", name="Odo").click()
    tab.page.reload()
    expect(tab.page.get_by_text("Whispering to Odo")).to_be_visible()
    tab.send("The key is brass.")
    assert [each["name"] for each in rested(tab, 2)] == ["Sam", "Odo"]
    expect(tab.last).to_contain_text("Heard only by you and Odo")
    look(tab, "whisper")
    tab.button("Speak aloud").click()

    panel = open_scene(tab)
    tab.choose("Send away", "Options for Odo")
    expect(panel).to_contain_text("OdoAway")
    panel.get_by_role("button", name="Close").click()
    tab.send("Odo snores.")
    assert [each["name"] for each in rested(tab, 4)[2:]] == ["Sam", "Maren"]
    expect(tab.transcript).to_contain_text("Without Odo from here")
    assert (knows("Maren", "brass"), knows("Odo", "snores")) == (False, False)

    tab.choose("Who witnessed this", within=tab.messages.first)
    tab.page.get_by_role("checkbox", name="Maren").click()
    tab.button("Save").click()
    expect(tab.messages.first).to_contain_text("Heard only by you, Maren, and Odo")
    open_scene(tab)
    tab.choose("Catch up", "Options for Odo")
    expect(tab.page.locator(".comings")).to_have_count(0)
    assert (knows("Maren", "brass"), knows("Odo", "snores")) == (True, True)
