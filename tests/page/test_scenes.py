import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.page.cards import book, card, drop, open_scene, pick, png, rested
from tests.page.driver import DESKTOP, PHONE, look
from tests.page.reciter import GREETING


@pytest.fixture(autouse=True)
def empty_library(server):
    for collection in ("characters", "personas", "lorebooks", "backgrounds"):
        for item in server.api.get(f"/{collection}"):
            server.api.delete(f"/{collection}/{item['id']}")


def test_cards_are_dropped_found_edited_and_exported(tab):
    original = card("Ann", tags=["sea"], description="A pilot.", extensions={"unknown": [1, 2]})
    drop(tab.go("/characters"), {"ann.png": png(original), "bo.json": card("Bo"), "photo.png": png()})
    expect(tab.page.get_by_role("region", name="Imports")).to_contain_text("Imported 2 of 3 files")
    expect(tab.alert).to_contain_text("photo.png")
    names = tab.page.get_by_role("list", name="Characters").locator("strong")
    expect(names).to_have_text(["Ann", "Bo"])
    tab.page.get_by_role("searchbox").fill("bo")
    expect(names).to_have_text(["Bo"])
    tab.choose("Delete", "Options for Bo")
    tab.button("Delete").click()
    expect(names).to_have_count(0)
    tab.page.get_by_role("searchbox").fill("")
    expect(names).to_have_text(["Ann"])
    expect(tab.page.get_by_role("searchbox")).to_be_focused()

    tab.button("Edit Ann").click()
    tab.dialog.get_by_label("Personality").fill("Brave")  # the model reads a byte at a time
    expect(tab.dialog.locator(".field:has-text('Personality') .token-count")).to_have_text("5 tokens")
    tab.page.keyboard.press("Escape")
    tab.button("Undo").click()
    tab.button("Save").click()
    expect(tab.dialog).to_have_count(0)
    with tab.page.expect_download() as download:
        tab.choose("Export as JSON", "Options for Ann")
    exported = json.loads(Path(download.value.path()).read_text())
    assert exported["data"] == original["data"] | {"personality": "Brave"}
    with tab.page.expect_download() as download:
        tab.choose("Export as PNG", "Options for Ann")
    assert Path(download.value.path()).read_bytes().startswith(b"\x89PNG")


def test_a_new_lorebook_and_a_note_steer_an_ordinary_chat(tab):
    tab.go("/lorebooks").button("New lorebook").click()
    tab.dialog.get_by_label("Name").fill("Coast")
    for title, chance in (("Lantern", "100"), ("Ghost", "0")):
        tab.button("New entry").click()
        tab.dialog.get_by_label("Title", exact=True).fill(title)
        tab.dialog.get_by_label("Keys", exact=True).fill("lamp\nlight")
        tab.dialog.get_by_label("Text", exact=True).fill(f"The {title} is green.")
        tab.dialog.get_by_text("Chance and timing").click()
        tab.dialog.get_by_label("Probability").fill(chance)
    tab.button("Save").click()
    expect(tab.button("Edit Coast")).to_be_visible()

    tab.link("New chat").first.click()
    panel = open_scene(tab, "Author’s note", "Lore")
    panel.get_by_label("Note", exact=True).fill("Keep it eerie.")
    tab.button("Attach lorebooks").click()
    pick(tab, "Coast", action="Attach")
    panel.get_by_label("Place lore where its file asks").check()
    tab.ask("Is that a light?")
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog.locator("pre")).to_contain_text(re.compile("Lantern is green.*a light.*Keep it eerie", re.S))
    fired = tab.dialog.get_by_role("listitem")
    expect(fired.filter(has_text="Lantern")).to_contain_text(re.compile("key .light.*Fired"))
    expect(fired.filter(has_text="Ghost")).to_contain_text("Held back")


