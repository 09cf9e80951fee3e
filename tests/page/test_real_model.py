import pytest
from playwright.sync_api import expect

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
        tab.settings.get_by_role("spinbutton", name="Temperature").fill("0")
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
