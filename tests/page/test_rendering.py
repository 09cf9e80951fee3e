import subprocess

import pytest
from playwright.sync_api import expect

from tests.page.driver import ENDLESS, PROJECT
from tests.page.reciter import ESSAY, GREETING

MARKUP = '<img src=x onerror="window.burnt=1"><script>window.burnt=1</script>'

PARTS = 'export { h, render } from "preact"; export * from "./webui/static/js/components/prose/markdown.js";'
# Draws a text as it grows, a character at a time, and reports what was on show at each step.
GROW = """async (text) => {
    const { h, render, Markdown } = parts;
    const [growing, whole] = [document.createElement("div"), document.createElement("div")];
    const steps = Array.from(text, (_, end) => {
        render(h(Markdown, { text: text.slice(0, end + 1), growing: true }), growing);
        return { text: growing.textContent, headings: growing.querySelectorAll("h1, h2").length };
    });
    render(h(Markdown, { text }), whole);
    return { steps, grown: growing.innerHTML, whole: whole.innerHTML };
}"""


def test_markdown_has_tables_coloured_code_and_maths(new_tab):
    tab = new_tab(permissions=["clipboard-read", "clipboard-write"]).open("Explain", ESSAY)
    expect(tab.last.get_by_role("heading")).to_have_text("How a fire burns")
    expect(tab.last.get_by_role("cell", name="middling")).to_have_css("text-align", "right")
    expect(tab.last.locator(".hljs-keyword").first).to_have_text("def")
    expect(tab.last.locator(".katex")).to_have_count(2)
    tab.button("Copy code").click()
    expect(tab.button("Copied")).to_be_visible()
    assert tab.page.evaluate("navigator.clipboard.readText()") == ESSAY.split("```")[1].removeprefix("python").strip()


def test_maths_and_highlighting_are_fetched_only_when_needed(tab):
    fetched = []
    tab.page.context.on("request", lambda request: fetched.append(request.url))
    tab.open("Hi", "Only **words**, and $5 or $10.")
    expect(tab.contents.last).to_have_text("Only words, and $5 or $10.")
    assert not [url for url in fetched if "built/maths" in url or "highlight-worker" in url]
    assert all(url.startswith(tab.server.url) for url in fetched)


def test_maths_is_found_in_each_of_its_spellings(tab):
    tab.open("Hi", "So $a_1$, \\(b_2\\), $$c*d*e$$ and \\[f\\] hold:\n\\[\ng\n- h\n\\]\n$$i$$ but `$j$` is code.")
    expect(tab.last.locator("annotation")).to_have_text(["a_1", "b_2", "c*d*e", "f", "g - h", "i"])
    expect(tab.last.locator("code")).to_have_text("$j$")


def test_half_written_markdown_never_shows_and_ends_as_the_whole_does(tab):
    text = (
        "Some **bold words** and `code`, [a link](https://example.com/page).\n- one\n- two\n\n1. a\n\n2. b\n\n"
        "| x | y |\n| --- | --- |\n| 1 | 2 |\n\nBetween\r\n\r\n```\nfenced\n\ntext\n```\n\nThe end.\n"
    )
    command = [PROJECT / "node_modules/.bin/esbuild", "--bundle", "--global-name=parts", "--external:/static/*"]
    tab.page.add_script_tag(content=subprocess.check_output(command, input=PARTS, cwd=PROJECT, text=True))
    drawn = tab.page.evaluate(GROW, text)
    assert not [step for step in drawn["steps"] if step["headings"] or set(step["text"]) & set("*`|(")]
    assert drawn["grown"] == drawn["whole"]


def test_what_has_settled_is_not_redrawn_while_a_reply_grows(tab):
    tab.open(settings=ENDLESS).send("Go on")
    expect(tab.last).to_contain_text("How a fire burns")
    tab.last.get_by_text(GREETING).select_text()
    tab.grows(by=300)
    assert tab.page.evaluate("getSelection().toString()").strip() == GREETING


@pytest.mark.parametrize("opening", ["<think>\n", ""])
def test_reasoning_is_folded_away(tab, opening):
    tab.open("Hi", f"{opening}Let me *ponder*.\n</think>\n\nThe answer.")
    expect(tab.contents.last).to_have_text("ReasoningThe answer.")
    tab.last.get_by_text("Reasoning").click()
    expect(tab.last.locator("em")).to_have_text("ponder")


def test_each_paragraph_runs_in_its_own_direction(tab):
    tab.open("שלום, מה שלומך?", "مرحبا بالعالم\n\n- واحد\n\n" + "炉辺で話しましょう。" * 30)
    for text, direction in [("שלום", "rtl"), ("مرحبا", "rtl"), ("واحد", "rtl"), ("炉辺", "ltr")]:
        expect(tab.transcript.get_by_text(text)).to_have_css("direction", direction)
    assert tab.contents.last.evaluate("content => content.scrollWidth <= content.clientWidth")


def test_markup_and_remote_images_are_inert_while_streaming_and_after_a_reload(tab):
    fetched = []
    tab.page.on("request", lambda request: fetched.append(request.url))
    broken_maths = f"$\\frac{{{MARKUP}$ $\\href{{javascript:window.burnt=1}}{{x}}$"
    tab.open(MARKUP, {"content": broken_maths, "name": MARKUP}, title=MARKUP, settings=ENDLESS).send("Go on")
    expect(tab.last).to_contain_text("That is all there is to know")
    for _ in range(2):
        expect(tab.title).to_have_text(MARKUP)
        expect(tab.listing(tab.id)).to_have_text(MARKUP)
        expect(tab.contents.first).to_have_text(MARKUP)
        expect(tab.messages.nth(1).locator(".speaker")).to_have_text(MARKUP)
        expect(tab.messages.nth(1).locator(".katex")).to_have_count(1)
        expect(tab.last).to_contain_text("<script>window.burnt=1</script>")
        expect(tab.link("smoke").first).to_have_attribute("href", "http://127.0.0.1:9/smoke.png")
        expect(tab.page.locator("#app :is(script, img:not(.flame), [href^=javascript])")).to_have_count(0)
        assert tab.page.evaluate("window.burnt") is None
        tab.page.reload()
    assert all(url.startswith(tab.server.url) and not url.endswith("/x") for url in fetched)


def test_a_persons_own_message_shows_as_it_was_typed(tab):
    typed = 'def __init__(*args):\n    x = a*b*c \\\n\n\tC:\\new\\*.py &amp; <br> $a$ **so**\n# 1) "Hi" [a](b)\n- _x_'
    tab.open(f"{typed}\n```python\nif x:\n    y()\n```\nSee `z` at https://example.org/a_b%20c")
    paragraphs = tab.contents.first.locator("p")
    assert paragraphs.first.inner_text() == typed
    expect(tab.contents.first.locator("pre")).to_have_text("if x:\n    y()\n")
    expect(paragraphs.last.locator("code, a")).to_have_text(["z", "https://example.org/a_b%20c"])
