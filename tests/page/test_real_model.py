import pytest
from playwright.sync_api import expect

from tests.page.cards import book, card, drop, open_scene, pick, png, rested
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory, small_model):
    server = Server(tmp_path_factory.mktemp("data"), small_model, "--threads", 1)
    with server:
        yield server


def test_two_conversations_stream_at_once_and_are_there_after_a_restart(new_tab, server):
    tabs = [new_tab().go(), new_tab().go()]
    questions = ["What is the capital of France?", "What colour is grass?"]
    for tab in tabs:
        tab.open_settings("Stopping")
        tab.settings.get_by_role("textbox", name="Temperature").fill("0")
        tab.settings.get_by_label("Ignore the end token").check()
    for tab, question in zip(tabs, questions, strict=True):
        tab.send(question)

    expect(tabs[0].sidebar.get_by_role("img", name="Replying")).to_have_count(2)
    expect(tabs[0].last).to_contain_text("Paris")
    expect(tabs[1].last).to_contain_text("green")
    for tab in tabs * 2:
        tab.grows()
    replies = [tab.stop().text_content() for tab in tabs]

    server.restart(wait=False)
    fresh = new_tab().go()
    for tab, question, reply in zip(tabs, questions, replies, strict=True):
        fresh.listing(tab.id).get_by_role("link").click()
        expect(fresh.contents).to_have_text([question, reply])

    # A tab that stayed open needs no reload.
    tabs[0].settings.get_by_label("Ignore the end token").uncheck()
    tabs[0].settings.get_by_label("Reply length").fill("16")
    expect(tabs[0].ask("And the capital of Italy?")).to_contain_text("Rome")


def test_a_scene_with_imported_lore_is_played_swiped_and_goes_on_after_a_restart(tab, server):
    lore = book({"keys": ["lantern"], "content": "The lantern burns green near a liar.", "comment": "The lantern"})
    ann = card("Ann", description="A ferry pilot.", first_mes='*ties up* "All aboard."', character_book=lore)
    drop(tab.go("/characters"), {"ann.png": png(ann), "anna.json": card("Anna"), "bo.json": card("Bo")})
    expect(tab.button("Edit Bo")).to_be_visible()
    tab.button("New scene").click()
    pick(tab, "Ann", "Anna", "Bo", action="Begin")
    expect(tab.last).to_contain_text("All aboard.")
    tab.open_settings()
    tab.settings.get_by_label("Reply length").fill("12")
    tab.settings.get_by_role("textbox", name="Temperature").fill("0")

    tab.send("Who has the lantern?")
    chosen = rested(tab, 3)[2:]
    assert {message["name"] for message in chosen} <= {"Ann", "Anna", "Bo"}
    open_scene(tab).get_by_label("Turn order").select_option(label="Fixed order")
    tab.send("All of you, look at the lantern.")
    path = rested(tab, len(chosen) + 6)
    assert [message["name"] for message in path[-3:]] == ["Ann", "Anna", "Bo"]
    assert all(message["content"].strip() for message in path)

    tab.button("Regenerate", tab.last).click()
    expect(tab.last.get_by_role("group", name="Alternatives")).to_have_text("2 / 2")
    path = rested(tab, len(path))
    said = tab.contents.all_text_contents()

    server.restart()
    tab.page.reload()
    expect(tab.contents).to_have_text(said)
    expect(tab.last.get_by_role("group", name="Alternatives")).to_have_text("2 / 2")
    open_scene(tab).get_by_label("Turn order").select_option(label="I choose")
    tab.send("Hold up the lantern.")
    tab.button("Have Anna speak").click()
    last = rested(tab, len(path) + 2)[-1]
    assert last["name"] == "Anna"
    assert last["content"].strip()
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog.locator("pre")).to_contain_text("burns green near a liar")
    expect(tab.dialog.get_by_role("listitem")).to_contain_text("Fired")
