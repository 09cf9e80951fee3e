"""A scene's pictures and status boxes, and the preview of a reply's HTML."""

import select
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.page.cards import open_scene, png
from tests.page.driver import PHONE, Tab, look, open_page
from tests.page.test_scenes import empty_library  # noqa: F401
from tests.roleplay.test_assets import card_with, entry
from tests.roleplay.test_files import zipped
from tests.support.client import new_id

FACES = ("neutral", "joy", "angry", "verträumt")
STATUS = """*She looks up.*

<style>
.status { background: #15151f; padding: 1em; }

.status .row { display: flex; justify-content: space-between; }
.status b::after { content: " \\2665"; }
</style>
<div class="status">
    <div
      class="row">
        <span>**Health**</span>
        <span><b>8</b></span>
    </div>

<details><summary>Pack</summary>
- a rope
- a lamp
</details>
<img src="map">
</div>

She says <font color="teal">hello</font>, with a <sigh> and `<b>`.

Only a <sigh> here.
"""


def fetching(there):
    """Each way in which HTML or CSS asks for an address."""
    return f"""<div class="all" style="background: url({there}/1); --a: \\75rl({there}/2); border-image: var(--a)">
<style>
@import "{there}/3"; @font-face {{ font-family: far; src: url({there}/4) }}
.all {{ font-family: far; cursor: URL({there}/5), auto; list-style: var(--none, url({there}/6)) }}
.all::before {{ content: image-set("{there}/7" 1x) }} .all::after {{ content: u\\rl({there}/8) }}
</style>
<link rel="stylesheet" href="{there}/9"><link rel="preconnect" href="{there}"><link rel="prefetch" href="{there}/10">
<meta http-equiv="refresh" content="0; url={there}/11"><base href="{there}/">
<img src="{there}/12" srcset="{there}/13 1x" onerror="top.burnt = 1">
<video poster="{there}/14" src="{there}/15"></video>
<iframe src="{there}/16"></iframe><object data="{there}/17"></object><input type="image" src="{there}/18" alt="">
<table background="{there}/19"><tr><td>Cell</td></tr></table><script src="{there}/20"></script>
<svg height="30"><image href="{there}/21"/><use href="{there}/22#a"/>
<rect width="9" height="9" fill="url({there}/23#a)"/>
<a><set attributeName="href" to="{there}/24"/><text y="20">Drawn</text></a></svg>
<form action="{there}/25"><button onclick="top.burnt = 1">Submit</button></form><script>top.burnt = 1</script>
</div>"""


