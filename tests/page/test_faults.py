"""Faults that users of other chat pages have met."""

import json
import re

from playwright.sync_api import expect

from tests.page.driver import ENDLESS, PHONE, seed
from tests.page.reciter import ESSAY, GREETING
from tests.support.server import wait_for

DISK_FULL = {"status": 507, "body": json.dumps({"error": {"code": "storage", "message": "The disk is full."}})}
SCROLL_TOP = "document.querySelector('.transcript').scrollTop"

# What a browser withholds from a page that is served over plain HTTP by name.
INSECURE = "delete Navigator.prototype.clipboard; delete Crypto.prototype.randomUUID; delete Crypto.prototype.subtle;"


def test_a_conversation_that_fails_to_load_says_so_and_overwrites_nothing(tab):
    tab.go("/c/no-such-thing")
    expect(tab.page.get_by_text("could not be opened")).to_be_visible()
    expect(tab.box).to_have_count(0)
    assert tab.server.api.call("GET", "/conversations/no-such-thing").status_code == 404


def test_a_full_disk_is_named_and_the_draft_is_kept(tab):
    tab.open("Hi", "Hello")
    tab.page.route(
        "**/api/**", lambda route: route.fallback() if route.request.method == "GET" else route.fulfill(**DISK_FULL)
    )
    tab.box.fill("Hard-won words")
    tab.box.press("Enter")
    expect(tab.page.locator(".notice")).to_have_text("The disk is full.")
    tab.page.reload()
    expect(tab.contents).to_have_text(["Hi", "Hello"])
    expect(tab.box).to_have_value("Hard-won words")
    tab.page.unroute_all()
    tab.box.press("Enter")
    expect(tab.contents).to_have_text(["Hi", "Hello", "Hard-won words", GREETING])


def test_a_killed_engine_is_named_and_its_reply_goes_on_once_it_is_back(tab):
    tab.open(settings=ENDLESS).send("Go on")
    tab.grows()
    tab.server.engine().kill()
    expect(killed := tab.page.get_by_text("The model's process was killed")).to_be_visible()
    expect(tab.last).to_contain_text("Interrupted.")
    expect(killed).to_have_count(0)
    tab.button("Continue", tab.last).first.click()
    tab.grows()
    tab.stop()


def test_sending_again_after_a_lost_answer_makes_no_double(tab):
    tab.open("Hi", "Hello")
    tab.page.route("**/messages", lambda route: (route.fetch(), route.abort()), times=1)
    tab.box.fill("Only once")
    tab.box.press("Enter")
    expect(tab.alert).to_contain_text("cannot be reached")
    tab.box.press("Enter")
    expect(tab.box).to_have_value("")
    expect(tab.contents).to_have_text(["Hi", "Hello", "Only once", GREETING])
    expect(tab.alert).to_have_count(0)
    assert len(tab.stored()) == 4


def test_two_tabs_send_to_one_conversation(new_tab):
    first = new_tab().open("Hi", "Hello")
    second = new_tab().go(f"/c/{first.id}")
    expect(second.messages).to_have_count(2)
    for tab, text in [(first, "From the first"), (second, "From the second")]:
        tab.page.route("**/draft", lambda route: route.abort())  # or the two would become one draft
        tab.box.fill(text)
    for tab in (first, second):
        tab.box.press("Enter")
    for tab in (first, second):
        expect(tab.contents.filter(has_text=GREETING)).to_have_count(2)
        assert sorted(tab.contents.filter(has_text="From the ").filter(has_not_text=GREETING).all_text_contents()) == [
            "From the first",
            "From the second",
        ]


def test_tokens_stay_in_their_own_conversation(tab):
    quiet = seed(tab.server, "Hi", "Hello")
    tab.open(settings=ENDLESS).send("Go on")
    busy = tab.id
    tab.grows()
    tab.listing(quiet).get_by_role("link").click()
    expect(tab.listing(busy).get_by_role("img", name="Replying")).to_be_visible()
    expect(tab.ask("Still there?")).to_have_text(GREETING)
    expect(tab.contents).to_have_text(["Hi", "Hello", "Still there?", GREETING])
    tab.listing(busy).get_by_role("link").click()
    expect(tab.last).to_contain_text("How a fire burns")
    expect(tab.last).to_have_accessible_name("reciter")
    tab.stop()
    expect(tab.listing(busy).get_by_role("img", name="Replying")).to_have_count(0)


