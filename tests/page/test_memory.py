"""What the page shows of the context and the cache. To the reciter a character is a token, and 4,096 fit."""

import json
import re

from playwright.sync_api import expect

from tests.page.cards import book, card, rested
from tests.page.driver import PHONE, look, seed
from tests.support.server import idle, wait_for

LONG_HISTORY = [f"Turn {index}. " + "word " * 90 for index in range(12)]
NOTE_PROGRESS = """new MutationObserver(() => {
    window.progress ??= document.querySelector("article :has(> [role=progressbar])")?.textContent;
}).observe(document.body, { subtree: true, childList: true })"""


def figures(tab):
    tab.last.get_by_title("Figures for this reply").click()
    expect(tab.dialog).to_contain_text(re.compile(r"First token after[\d.,]+ m?sSpeed[\d.,]+ tokens/s"))
    names, values = (tab.dialog.get_by_role(role).all_text_contents() for role in ("term", "definition"))
    return {name: int(value.replace(",", "")) for name, value in zip(names[:3], values, strict=False)}


def test_history_and_draft_are_read_ahead_and_the_reply_says_so(tab):
    def read():
        return tab.server.api.get("/status")["engine"]["read_tokens"]

    idle(tab.server)  # what earlier tests left it to do would be counted too
    before = read()
    tab.open("Ahead of time. " * 20, "Noted.")
    wait_for(lambda: read() >= before + 250)
    tab.box.fill("While I type. " * 20)
    tab.until("document.body.innerText.includes('280 tokens')")
    wait_for(lambda: read() >= before + 550)
    tab.button("Send").click()
    expect(tab.messages).to_have_count(4)
    tab.finished()

    usage, shown = tab.stored()[-1]["usage"], figures(tab)
    assert shown["Tokens reused"] == usage["cached_tokens"] > 550
    assert shown["Tokens read"] == usage["prompt_tokens"] - usage["cached_tokens"] < 100
    assert shown["Tokens written"] == usage["reply_tokens"]


def tokens_read(reply):
    return reply["usage"]["prompt_tokens"] - reply["usage"]["cached_tokens"]


def test_making_a_title_costs_the_next_reply_nothing(tab):
    tab.go().ask("Before the title. " * 60)
    expect(tab.title).not_to_have_text("New chat")
    tab.ask("After it")
    assert figures(tab)["Tokens read"] < 100


def test_lore_and_a_change_of_speaker_leave_the_story_cached(tab):
    lore = book({"keys": ["weir"], "content": "The weir is haunted."})
    cards = [card(name, description="Wet. " * 100, character_book=lore) for name in ("Eel", "Otter")]
    cast = [tab.server.api.post("/import", data=json.dumps(each))["library"][0]["id"] for each in cards]
    scene = {"cast": [{"character": id} for id in cast], "order": "fixed", "scan_depth": 4}
    tab.open(scene=scene).send("Good evening.")
    rested(tab, 3)
    tab.send("What of the weir?")
    replies = rested(tab, 6)[4:]
    assert [reply["name"] for reply in replies] == ["Eel", "Otter"]
    assert all(tokens_read(reply) < 300 and reply["usage"]["cached_tokens"] > 1000 for reply in replies)
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog).to_contain_text("The weir is haunted.")
    for id in cast:
        tab.server.api.delete(f"/characters/{id}")


def test_a_full_context_is_not_read_again_on_every_turn(tab):
    tab.open(*LONG_HISTORY).ask("The first")
    expect(tab.page.locator(".memory-line")).to_be_attached()
    for text in ("The second", "The third"):
        tab.ask(text)
        assert tokens_read(tab.stored()[-1]) < 100


def test_a_long_read_shows_its_progress_and_fills_the_meter(tab):
    tab.go().page.evaluate(NOTE_PROGRESS)
    tab.ask("A long letter. " * 140)
    assert re.fullmatch(r"Reading [\d,]+ of 2,1\d\d tokens…", tab.page.evaluate("window.progress"))
    tab.page.get_by_role("button", name=re.compile(r"Context: 5\d%")).click()
    expect(tab.dialog).to_contain_text(re.compile(r"2,1\d\d of 4,096 tokens"))


def test_the_meter_says_what_it_counts(tab):
    tab.open("Hi", "Hello").page.get_by_role("button", name="Context:").click()
    expect(tab.dialog).to_contain_text("Counts the conversation and an empty next message.")
    with_one_more_token = tab.server.api.get(f"/conversations/{seed(tab.server, 'Hi', 'Hello', '?')}/prompt")
    expect(tab.dialog).to_contain_text(f"Context{with_one_more_token['tokens'] - 1} of 4,096 tokens")