def test_a_scene_is_directed_and_played_in_every_voice(tab):
    for name in ("Ann", "Anna", "雪"):
        tab.server.api.put(f"/characters/c{len(name)}", {"name": name, "first_mes": f'*waves* "I am {name}."'})
    panel = open_scene(tab.go())
    tab.button("Add characters").click()
    pick(tab, "Ann", "Anna", "雪", action="Add")
    expect(tab.last.locator("em")).to_have_text("waves")
    expect(tab.last.locator("q")).to_have_text('"I am Ann."')

    tab.button("New persona").click()
    tab.dialog.get_by_label("Name").fill("Wren")
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Choose a portrait").click()
    chooser.value.set_files({"name": "wren.png", "mimeType": "image/png", "buffer": png()})
    expect(tab.button("Remove")).to_be_visible()
    tab.button("Save").click()
    panel.get_by_label("Turn order").select_option(label="Fixed order")
    tab.choose("Move up", "Options for 雪")
    tab.button("Mute Ann").click()
    panel.get_by_label("Colour of Anna").fill("#112233")
    expect(tab.button("Speak as: Wren")).to_be_visible()

    tab.send("Hello.")
    assert [message["name"] for message in rested(tab, 4)] == ["Ann", "Wren", "雪", "Anna"]
    expect(tab.messages.nth(1).locator("img")).to_have_js_property("complete", True)
    assert tab.messages.nth(1).locator("img").evaluate("picture => picture.naturalWidth")
    expect(tab.last.locator(".likeness")).to_have_css("border-color", "rgb(17, 34, 51)")
    tab.button("Have Ann speak (muted)").click()
    assert rested(tab, 5)[-1]["name"] == "Ann"
    tab.button("Write my turn for me").click()
    assert [rested(tab, 6)[-1][field].strip() for field in ("role", "name", "content")] == ["user", "Wren", GREETING]

    tab.choose("Remove from the scene", "Options for Anna")
    tab.button("Let the scene run").click()
    tab.dialog.get_by_role("textbox").fill("2")
    tab.button("Run").click()
    assert [message["name"] for message in rested(tab, 8)[6:]] == ["雪", "雪"]

    panel.get_by_label("Turn order").select_option(label="I choose")
    for old, new in (("Wren", "Narrator"), ("Narrator", "雪")):
        tab.button(f"Speak as: {old}").click()
        tab.page.get_by_role("menuitemradio", name=new).click()
        tab.send("Night falls.")
    assert [(each["role"], each["name"]) for each in rested(tab, 10)[8:]] == [
        ("system", "Narrator"),
        ("assistant", "雪"),
    ]


def test_text_in_a_card_is_never_markup_and_fetches_nothing(tab):
    bait = f"{tab.server.url}/bait"
    markup = f'<img src="{bait}" onerror="window.burnt=1"><b class="burnt">x</b> ![x]({bait})'
    lore = book({"keys": [markup], "content": markup, "comment": markup, "constant": True}, name=markup)
    texts = dict.fromkeys(("description", "first_mes", "creator", "creator_notes", "avatar"), markup)
    asked = []
    tab.page.on("request", lambda request: asked.append(request.url))

    def check(showing):
        expect(showing).to_contain_text('<b class="burnt">')
        assert tab.page.evaluate("[window.burnt, document.querySelector('.burnt')]") == [None, None]

    drop(tab.go("/characters"), {"card.json": card(markup, tags=[markup], character_book=lore, **texts)})
    check(tab.page.get_by_role("group", name="Tags"))
    tab.button(f"Edit {markup}").click()
    check(tab.dialog.locator(".entry"))
    tab.button("Cancel").click()
    tab.button(f"Chat with {markup}").click()
    expect(tab.last.locator(".box .burnt")).to_have_text("x")
    check(open_scene(tab))
    tab.choose("Show the exact prompt", "Conversation options")
    check(tab.dialog.get_by_role("listitem"))
    assert [url for url in asked if "bait" in url or not url.startswith(tab.server.url)] == []


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_starter_scene_is_one_click_away_and_axe_finds_nothing_serious(new_tab, device):
    tab = new_tab(**device)
    tab.go().button("Play a scene").click()
    expect(tab.page.get_by_role("group", name="Cast").locator("img")).to_have_count(3)
    open_scene(tab, "Author’s note", "Lore")
    look(tab, "scene", tab.button("Mute Odo"))
    look(tab, "library", tab.go("/characters").button("Edit Odo"))
    tab.button("Edit Odo").click()
    tab.dialog.get_by_text("Lore in the card").click()
    tab.button("New entry").click()
    look(tab, "card", tab.dialog.get_by_label("Title", exact=True))