def test_a_phone_that_was_offline_gets_the_whole_reply_once(new_tab):
    phone = new_tab(**PHONE).open(settings=ENDLESS)
    phone.send("Go on")
    expect(phone.last).to_contain_text(GREETING)
    phone.page.context.set_offline(True)
    expect(phone.page.get_by_text("Not connected")).to_be_visible()
    phone.box.fill("Typed in a tunnel")

    desk = new_tab().go(f"/c/{phone.id}")
    desk.grows(by=len(ESSAY))
    phone.page.context.set_offline(False)
    expect(phone.page.get_by_text("Not connected")).to_have_count(0)
    phone.grows()
    desk.stop()
    phone.finished()
    with phone.page.expect_event("console") as copied:
        phone.page.evaluate("navigator.clipboard.writeText = async (text) => console.log(text); 0")
        phone.button("Copy", phone.last).click()
    assert copied.value.text == phone.stored()[-1]["content"]
    expect(phone.box).to_have_value("Typed in a tunnel")


def test_a_frozen_tab_holds_up_nobody_and_catches_up(new_tab):
    frozen = new_tab().open(settings=ENDLESS)
    frozen.send("Go on")
    frozen.grows()
    debugger = frozen.page.context.new_cdp_session(frozen.page)
    debugger.send("Debugger.enable")
    paused = []
    debugger.on("Debugger.paused", lambda event: paused.append(event))
    debugger.send("Debugger.pause")
    wait_for(lambda: debugger.send("Runtime.getIsolateId") and paused)
    other = new_tab().go(f"/c/{frozen.id}")
    other.grows(by=len(ESSAY))
    other.stop()
    debugger.send("Debugger.resume")
    paragraphs = "article.last .prose > :is(h2, ol, blockquote)"
    frozen.finished()
    expect(frozen.page.locator(paragraphs)).to_have_text(other.page.locator(paragraphs).all_text_contents())


def test_a_paste_of_two_megabytes_is_kept_and_searched(new_tab):
    tab = new_tab(permissions=["clipboard-read", "clipboard-write"]).open("Hi", "Hello")
    tab.page.evaluate("navigator.clipboard.writeText('Twenty characters. \\n'.repeat(100_000))")
    tab.box.press("Control+v")
    pasted = tab.page.get_by_role("button", name=re.compile("^Pasted text"))
    expect(pasted).to_be_visible()
    expect(pasted).to_contain_text("Searched")
    tab.page.reload()
    expect(pasted).to_be_visible()
    expect(tab.ask("How many characters?")).to_have_text(GREETING)
    expect(tab.page.get_by_role("list", name="Sources")).to_contain_text("Pasted text")


def test_a_refused_first_message_leaves_no_empty_conversation(tab):
    before = tab.server.api.get("/conversations")
    tab.go().box.fill("Too long. " * 500)
    tab.box.press("Enter")
    expect(tab.alert).to_contain_text("context")
    expect(tab.box).to_have_value("Too long. " * 500)
    assert len(tab.server.api.get("/conversations")) == len(before)


def test_new_send_and_copy_work_over_plain_http(tab):
    tab.page.add_init_script(INSECURE)
    tab.go().ask("Hi")
    assert tab.page.evaluate("[navigator.clipboard, crypto.randomUUID]") == [None, None]
    tab.button("Copy", tab.last).click()
    expect(tab.button("Copied")).to_be_visible()
    tab.box.press("Control+v")
    expect(tab.box).to_have_value(GREETING)


def test_enter_while_composing_does_not_send(tab):
    tab.open("Hi", "Hello").box.focus()
    browser = tab.page.context.new_cdp_session(tab.page)
    browser.send("Input.imeSetComposition", {"text": "だんろ", "selectionStart": 3, "selectionEnd": 3})
    browser.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    browser.send("Input.insertText", {"text": "暖炉"})
    tab.box.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # as Safari reports it
    tab.page.keyboard.insert_text("の前")
    tab.box.press("Enter")
    expect(tab.contents).to_have_text(["Hi", "Hello", "暖炉の前", GREETING])


