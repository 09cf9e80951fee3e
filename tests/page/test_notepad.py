import json
import re

import pytest
from playwright.sync_api import expect

from tests.page.driver import ENDLESS, archive_of
from tests.page.reciter import GREETING
from tests.support.server import wait_for


def test_the_model_writes_at_the_cursor_and_it_can_be_undone(new_tab):
    tab = new_tab().go()
    tab.button("New notepad").click()
    paper = tab.page.get_by_role("textbox", name="Notepad")
    paper.fill("Dear Ann:[]")
    expect(tab.page.get_by_text("11 tokens")).to_be_visible()
    paper.press("ArrowLeft")
    paper.press("Control+Enter")
    expect(paper).to_have_value(f"Dear Ann:[{GREETING}]")
    expect(paper).to_be_editable()
    expect(tab.title).to_have_text(f"Dear Ann:[{GREETING}]")
    tab.page.keyboard.type("!")
    expect(paper).to_have_value(f"Dear Ann:[{GREETING}!]")

    tab.button("Undo").click()
    expect(paper).to_have_value(f"Dear Ann:[{GREETING}]")
    paper.press("Control+z")
    expect(paper).to_have_value("Dear Ann:[]")
    tab.button("Redo").click()
    expect(tab.page.get_by_text(f"{11 + len(GREETING)} tokens")).to_be_visible()
    expect(new_tab().go(f"/c/{tab.id}").page.get_by_label("Notepad", exact=True)).to_have_value(
        f"Dear Ann:[{GREETING}]"
    )


def test_half_a_word_is_healed(tab):
    tab.open(kind="notepad", draft={"content": "She said: G"})
    paper = tab.page.get_by_role("textbox", name="Notepad")
    paper.press("Control+End")
    tab.button("Continue").click()
    expect(paper).to_have_value("She said: Goodnight, traveller.")


def test_a_reload_while_the_model_writes_loses_nothing(tab):
    tab.open(kind="notepad", draft={"content": "Notes!"}, settings=ENDLESS)
    paper = tab.page.get_by_role("textbox", name="Notepad")
    paper.press("Control+End")
    tab.button("Continue").click()
    expect(paper).to_have_value(re.compile("How a fire burns"))
    tab.page.reload()
    length = len(paper.input_value())
    tab.until(f"document.getElementById('writing').value.length > {length + 100}")
    tab.button("Stop").click()
    expect(paper).to_be_editable()
    expect(paper).to_have_value(f"Notes!{tab.stored()[-1]['content']}")


def stored_text(tab):
    return tab.server.api.get(f"/conversations/{tab.id}/draft")["content"]


def save_elsewhere(tab, content):
    tab.server.api.put(f"/conversations/{tab.id}/draft", {"content": content})


def test_two_devices_write_in_one_notepad_and_both_texts_survive(new_tab):
    desk = new_tab().open(kind="notepad", draft={"content": "One.\n\nSo.\n\nTwo.\n\nAnd.\n\nThree."})
    phone = new_tab().go(f"/c/{desk.id}")
    on_desk, on_phone = (tab.page.get_by_role("textbox", name="Notepad") for tab in (desk, phone))
    expect(on_phone).to_have_value("One.\n\nSo.\n\nTwo.\n\nAnd.\n\nThree.")
    phone.page.route("**/draft", lambda route: route.abort())
    on_phone.fill("One, by phone.\n\nSo.\n\nTwo.\n\nAnd.\n\nThree, by phone.")
    on_desk.fill("One.\n\nSo.\n\nTwo, at the desk.\n\nAnd.\n\nThree at the desk.")
    wait_for(lambda: "desk" in stored_text(desk))
    phone.page.goto("about:blank")
    phone.page.unroute_all()
    phone.go(f"/c/{desk.id}")
    expect(phone.page.get_by_text("Both changes are kept")).to_be_visible()
    wait_for(lambda: "phone" in stored_text(desk))
    for words in ("One, by phone.", "Two, at the desk.", "Three at the desk.", "Three, by phone."):
        assert stored_text(desk).count(words) == 1
    expect(on_phone).to_have_value(stored_text(desk))


@pytest.mark.parametrize(
    ("base", "theirs", "mine", "merged"),
    [
        ("A\nB\nC", "A\nb\nC", "A\nB\nC\nD", "A\nb\nC\nD"),
        ("The red fox", "A red fox", "The red hen", "A red hen"),
        ("Dear", "Dear Ann", "Dear Bob", "Dear Ann\nDear Bob"),
        ("Dear", "Dear A", "Dear Ann", "Dear Ann"),
        ("A\nBee\nC", "A\nC", "A\nBye\nC", "A\nBye\nC"),
    ],
)
def test_a_save_from_an_old_version_is_merged(tab, base, theirs, mine, merged):
    paper = tab.open(kind="notepad", draft={"content": base}).page.get_by_role("textbox", name="Notepad")
    expect(paper).to_have_value(base)
    save_elsewhere(tab, theirs)
    paper.fill(mine)
    wait_for(lambda: stored_text(tab) == merged)
    expect(paper).to_have_value(merged)


def test_continuing_an_old_version_overwrites_nothing(tab):
    paper = tab.open(kind="notepad", draft={"content": "Old"}).page.get_by_role("textbox", name="Notepad")
    expect(paper).to_have_value("Old")
    path = f"/conversations/{tab.id}"
    old = tab.server.api.get(f"{path}/draft")["version"]
    save_elsewhere(tab, "Newer")
    assert tab.server.api.call("POST", f"{path}/replies", {"id": "r", "before": "Old", "base": old}).status_code == 409
    tab.button("Continue").click()
    expect(tab.page.get_by_text("changed on another device")).to_be_visible()
    expect(paper).to_have_value("Newer")
    assert stored_text(tab) == "Newer"


def test_a_save_whose_answer_was_lost_is_not_taken_for_another_devices(tab):
    paper = tab.open(kind="notepad", draft={"content": "Dear"}).page.get_by_role("textbox", name="Notepad")
    expect(paper).to_have_value("Dear")
    tab.page.route("**/draft", lambda route: (route.fetch(), route.abort()), times=1)
    paper.fill("Dear Ann")
    expect(tab.alert).to_contain_text("not saved")
    paper.fill("Dear Bob")
    wait_for(lambda: stored_text(tab) == "Dear Bob")


def test_an_open_notepad_shows_what_an_import_adds(tab):
    archive = archive_of(kind="notepad", draft={"content": "O wild"})
    id = tab.server.api.post("/import", data=json.dumps(archive))["imported"][0]["id"]
    paper = tab.go(f"/c/{id}").page.get_by_role("textbox", name="Notepad")
    expect(paper).to_have_value("O wild")
    tab.choose("Import and export", "Tools")
    with tab.page.expect_file_chooser() as chooser:
        tab.dialog.get_by_text("Choose files to import").click()
    grown = json.dumps(archive).replace("O wild", "O wild west").encode()
    chooser.value.set_files({"name": "a.json", "mimeType": "application/json", "buffer": grown})
    expect(tab.dialog).to_contain_text("Imported 1 conversation")
    tab.button("Close").click()
    expect(paper).to_have_value("O wild west")
