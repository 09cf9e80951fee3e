import re

from playwright.sync_api import expect

from tests.page.driver import ENDLESS
from tests.page.reciter import GREETING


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
    tab.button("Stop").click()
    expect(paper).to_be_editable()
    expect(paper).to_have_value(f"Notes!{tab.stored()[-1]['content']}")
