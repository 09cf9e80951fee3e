import re

import pytest
from playwright.sync_api import expect

from tests.page.driver import DESKTOP, PHONE, SMALL_PHONE, look, seed
from tests.page.reciter import ESSAY, GREETING


def test_a_whole_chat_by_keyboard(tab):
    press = tab.page.keyboard.press
    tab.open("Earlier", "Yes")
    press("Control+Shift+O")
    expect(tab.title).to_have_text("New chat")
    tab.page.keyboard.type("One")
    press("Shift+Enter")
    tab.page.keyboard.type("two\n")
    tab.finished()
    expect(tab.page.get_by_role("status").filter(has_text=GREETING)).to_be_attached()
    assert tab.stored()[0]["content"] == "One\ntwo"

    alternatives = tab.last.get_by_role("group", name="Alternatives")
    press("Control+Shift+Enter")
    expect(alternatives).to_have_text("2 / 2")
    press("ArrowLeft")
    expect(alternatives).to_have_text("1 / 2")
    press("ArrowUp")
    expect(tab.page.get_by_label("Edited message")).to_be_focused()
    tab.page.keyboard.type(", three")
    press("Control+Enter")
    expect(tab.contents.first).to_contain_text("two, three")
    expect(tab.box).to_be_focused()

    tab.finished()
    tab.button("More", tab.last).press("Enter")
    press("ArrowUp")
    expect(tab.page.get_by_role("menuitem", name="Delete")).to_be_focused()
    press("Escape")
    expect(tab.button("More", tab.last)).to_be_focused()

    press("Control+/")
    expect(tab.dialog).to_contain_text("New chatCtrlShiftO")
    press("Escape")
    expect(tab.dialog).to_have_count(0)
    expect(tab.button("More", tab.last)).to_be_focused()
    press("Alt+ArrowDown")
    expect(tab.contents).to_have_text(["Earlier", "Yes"])
    press("Control+b")
    expect(tab.sidebar).to_have_count(0)
    tab.box.dispatch_event("keydown", {"key": "и", "code": "KeyB", "ctrlKey": True})  # on a Russian keyboard
    expect(tab.sidebar).to_be_visible()


def test_a_phone_has_drawers_and_keeps_the_box_above_its_keyboard(new_tab):
    tab = new_tab(**PHONE)
    id = seed(tab.server, "Explain", f"{ESSAY}\n\n{'w' * 200}\n\nThe last line.")
    tab.go().button("Show the sidebar").tap()
    tab.listing(id).get_by_role("link").tap()
    expect(tab.sidebar).to_have_count(0)
    expect(tab.last.locator(".katex")).to_have_count(2)
    assert tab.transcript.evaluate("transcript => transcript.scrollWidth <= innerWidth && innerWidth === 390")

    tab.box.tap()
    tab.page.set_viewport_size({"width": 390, "height": 420})  # what the keyboard leaves
    tab.page.keyboard.type("One\ntwo")
    expect(tab.box).to_have_value("One\ntwo")
    for part in (tab.title, tab.last.get_by_text("The last line."), tab.box, tab.button("Send")):
        expect(part).to_be_in_viewport(ratio=1)
    tab.button("Send").tap()
    expect(tab.contents.last).to_have_text(GREETING)
    expect(tab.box).to_be_focused()
    tab.choose("Show token probabilities", "Conversation options")
    expect(tab.last.locator(".tokens")).to_have_text(GREETING)


def test_the_theme_follows_the_system_until_one_is_chosen(new_tab):
    tab = new_tab(color_scheme="dark").go()
    body = tab.page.locator("body")
    expect(body).to_have_css("background-color", "rgb(29, 24, 21)")
    tab.choose("Appearance", "Tools")
    tab.dialog.get_by_role("radio", name="Light").check()
    tab.page.reload()
    expect(body).to_have_css("background-color", "rgb(251, 247, 240)")


def test_text_size_and_column_width_last(tab):
    tab.open("Hi", "Words.").choose("Appearance", "Tools")
    for name in ("Largest", "Wide"):
        tab.dialog.get_by_role("radio", name=name).check()
    tab.page.reload()
    for text in (tab.contents.last, tab.box):
        expect(text).to_have_css("font-size", re.compile(r"^23\.1"))
    expect(tab.last).to_have_css("width", "992px")


def test_the_manifest_is_sound_and_its_icons_are_there(tab):
    manifest = tab.go().page.context.new_cdp_session(tab.page).send("Page.getAppManifest")
    assert manifest["errors"] == []
    icons = tab.page.request.get(manifest["url"]).json()["icons"]
    assert [tab.page.request.get(tab.server.url + icon["src"]).status for icon in icons] == [200, 200]


def test_a_page_that_is_not_built_says_how_to_build_it(tab):
    tab.page.route("**/static/built/**", lambda route: route.fulfill(status=404))
    expect(tab.go().page.get_by_role("main")).to_contain_text("npm ci && npm run build")


@pytest.mark.parametrize("device", [DESKTOP, SMALL_PHONE], ids=["desktop", "phone"])
def test_every_screen_is_accessible_and_wraps_between_words(new_tab, device):
    tab = new_tab(**device)

    def from_sidebar(control):
        if not tab.sidebar.count():
            tab.button("Show the sidebar").click()
        control.click()

    look(tab, "welcome", tab.go().page.get_by_text("Pull up a chair"))
    tab.button("Token probabilities").click()
    failed = {"content": "", "status": "failed", "error": "The engine stopped."}
    tab.open({"content": "Hi", "hidden": True}, failed, "Explain", f"<think>Hm.</think>{ESSAY}").ask("Thanks")
    tab.last.locator(".token").first.click()
    look(tab, "tokens", tab.page.get_by_role("menu"))
    tab.page.keyboard.press("Escape")
    tab.open_settings("Sampling", "Stopping", "Memory and format")
    look(tab, "settings", tab.settings)
    tab.button("Close the settings").click()

    from_sidebar(tab.button("Search"))
    tab.page.keyboard.type("fire")
    look(tab, "search", tab.page.get_by_role("option").first)
    tab.button("Close").click()
    from_sidebar(tab.button("Tools"))
    tab.page.get_by_role("menuitem", name="Import and export").click()
    look(tab, "import", tab.button("Export as JSON"))
    look(tab, "models", tab.go("/models").button("Unload"))
    look(tab, "library", tab.go("/characters").link("Lorebooks"))
    look(tab, "status", tab.go("/status").page.get_by_role("region", name="Cache"))
    tab.open(kind="notepad", draft={"content": "Once"})
    look(tab, "notepad", tab.page.get_by_text(re.compile(r"^\d+ tokens")))
    tab.choose("Move to the trash", "Conversation options")
    look(tab, "trash", tab.go("/trash").button("Empty the trash"))
    tab.page.keyboard.press("Control+/")
    look(tab, "shortcuts", tab.dialog)


def test_the_end_stays_in_view_when_the_text_and_its_frame_shrink_at_once(tab):
    """As when a font arrives together with a scene's cast bar."""
    tab.open("Well?", "Line\n\n" * 60)
    at_end = "(({ scrollHeight: all, clientHeight: seen, scrollTop: top }) => all > seen && all - seen - top < 5)"
    tab.until(at_end := f"{at_end}(document.querySelector('.transcript'))")
    tab.transcript.evaluate("""(transcript) => {
        transcript.querySelector("article.last .content p").style.display = "none";
        transcript.scrollTop;
        document.querySelector(".composer-dock").style.paddingTop = "200px";
    }""")
    tab.until(at_end)
