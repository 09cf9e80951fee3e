import json
import re
import shutil
from datetime import date, timedelta
from pathlib import Path

from playwright.sync_api import expect

from fireside.chat.store import backups
from fireside.chat.store.folder import DataFolder
from tests.page.driver import PHONE, PROJECT, archive_of, look, seed
from tests.page.reciter import GREETING
from tests.support.client import Chat, new_id
from tests.support.server import wait_for


def test_a_new_chat_gets_an_address_and_a_title_and_can_be_renamed(tab):
    tab.go().button("Explain something").click()
    expect(tab.box).to_have_value(re.compile("fire crackles"))
    tab.box.press("Enter")
    expect(tab.finished()).to_have_text(GREETING)
    expect(tab.page).to_have_url(re.compile(r"/c/\w+$"))
    expect(tab.title).not_to_have_text("New chat")

    tab.choose("Rename", "Conversation options")
    tab.page.keyboard.type("Crackling")
    tab.page.keyboard.press("Enter")
    expect(tab.listing(tab.id)).to_have_text("Crackling")
    tab.page.reload()
    expect(tab.page).to_have_title("Crackling · Fireside")


def test_a_pinned_conversation_heads_the_list(tab):
    old = seed(tab.server, "Hi", title="From long ago", updated=1e9)
    tab.go().choose("Pin", "Options for From long ago")
    expect(tab.sidebar.get_by_role("list", name="Pinned")).to_have_text("From long ago")
    tab.choose("Unpin", "Options for From long ago")
    expect(tab.sidebar.get_by_role("list", name="September 2001").locator(f"[href='/c/{old}']")).to_be_visible()


def test_a_dialog_from_the_sidebar_has_the_heading_of_any_other(tab):
    tab.open("Hi", title="Misnamed")
    sizes = set()
    for menu in ("Conversation options", "Options for Misnamed"):
        tab.choose("Rename", menu)
        sizes.add(tab.dialog.get_by_role("heading").evaluate("heading => getComputedStyle(heading).fontSize"))
        tab.button("Cancel").click()
    assert len(sizes) == 1


def test_on_a_phone_an_offer_to_undo_covers_no_row(new_tab):
    tab = new_tab(**PHONE).open("Hi", "Hello", title="Small news")
    tab.choose("Delete", within=tab.last)
    notice = tab.page.locator(".notice:visible")
    expect(notice).to_be_in_viewport(ratio=0.99)
    for above in (tab.transcript, tab.box):
        assert above.evaluate("each => each.getBoundingClientRect().bottom") <= notice.bounding_box()["y"]


def test_the_trash_gives_back_until_it_is_emptied(tab):
    tab.server.api.delete("/trash")
    id = tab.open("Hi", title="Old news").id
    tab.choose("Move to the trash", "Conversation options")
    expect(tab.listing(id)).to_have_count(0)
    tab.button("Undo").click()
    tab.choose("Move to the trash", "Options for Old news")
    tab.choose("Trash", "Tools")
    tab.button("Restore").click()
    expect(tab.page.get_by_text("The trash is empty")).to_be_visible()

    tab.choose("Move to the trash", "Options for Old news")
    backups.make(DataFolder(tab.server.data_folder), "daily")
    tab.button("Delete for good").click()
    expiry = date.today() + timedelta(30)
    expect(tab.dialog).to_contain_text(f"in automatic backups until {expiry:%B} {expiry.day}, {expiry.year}.")
    look(tab, "delete")
    tab.button("Delete").click()
    expect(tab.page.get_by_text("The trash is empty")).to_be_visible()
    assert tab.server.api.call("GET", f"/conversations/{id}").status_code == 404