def test_scrolling_up_holds_during_a_reply_and_when_it_ends(tab):
    tab.open("Hi", "A line.\n\n" * 60, settings=ENDLESS).send("Go on")
    expect(tab.last.get_by_role("table").first).to_be_attached()
    tab.until(f"{SCROLL_TOP} + innerHeight > document.querySelector('.transcript').scrollHeight")
    tab.transcript.hover()
    tab.page.mouse.wheel(0, -900)
    expect(tab.button("Go to the end")).to_be_visible()
    tab.grows(by=200)
    held = tab.page.evaluate(SCROLL_TOP)
    tab.grows(by=200)
    tab.stop()
    assert tab.page.evaluate(SCROLL_TOP) == held
    tab.button("Go to the end").click()
    expect(tab.button("Regenerate", tab.last)).to_be_in_viewport()


def test_a_thousand_messages_open_at_the_end_and_only_a_window_is_drawn(tab):
    tab.open(*[f"Line number {index}" for index in range(1000)])
    expect(tab.transcript.get_by_text("Line number 999")).to_be_in_viewport()
    assert tab.messages.count() < 50

    # Whatever is added or removed out of sight, a message moves only as far as the reader scrolls.
    jumps = tab.transcript.evaluate(
        """async (transcript) => {
            const jumps = [];
            while (!transcript.textContent.includes("number 800")) {
                const seen = [...transcript.querySelectorAll("article")].find((a) => a.getBoundingClientRect().top > 0);
                transcript.scrollBy(0, -500);
                const top = seen.getBoundingClientRect().top;
                for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
                jumps.push(Math.abs(seen.getBoundingClientRect().top - top));
            }
            return jumps;
        }"""
    )
    assert max(jumps) <= 1
    assert tab.messages.count() < 100


def test_a_double_click_does_one_thing(tab):
    def count():
        return len(tab.server.api.get("/conversations", limit=10_000))

    tab.open("Hi", "Hello", settings=ENDLESS).box.fill("Go on")
    tab.button("Send").dblclick(delay=100)  # the second click finds Stop in its place
    tab.grows(by=200)
    tab.stop()
    tab.button("Regenerate", tab.last).dblclick()
    tab.stop()
    assert [len(message["siblings"]) for message in tab.stored()] == [1, 1, 1, 2]

    before = count()
    tab.button("More", tab.last).click()
    tab.page.get_by_role("menuitem", name="Fork from here").dblclick()
    expect(tab.button("Next alternative")).to_have_count(0)
    tab.button("New notepad").dblclick(delay=100)
    expect(tab.page.get_by_role("textbox", name="Notepad")).to_be_visible()
    assert count() == before + 2
    tab.link("Characters").click()
    tab.button("New character").dblclick(delay=100)  # the second click finds the backdrop
    expect(tab.dialog).to_be_visible()


def test_a_second_click_on_a_slow_link_creates_nothing_more(tab):
    held = []
    tab.go().page.route("**/api/conversations", lambda route: held.append(route))
    for _ in range(2):
        tab.button("New notepad").click()
    held[0].fallback()
    expect(tab.page.get_by_role("textbox", name="Notepad")).to_be_visible()
    assert len(held) == 1


def test_a_fact_that_is_submitted_twice_on_a_slow_link_is_stored_once(tab):
    held = []
    tab.open("Hi", "Hello").page.route(
        re.compile("/api/.*/(memory|facts/)"),
        lambda route: route.fallback() if route.request.method == "GET" else held.append(route),
    )
    tab.choose("Remember across chats", within=tab.last)
    for _ in range(2):
        tab.button("Save").press("Enter")
    tab.button("Cancel").click()
    tab.choose("Memory", "Conversation options")
    tab.dialog.get_by_label("New fact").press_sequentially("Ann is ten.\n\n")
    held[-1].fallback()
    expect(tab.dialog.get_by_role("listitem")).to_have_text(["Ann is ten."])
    assert [route.request.method for route in held] == ["PUT", "POST"]
    held[0].abort()
