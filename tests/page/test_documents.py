"""A question about a long PDF, with real models."""

import re

import pytest
from playwright.sync_api import expect

from tests.page.driver import DESKTOP, PHONE, look
from tests.support.documents import PASSWORD, handbook, pdf
from tests.support.server import Server

FACT = "The blaze was started by a faulty toaster in the staff canteen."


@pytest.fixture(scope="module")
def server(tmp_path_factory, small_model, embedding_model):
    arguments = "--threads", 1, "--context", 1024, "--embedding-model", embedding_model
    with Server(tmp_path_factory.mktemp("data"), small_model, *arguments) as server:
        yield server


def attach(tab, name, data):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach files").click()
    chooser.value.set_files({"name": name, "mimeType": "application/pdf", "buffer": data})


@pytest.mark.parametrize(("screen", "page"), [(DESKTOP, 57), (PHONE, 83)], ids=["desktop", "phone"])
def test_a_question_about_a_long_pdf_is_answered_with_its_page(new_tab, screen, page):
    tab = new_tab(**screen).open(settings={"sampling": {"temperature": 0, "max_tokens": 40}})
    attach(tab, "locked.pdf", pdf("Hi", trailer=PASSWORD))
    expect(tab.page.get_by_text("locked.pdf is locked with a password")).to_be_visible()
    attach(tab, "handbook.pdf", handbook({page: FACT}, pages=100))
    file = tab.page.get_by_role("list", name="Attached files").get_by_role("button").first
    expect(file).to_contain_text(re.compile("Indexing|Searched"))
    file.click()
    look(tab, "document-text", tab.dialog.get_by_text("[Page 100]"))
    tab.page.keyboard.press("Escape")

    expect(tab.ask("What caused the fire?")).to_contain_text("toaster")
    expect(file).to_have_text("handbook.pdfSearched")
    source = tab.last.get_by_role("list", name="Sources").get_by_role("button").first
    expect(source).to_contain_text(f"handbook.pdf Page {page}")
    look(tab, "document-answer")
    source.click()
    expect(tab.dialog.get_by_role("heading")).to_have_text(f"handbook.pdf, Page {page}")
    expect(tab.dialog.locator("mark")).to_contain_text(FACT)
    expect(tab.dialog.locator("mark")).to_be_in_viewport()
    look(tab, "document-source")


def test_a_citation_is_a_button_and_other_brackets_stay_text(tab):
    file = {"name": "a.pdf", "text": "[Page 1]\nOak 😀\n\n[Page 2]\nAsh", "document": "d"}
    sources = [
        {"document": "d", "name": "a.pdf", "place": f"Page {n}", "start": 16 * n - 16, "end": 16 * n} for n in (1, 2)
    ]
    tab.open({"content": "Which?", "attachments": [file]}, {"content": "Ash [2], `a[1]` and [7].", "sources": sources})
    expect(tab.last.get_by_role("list", name="Sources").get_by_role("button")).to_have_text(
        ["2a.pdf Page 2", "All 2 passages"]
    )
    expect(tab.contents.last).to_have_text("Ash [2], a[1] and [7].")
    tab.contents.last.get_by_role("button").click()
    expect(tab.dialog.locator("mark")).to_have_text("[Page 2] Ash")
