"""The library's editors, the prompt view and refused attachments."""

import json

from playwright.sync_api import expect

from tests.page.cards import card, drop, open_scene, rested
from tests.page.driver import DESKTOP, PHONE, look
from tests.page.test_scenes import empty_library  # noqa: F401
from tests.support.client import new_id


def stock(server, collection, **content):
    return server.api.put(f"/{collection}/{new_id()}", content)["id"]


def stored(server, *fields):
    cards = (server.api.get(f"/characters/{item['id']}")["content"] for item in server.api.get("/characters"))
    return [[each[field] for field in fields] for each in cards]


def test_one_card_saved_from_two_tabs_keeps_both_texts(server, new_tab):
    stock(server, "characters", name="Ann")
    tabs = new_tab().go("/characters"), new_tab().go("/characters")

    def save_both(*edits):
        for tab, (label, text) in zip(tabs, edits, strict=True):
            tab.button("Edit Ann").click()
            tab.dialog.get_by_label(label, exact=True).fill(text)
        for tab in tabs:
            tab.button("Save").click()
            expect(tab.dialog).to_have_count(0)

    save_both(("Description", "Tall"), ("Personality", "Bold"))
    assert stored(server, "description", "personality") == [["Tall", "Bold"]]
    save_both(("Description", "Short"), ("Description", "Taller"))
    expect(tabs[1].alert).to_contain_text("saved as “Ann (copy)”")
    assert stored(server, "name", "description") == [["Ann", "Short"], ["Ann (copy)", "Taller"]]


def test_changes_that_are_being_saved_are_not_called_discarded(server, tab):
    stock(server, "characters", name="Ann")
    held = []
    tab.go("/characters").button("Edit Ann").click()
    tab.dialog.get_by_label("Personality").fill("Bold")
    tab.page.route("**/api/characters/*?base=*", lambda route: held.append(route))
    tab.button("Save").click()
    expect(tab.button("Save")).to_be_disabled()
    expect(tab.dialog.get_by_label("Personality")).to_be_disabled()  # more typing would be lost as it closes
    tab.page.keyboard.press("Escape")
    held[0].continue_()
    expect(tab.page.locator("dialog")).to_have_count(0)
    expect(tab.page.get_by_text("discarded")).to_have_count(0)
    assert stored(server, "personality") == [["Bold"]]


def test_a_card_whose_save_fails_after_escape_is_still_in_its_editor(server, tab):
    stock(server, "characters", name="Ann")
    held = []
    tab.go("/characters").button("Edit Ann").click()
    tab.dialog.get_by_label("Personality").fill("Bold")
    tab.page.route("**/api/characters/*?base=*", lambda route: held.append(route), times=1)
    tab.button("Save").click()
    expect(tab.button("Save")).to_be_disabled()
    tab.page.keyboard.press("Escape")
    held[0].abort()
    expect(tab.dialog.get_by_role("alert")).to_contain_text("cannot be reached")
    tab.button("Save").click()
    expect(tab.page.locator("dialog")).to_have_count(0)
    assert stored(server, "personality") == [["Bold"]]


def test_keys_are_parted_by_commas_and_a_bad_pattern_is_named(server, tab):
    tab.go("/lorebooks").button("New lorebook").click()
    tab.dialog.get_by_label("Name").fill("Caves")
    tab.button("New entry").click()
    tab.dialog.get_by_label("Keys", exact=True).fill("goblin, orc\n/trol{1,2}/i, /ogre(/")
    look(tab, "keys", tab.dialog.get_by_text("/ogre(/ is not a valid pattern"))
    tab.button("Save").click()
    expect(tab.dialog).to_have_count(0)
    book = server.api.get(f"/lorebooks/{server.api.get('/lorebooks')[0]['id']}")["content"]
    assert book["entries"][0]["keys"] == ["goblin", "orc", "/trol{1,2}/i", "/ogre(/"]


def test_a_chat_dropped_before_its_card_gets_its_cast_and_keeps_its_player(tab):
    lines = [{"name": "Ann", "mes": "Ahoy."}, {"name": "Sam", "mes": "Hello.", "is_user": True}]
    drop(tab.go("/characters"), {"Harbour.jsonl": "\n".join(map(json.dumps, lines)).encode(), "Ann.json": card("Ann")})
    expect(tab.page.get_by_role("region", name="Imports")).to_contain_text("Imported 2 of 2 files")
    tab.link("Harbour").click()
    expect(tab.button("Have Ann speak")).to_be_visible()
    expect(tab.button("Speak as: Sam")).to_be_visible()


def test_a_greeting_takes_the_persona_and_the_prompt_view_each_speaker_and_past_reply(server, tab):
    stock(server, "personas", name="Kim")
    ids = [
        stock(server, "characters", name=name, first_mes="Hi, {{user}}.", post_history_instructions=f"Rule of {name}.")
        for name in ("Ann", "Bo")
    ]
    scene = {"cast": [{"character": id} for id in ids], "order": "fixed"}
    settings = {"sampling": {"max_tokens": 2}}
    tab.go(f"/c/{server.api.post('/conversations', {'id': new_id(), 'scene': scene, 'settings': settings})['id']}")
    expect(tab.contents).to_have_text(["Hi, User."])
    open_scene(tab).get_by_label("You play").select_option(label="Kim")
    expect(tab.contents).to_have_text(["Hi, Kim."])
    tab.button("Scene").click()
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog.locator("pre")).to_contain_text("Rule of Bo.")
    tab.dialog.get_by_label("Next speaker").select_option(label="Ann")
    expect(tab.dialog.locator("pre")).to_contain_text("Rule of Ann.")
    look(tab, "prompt-next")
    tab.page.keyboard.press("Escape")
    tab.button("Have Bo speak").click()
    rested(tab, 2)
    tab.choose("Show its prompt", "More", tab.last)
    expect(tab.dialog.locator("pre")).to_contain_text("Rule of Bo.")
    for screen in (DESKTOP, PHONE):
        tab.page.set_viewport_size(screen["viewport"])
        look(tab, "prompt-past", tab.dialog.get_by_text("This is what the reply was given."))


def test_too_many_files_and_a_damaged_pdf_are_refused_in_words(tab):
    def attach(*files):
        with tab.page.expect_file_chooser() as chooser:
            tab.button("Attach files").click()
        chooser.value.set_files([{"name": name, "mimeType": kind, "buffer": data} for name, kind, data in files])

    tab.go()
    attach(("b.pdf", "application/pdf", b"%PDF-1.4 BT (Hi) Tj ET"))
    expect(tab.page.get_by_text("b.pdf is damaged or incomplete")).to_be_visible()
    attach(*((f"{number}.txt", "text/plain", b"Oak") for number in range(1, 22)))
    expect(tab.page.get_by_text("can have 20 files, so 21.txt was not attached")).to_be_visible()
    expect(tab.page.get_by_role("list", name="Attached files").get_by_role("listitem")).to_have_count(20)