def test_search_jumps_to_a_message_far_back_and_the_reader_can_scroll_on(tab):
    turns = [f"Line number {index}" for index in range(400)]
    turns[30] = "The <b>quince</b> tree is in flower"
    seed(tab.server, *turns, title="Walled garden")
    tab.go().button("Search").click()
    tab.page.keyboard.type("quince")
    expect(tab.page.get_by_role("option")).to_contain_text([turns[30]])
    expect(tab.dialog.locator("mark")).to_have_text("quince")
    tab.page.keyboard.press("Enter")
    expect(tab.transcript.get_by_text("quince")).to_be_in_viewport()
    expect(tab.messages.filter(has_text="quince")).to_be_focused()

    tab.until(
        "document.querySelector('.transcript').scrollBy(0, 600) || document.body.innerText.includes('number 130')"
    )
    tab.button("Go to the end").click()
    expect(tab.transcript.get_by_text("Line number 399")).to_be_in_viewport()


def test_search_finds_another_branch_and_says_when_nothing_matches(tab):
    tab.open("Hi", "A medlar")
    tab.button("Regenerate").click()
    expect(tab.contents.last).to_have_text(GREETING)
    tab.button("Search").click()
    tab.dialog.get_by_role("combobox").fill('zzz "')
    expect(tab.dialog).to_contain_text("Nothing matches")
    tab.dialog.get_by_role("combobox").fill("medlar")
    tab.page.get_by_role("option").click()
    expect(tab.contents).to_have_text(["Hi", "A medlar"])


def test_search_says_when_there_is_more_and_enter_waits_for_the_present_query(new_tab):
    tab = new_tab(**PHONE).open(*[f"Bullace {number}" for number in range(35)])
    notepad = Chat(tab.server, kind="notepad", title="Jam")
    tab.server.api.put(f"{notepad.path}/draft", {"content": "Boil the damsons from Łódź."})
    tab.page.keyboard.press("Control+K")
    box, hits = tab.dialog.get_by_role("combobox"), tab.page.get_by_role("option")
    box.fill("bullace")
    expect(hits).to_have_count(30)
    look(tab, "search-more", tab.dialog.get_by_text("These are the first 30."))
    tab.button("Show more").click()
    expect(hits).to_have_count(35)
    expect(tab.button("Show more")).to_have_count(0)

    held = []
    tab.page.route("**/api/search?*", lambda route: held.append(route), times=1)
    with tab.page.expect_request("**/api/search?*"):
        box.fill("lodz")
    box.press("Enter")
    expect(hits).to_have_count(35)
    held[0].continue_()
    expect(tab.title).to_have_text("Jam")


def test_a_deleted_message_keeps_its_arrows_and_goes_with_the_trash(tab):
    tab.server.api.delete("/trash")
    tab.open("First try", "One")
    first = tab.stored()[0]["id"]
    for fields in ({"content": "Second try", "replaces": first}, {"content": "Two", "role": "assistant"}):
        tab.server.api.post(f"/conversations/{tab.id}/messages", {"id": new_id(), **fields})
    expect(tab.contents).to_have_text(["Second try", "Two"])
    tab.choose("Delete", within=tab.messages.first)
    expect(tab.contents).to_have_text(["Two"])
    look(tab, "deleted", tab.page.get_by_text("Deleted message"))
    tab.button("Previous alternative").click()
    expect(tab.contents).to_have_text(["First try", "One"])
    tab.button("Next alternative").click()
    expect(tab.contents).to_have_text(["Two"])

    look(tab, "trash-messages", tab.go("/trash").page.get_by_text("Still stored: 1 deleted message."))
    tab.button("Empty the trash").click()
    tab.button("Delete").click()
    expect(tab.page.get_by_text("The trash is empty")).to_be_visible()


def test_drafts_survive_a_reload_and_reach_the_server(new_tab):
    tab = new_tab().go()
    tab.box.fill("Not yet a chat")
    tab.open("Hi", "Hello").box.fill("Half a thought")
    tab.page.reload()
    expect(tab.box).to_have_value("Half a thought")
    expect(tab.page.get_by_text("14 tokens")).to_be_visible()
    expect(new_tab().go(f"/c/{tab.id}").box).to_have_value("Half a thought")

    tab.button("Send").click()
    tab.finished()
    wait_for(lambda: len(tab.stored()) == 4)
    tab.page.reload()
    expect(tab.messages).to_have_count(4)
    expect(tab.box).to_have_value("")
    tab.link("New chat").click()
    expect(tab.box).to_have_value("Not yet a chat")