@pytest.fixture
def elsewhere():
    """The address of a socket that stands for another site. Nothing may even connect to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert select.select([listener], [], [], 0)[0] == []


def begin(tab):
    """A scene with a character who has a portrait, expressions, a background and a map."""
    assets = [("icon", "main"), ("background", "inn"), ("x-risu-asset", "map"), *(("emotion", each) for each in FACES)]
    card = card_with(*(entry(type, name, f"{name}.png") for type, name in assets))
    charx = zipped({"card.json": card, **{f"{name}.png": png() for _, name in assets}})
    id = tab.server.api.post("/import", data=charx)["library"][0]["id"]
    scene = {"cast": [{"character": id}]}
    chat = tab.server.api.post("/conversations", {"id": new_id(), "title": "On the stage", "scene": scene})["id"]
    tab.go(f"/c/{chat}")
    return lambda text: tab.server.api.post(
        f"/conversations/{chat}/messages", {"id": new_id(), "content": text, "speaker": id}
    )


def test_the_portrait_follows_what_is_said_and_the_background_is_chosen(tab):
    say, figure, backdrop = begin(tab), tab.page.locator(".figure img"), tab.page.locator(".backdrop")
    for text, face in [
        ("*She smiled, then glared at him.*", "angry"),
        ("*Ann giggles.* She is not angry.", "joy"),
        ("Ann blickt verträumt ins Feuer.", "verträumt"),
        ('<b class="joy">She sobs.</b>', "neutral"),
    ]:
        say(text)
        expect(figure).to_have_attribute("alt", f"Ann, {face}")
    brought = backdrop.get_attribute("src")
    open_scene(tab).get_by_role("button", name="Choose a background").click()
    expect(tab.dialog.get_by_role("radio", name="Ann: inn")).to_be_checked()
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Add pictures").click()
    chooser.value.set_files({"name": "Harbour.png", "mimeType": "image/png", "buffer": png()})
    expect(tab.dialog.get_by_role("radio", name="Harbour")).to_be_checked()
    expect(backdrop).not_to_have_attribute("src", brought)
    look(tab, "backgrounds")
    assert len({round(each.bounding_box()["height"]) for each in tab.dialog.locator("img, .blank").all()}) == 1
    tab.dialog.get_by_role("radio", name="None").check()
    expect(backdrop).to_have_count(0)


def test_a_status_box_is_drawn_and_can_be_read_in_both_themes_on_a_phone(new_tab):
    tab = new_tab(**PHONE)
    say = begin(tab)
    say("```html\n<!DOCTYPE html>\n<style>:root { --gap: 7px } p { top: var(--gap) }</style><body><p>Page</body>\n```")
    expect(tab.last.locator(".box").get_by_text("Page")).to_have_css("top", "7px")
    say(STATUS)
    status = tab.last.locator(".status")
    expect(status.locator(".row")).to_have_css("display", "flex")
    expect(status.locator("strong")).to_have_text("Health")
    expect(status.locator("strong")).to_have_css("color", "rgb(240, 230, 217)")  # the page's own is dark by day
    assert status.locator("b").evaluate("b => getComputedStyle(b, '::after').content") == '" ♥"'
    status.get_by_text("Pack").tap()
    expect(status.get_by_role("listitem")).to_have_text(["a rope", "a lamp"])
    expect(status.get_by_role("img", name="map")).to_have_js_property("naturalWidth", 40)
    expect(tab.last.locator("font")).to_have_text("hello")
    expect(tab.last.locator("code")).to_have_text("<b>")
    expect(tab.last.locator(".prose > p").last).to_have_text("Only a <sigh> here.")
    expect(tab.page.locator(".figure img")).to_be_in_viewport(ratio=0.99)
    look(tab, "status-box")
    tab.page.set_viewport_size({"width": 390, "height": 420})  # what the keyboard leaves
    expect(tab.page.locator(".figure")).to_be_hidden()


def test_a_status_box_fetches_nothing_and_stays_inside_its_message(tab, elsewhere):
    asked = []
    tab.page.context.on("request", lambda request: asked.append(request.url))
    say = begin(tab)
    cover = "position: fixed !important; inset: 0 !important; z-index: 999; min-height: 300vh; background: red"
    escaping = f'<style>:host, body, .top-bar {{ {cover} }}</style><div style="{cover}" popover>Cover</div>'
    for text in (fetching(elsewhere), fetching("/bait"), f'Before <a href="javascript:burnt=1">it</a>\n\n{escaping}'):
        say(text)
    expect(tab.transcript.get_by_text("Cell")).to_have_count(2)
    expect(tab.last.get_by_text("Cover")).to_be_attached()
    tab.button("Submit").first.click()
    expect(tab.transcript.locator(".box [href]")).to_have_attribute("href", f"{elsewhere}/12")
    for part in (tab.title, tab.box, tab.button("More", tab.last), tab.messages.first.locator(".speaker")):
        part.click(trial=True)  # which fails if anything lies over it
    assert tab.page.evaluate("window.burnt") is None
    assert [url for url in asked if "bait" in url or not url.startswith(tab.server.url)] == []


def test_code_is_downloaded_and_its_preview_fetches_nothing_even_by_navigation(browser, server, elsewhere):
    tab = Tab(open_page(browser, []), server)  # here the policy is expected to refuse things
    with tab.page.context:
        answered = []
        tab.page.context.on("response", lambda response: answered.append(response.url))
        links = f'<a href="{elsewhere}">Out</a> <a href="/bait" target="_top">Top</a>'
        page = f"<style>h1 {{ color: green }}</style><h1>Menu</h1>{links}{fetching(elsewhere)}{fetching('/bait')}\n"
        tab.open("Hi", f"```python\nx = 'é'\n```\n```html\n{page}```\n```xml\n<svg><circle r='9'/></svg>\n```")
        with tab.page.expect_download() as download:
            tab.button("Download code").first.click()
        saved = download.value
        assert (saved.suggested_filename, Path(saved.path()).read_bytes()) == ("code.py", "x = 'é'\n".encode())

        expect(tab.button("Preview")).to_have_count(2)
        tab.button("Preview").first.click()
        frame = tab.page.frame_locator(".preview").frame_locator("iframe")
        expect(frame.get_by_role("heading")).to_have_css("color", "rgb(0, 128, 0)")
        expect(tab.dialog).to_contain_text("Its scripts do not run")
        for name in ("Out", "Top", "Drawn", "Submit"):
            frame.get_by_text(name, exact=True).first.click()
        expect(frame.get_by_role("heading")).to_have_text("Menu")
        # Were a link to get through, the policy would still hold the frame where it is.
        frame.get_by_text("Out").evaluate("link => link.href = '/bait'")
        with tab.page.expect_console_message(lambda line: "Framing" in line.text):
            frame.get_by_text("Out").click()
        tab.button("Close").click()
        tab.button("Preview").last.click()
        frame.locator("circle").click(force=True)
        tab.page.keyboard.press("Escape")
        expect(tab.dialog).to_have_count(0)
        assert (tab.page.evaluate("window.burnt"), tab.page.context.pages) == (None, [tab.page])
        assert [url for url in answered if "bait" in url or not url.startswith(server.url)] == []
