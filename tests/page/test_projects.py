"""Projects, the archive, temporary chats and the about-me, as a person uses them."""

import re

import pytest
from playwright.sync_api import expect

from tests.page.driver import PHONE, look, seed
from tests.page.reciter import GREETING
from tests.support.client import Chat
from tests.support.projects import Project
from tests.support.server import wait_for
from tests.support.vision import blotches, file_of


@pytest.fixture(autouse=True)
def nothing_left(server):
    yield
    for fact in server.api.patch("/profile", {"about": ""})["facts"]:
        server.api.delete(f"/profile/facts/{fact['id']}")
    for project in server.api.get("/projects"):
        server.api.delete(f"/projects/{project['id']}")


def name(tab, text):
    tab.page.get_by_role("textbox", name="Name").fill(text)
    tab.button("Save").click()


def attach(tab, button, name, data):
    with tab.page.expect_file_chooser() as chooser:
        button.click()
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})


def test_a_project_is_set_up_and_chatted_in_on_a_phone(new_tab):
    tab = new_tab(**PHONE).go()
    tab.button("Show the sidebar").click()
    tab.choose("New project", "Tools")
    name(tab, "Garden")
    tab.page.get_by_role("textbox", name="Instructions").fill("We garden on clay.")
    attach(tab, tab.button("Add files"), "beds.txt", b"Leeks in the north bed.")
    look(tab, "project", tab.button("Remove beds.txt"))
    tab.page.get_by_text("Settings for new chats").click()
    expect(tab.page.get_by_text("Settings hold for")).to_contain_text("each chat that begins in this project.")
    tab.page.get_by_role("textbox", name="Temperature", exact=True).fill("0.3")
    tab.button("New chat").click()
    expect(tab.page.get_by_role("heading", name="Garden")).to_be_visible()
    expect(tab.ask("What grows?")).to_have_text(GREETING)
    assert "north bed.\n```\n\nWe garden on clay." in tab.server.api.get(f"/conversations/{tab.id}/prompt")["text"]
    assert tab.stored_settings()["sampling"]["temperature"] == 0.3

    tab.choose("Move to a project", "Conversation options")
    tab.button("No project").click()
    wait_for(lambda: "clay" not in tab.server.api.get(f"/conversations/{tab.id}/prompt")["text"])


def test_conversations_are_dragged_selected_archived_and_found(tab):
    project = Project(tab.server, "Orchard")
    a, b, c = (seed(tab.server, "Quince jelly", title=f"Quince {n}", updated=2**32 - n) for n in range(3))
    main = tab.go().page.get_by_role("main")
    tab.listing(a).get_by_role("link").drag_to(tab.link("Orchard"))
    expect(tab.listing(a)).to_have_count(0)
    tab.button("Undo").click()

    tab.choose("Select", "Options for Quince 0")
    tab.page.get_by_role("checkbox", name="Quince 2").click(modifiers=["Shift"])
    look(tab, "selecting", tab.page.get_by_text("3 selected"))
    tab.page.get_by_role("checkbox", name="Quince 1").click()
    tab.button("Move to a project").click()
    tab.button("Orchard").click()
    tab.link("Orchard").click()
    expect(main.get_by_role("link")).to_have_text(["Quince 0", "Quince 2"])
    tab.choose("Archive", "Options for Quince 2")
    expect(main.get_by_role("link")).to_have_text(["Quince 0"])

    tab.button("Search").click()
    tab.dialog.get_by_role("combobox").fill("quince jelly")
    hits = tab.page.get_by_role("listbox").get_by_role("option")
    expect(hits).to_have_count(3)
    tab.button("Narrow the search").click()
    expect(hits).to_contain_text(["Archive · Orchard", "Orchard"])
    expect(hits).to_have_count(2)
    look(tab, "search-narrowed")
    tab.page.get_by_label("To", exact=True).fill("2001-01-01")
    expect(tab.dialog).to_contain_text("Nothing matches")
    tab.button("Close").click()

    tab.choose("Archive", "Tools")
    main.get_by_role("link", name="Quince 2").click()
    tab.button("Unarchive").click()
    expect(tab.page.get_by_role("list", name="In Orchard").get_by_role("link")).to_have_text(["Quince 0", "Quince 2"])
    tab.link("Orchard").click()
    tab.choose("Delete the project", "Project options")
    tab.button("Delete").click()
    expect(tab.link("Orchard")).to_have_count(0)
    assert tab.server.api.call("GET", project.path).status_code == 404
    for id in (a, b, c):
        expect(tab.listing(id)).to_have_count(1)
        tab.server.api.delete(f"/conversations/{id}")


def test_a_temporary_chat_outlasts_a_reload_and_leaves_nothing_in_the_browser(new_tab):
    tab = new_tab(**PHONE).go()
    tab.page.add_init_script(
        "{ const put = Storage.prototype.setItem; window.stored = []; Storage.prototype.setItem = "
        "function (...pair) { stored.push(pair); put.apply(this, pair); }; }"
    )
    tab.button("Temporary chat").click()
    look(tab, "temporary", tab.page.get_by_text("Nothing here is saved"))
    address = tab.page.url
    tab.page.reload()
    expect(tab.ask("zqxsecret")).to_have_text(GREETING)
    tab.box.fill("zqxdraft")
    with tab.page.expect_response(re.compile("/api/pictures/")) as picture:
        attach(tab, tab.button("Attach files"), "zqx.png", file_of(blotches(8, 8)))
    assert (picture.value.status, picture.value.headers["cache-control"]) == (200, "no-store")
    assert "zqx" not in str(tab.page.evaluate("[stored, document.title]"))
    assert tab.id not in str(tab.page.evaluate("stored"))
    tab.button("End chat").click()
    expect(tab.title).to_have_text("New chat")
    tab.page.goto(address)
    expect(tab.page.get_by_text("This temporary chat has ended")).to_be_visible()


def test_it_remembers_when_asked_and_knows_the_devices_day(new_tab):
    tab = new_tab(**PHONE, timezone_id="Asia/Kolkata").go()
    tab.box.fill("Remember that I keep bees.")
    tab.button("Send").click()
    expect(tab.page.get_by_text("Remembered: I keep bees.")).to_be_visible()
    tab.finished()
    tab.choose("Remember across chats", within=tab.last)
    tab.button("Save").click()
    expect(tab.dialog).to_have_count(0)
    tab.go("/about").page.get_by_role("textbox", name="About me").fill("I live in Pune.")
    tab.button(f"Forget “{GREETING}”").click()
    tab.button("Edit “I keep bees.”").click()
    tab.page.get_by_role("textbox", name="Fact").fill("I keep hens.")
    tab.button("Save").click()
    look(tab, "about", tab.button("Edit “I keep hens.”"))
    chat = Chat(tab.server)
    wait_for(lambda: all(each in chat.prompt() for each in ("Pune", "hens")) and GREETING not in chat.prompt())
    assert tab.server.api.get("/profile")["utc_offset"] == 330