def test_a_line_marks_where_memory_begins_and_the_pin_keeps_the_system_prompt(tab):
    tab.open(*LONG_HISTORY, settings={"system_prompt": "Remember the harvest."})
    remembered = tab.page.locator(".memory-line + article .content")
    expect(remembered).to_be_visible()
    first = int(remembered.text_content().split()[1].rstrip("."))
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog).to_contain_text(re.compile(rf"Remember the harvest.*Turn {first}\.", re.DOTALL))
    expect(tab.dialog).not_to_contain_text(f"Turn {first - 1}.")
    tab.button("Close").click()

    tab.open_settings("Memory and format")
    tab.settings.get_by_label("Pin the system prompt").uncheck()
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog).to_contain_text("Turn 11.")
    expect(tab.dialog).not_to_contain_text("Remember the harvest")


def test_a_chapter_is_edited_turned_off_and_rewritten(house, visit):
    tab = visit(f"/c/{seed(house.owner, *LONG_HISTORY, settings={'summarize': True})}", house.owner)
    tab.page.locator(".memory-line").get_by_role("button", name="Memory").click()
    chapter = tab.dialog.get_by_role("list", name="Chapters").get_by_role("listitem").first
    expect(chapter).to_have_text(re.compile(r"^\s*Messages 1–\d+\s*Hello from the hearth"))

    def choose(item):
        chapter.get_by_role("button", name=re.compile("Options")).click()
        tab.page.get_by_role("menuitem", name=item).click()

    choose("Edit")
    chapter.get_by_role("textbox").fill("They agreed to meet at the mill.")
    tab.page.keyboard.press("Escape")  # what was typed outlasts the panel
    tab.choose("Memory", "Conversation options")
    tab.button("Save").click()
    expect(chapter).to_contain_text(re.compile(r"Edited\s*They agreed to meet at the mill"))
    look(tab, "memory")
    choose("Turn off")
    expect(chapter).to_contain_text("Turned off")
    choose("Rewrite")
    expect(chapter).not_to_contain_text("mill")
    tab.button("Undo", tab.dialog).click()
    expect(chapter).to_contain_text("mill")
    tab.button("Close").click()
    tab.choose("Show the exact prompt", "Conversation options")
    expect(tab.dialog).to_contain_text("They agreed to meet at the mill.")


def test_an_edit_outlasts_the_folding_of_its_chapter(house, visit):
    id = seed(house.owner, *LONG_HISTORY, settings={"summarize": True})
    tab = visit(f"/c/{id}", house.owner)
    tab.choose("Memory", "Conversation options")
    chapters = tab.dialog.get_by_role("list", name="Chapters")
    chapters.get_by_role("button", name=re.compile("Options for Messages 1–")).click()
    tab.page.get_by_role("menuitem", name="Edit").click()
    chapters.get_by_role("textbox").fill("Half a thought")
    house.owner.api.patch(f"/conversations/{id}", {"summary": "All of it."})
    expect(chapters).to_contain_text("Replaced while you were editing it")
    expect(chapters.get_by_role("textbox")).to_have_value("Half a thought")
    tab.button("Cancel").click()
    expect(chapters).not_to_contain_text("Replaced")


def test_a_new_scene_on_a_phone_has_the_facts_and_recalls_the_old_one(house, visit):
    id = seed(house.owner, "The heron is called Ptolemy.", "The gate is green.", settings={"summarize": True})
    tab = visit(f"/c/{id}", house.owner, **PHONE)
    tab.choose("Pin to memory", within=tab.last)
    tab.choose("Memory", "Conversation options")
    tab.dialog.get_by_label("New fact").fill("Ann is ten.")
    tab.button("Pin").click()
    expect(tab.dialog.get_by_role("listitem")).to_have_text(["The gate is green.", "Ann is ten."])
    look(tab, "memory")
    tab.button("Go on in a new scene").click()
    expect(tab.page.locator(".memory-line")).to_contain_text("A new scene")
    tab.ask("Is the heron called anything?")
    tab.choose("Show its prompt", within=tab.last)
    expect(tab.dialog).to_contain_text("- The gate is green. - Ann is ten.")
    expect(tab.dialog.get_by_role("list", name="Recalled")).to_contain_text("User: The heron is called Ptolemy.")