def test_importing_reports_on_each_file_and_makes_no_doubles(tab):
    lines = [{"chat_metadata": {}}, {"name": "Morwen", "mes": "The ford is flooded.", "send_date": "Midwinter"}]
    files = [
        {"name": "Morwen.jsonl", "mimeType": "text/plain", "buffer": "\r\n".join(map(json.dumps, lines)).encode()},
        {"name": "broken.json", "mimeType": "text/plain", "buffer": b'{"history": ['},
    ]
    tab.go().choose("Import and export", "Tools")
    reports = tab.page.get_by_role("list", name="Imports").get_by_role("listitem")
    for outcome in ["Imported 1 conversation (SillyTavern)", "Already here: 1"]:
        with tab.page.expect_file_chooser() as chooser:
            tab.page.get_by_role("button", name="Choose files").click()
        chooser.value.set_files(files)
        expect(reports.first).to_contain_text(outcome)
        expect(reports.nth(1).get_by_role("alert")).to_contain_text("JSON")
    expect(reports.first).to_contain_text("Dates that could not be read")
    tab.button("Close").click()
    tab.link("Morwen").click()
    expect(tab.page.get_by_role("article", name="Morwen")).to_contain_text("The ford is flooded.")
    tab.link("Characters").click()
    expect(tab.link("Personas")).to_be_visible()
    expect(tab.page.get_by_role("region", name="Imports")).to_have_count(0)


def test_one_zip_brings_the_history_of_every_other_app(tab, tmp_path):
    bundle = shutil.make_archive(tmp_path / "history", "zip", PROJECT / "tests/chat/samples")
    with tab.go().page.expect_file_chooser() as chooser:
        tab.choose("Import and export", "Tools")
        tab.page.get_by_role("button", name="Choose files").click()
    chooser.value.set_files(bundle)
    expect(tab.page.get_by_role("button", name="Choose files")).to_contain_text("LM Studio")
    samples = len(list((PROJECT / "tests/chat/samples").iterdir()))
    for name in (f"{samples} conversations", "ChatGPT", "ExLlama", "ExUI", "Open WebUI", "SillyTavern"):
        expect(tab.page.get_by_role("list", name="Imports")).to_contain_text(name)
    tab.button("Close").click()
    expect(tab.sidebar.get_by_role("list", name="November 2023")).to_have_text("Crème brûlée")
    tab.choose("Unpin", "Options for Tides")  # it was pinned in Open WebUI


def test_one_or_all_can_be_exported(tab):
    def saved(action):
        with tab.page.expect_download() as download:
            action()
        return Path(download.value.path()).read_text()

    other = seed(tab.server, "Elsewhere")
    tab.open("Is it raining?", "Only a little.")
    for name in ["JSON", "Markdown", "SillyTavern"]:
        text = saved(lambda name=name: tab.choose(f"Export as {name}", "Conversation options"))
        assert "Only a little." in text
        assert "Elsewhere" not in text
    tab.choose("Import and export", "Tools")
    everything = json.loads(saved(tab.button("Export as JSON").click))
    assert {other, tab.id} <= {conversation["id"] for conversation in everything["conversations"]}


def test_older_conversations_are_listed_on_request(tab):
    archive = archive_of()
    archive["conversations"] = [archive_of("Hi", updated=1e8 + n)["conversations"][0] for n in range(110)]
    imported = tab.server.api.post("/import", params={"name": "many.json"}, data=json.dumps(archive))["imported"]
    oldest = tab.listing(archive["conversations"][0]["id"])
    expect(tab.go().button("Show older")).to_be_visible()
    expect(oldest).to_have_count(0)
    tab.button("Show older").click()
    expect(oldest).to_have_count(1)
    for listing in imported:
        tab.server.api.delete(f"/conversations/{listing['id']}")
    expect(oldest).to_have_count(0)
