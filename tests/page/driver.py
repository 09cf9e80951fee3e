"""The page as a user finds it, by roles and names, and a quick way to give the server a history."""

import json
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

from playwright.sync_api import expect

from tests.support.people import PASSWORD
from tests.support.server import Server

PROJECT = Path(__file__).resolve().parents[2]
AXE = PROJECT / "node_modules/axe-core/axe.min.js"
DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
SMALL_PHONE = PHONE | {"viewport": {"width": 320, "height": 568}}
ENDLESS = {"sampling": {"ignore_eos": True, "max_tokens": 10**6}}
PATIENCE_MS = 60_000

# The first three cost each new profile a second of CPU time. The others are Playwright's choice, which this replaces.
UNWANTED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,DestroyProfileOnBrowserClose,PaintHolding,"
    "HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,LensOverlay,MediaRouter,OptimizationHints,Translate,"
    "NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch,AvoidCorsURLLoaderRestartOnRedirect"
)


# Ordinary words that are split over two lines, and text that sticks out of the screen with no way to scroll to it.
BADLY_WRAPPED = """() => {
    const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
    for (let node; (node = walker.nextNode()); ) {
        const parent = node.parentElement;
        if (!parent.checkVisibility() || parent.closest(".unseen, .skip, .katex, textarea, pre, code")) continue;
        for (const { 0: word, index } of node.data.matchAll(/(?<!\\S)[A-Za-z0-9%]{2,14}(?=[.,:]?(\\s|$))/g)) {
            range.setStart(node, index);
            range.setEnd(node, index + word.length);
            const boxes = [...range.getClientRects()].filter(({ width }) => width);
            const mayOverflow = parent.closest(".clipped, .scrolls, .placement, .cast-members, h1");
            if (boxes.at(-1)?.top > boxes[0]?.top || (boxes[0]?.right > innerWidth && !mayOverflow)) found.push(word);
        }
    }
    return found;
}"""


def launch(playwright, *arguments):
    """Bundles the page first, so that what is driven is what the sources say."""
    subprocess.run(["node", PROJECT / "webui/build.js"], check=True)
    arguments = f"--disable-features={UNWANTED_FEATURES}", *arguments
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=arguments, ignore_default_args=["--hide-scrollbars"]
    )


def archive_of(*turns, **fields):
    """A conversation in Fireside's own format. Turns alternate, the user's first; each is a text or a dict."""
    id, now = secrets.token_hex(8), time.time()
    messages = [
        {"id": f"{id}-{index}", "parent": f"{id}-{index - 1}" if index else None, "created": now}
        | {"role": "assistant" if index % 2 else "user"}
        | ({"content": turn} if isinstance(turn, str) else turn)
        for index, turn in enumerate(turns)
    ]
    leaf = messages[-1]["id"] if messages else None
    conversation = {"id": id, "title": f"Chat {id}", "created": now, "updated": now, "messages": messages, "leaf": leaf}
    fields["settings"] = {"summarize": False} | fields.get("settings", {})  # or chapters are written behind a test
    return {"format": "fireside", "version": 1, "conversations": [conversation | fields]}


def seed(server, *turns, **fields):
    """Store a conversation and return its id."""
    data = json.dumps(archive_of(*turns, **fields))
    return server.api.post("/import", params={"name": "seed.json"}, data=data)["imported"][0]["id"]


def tell_no_date(person):
    """Or prompts, and so a real model's words, would differ from day to day."""
    person.api.call("PATCH", "/profile", {"tells_date": False})


def open_page(browser, faults, **options):
    """In a profile of its own. Script errors, alerts and breaches of the content policy are added to `faults`."""
    page = browser.new_context(**(DESKTOP | {"reduced_motion": "reduce"} | options)).new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    return page


def look(tab, name, ready=None, schemes=("dark", "light"), tolerated=("minor", "moderate")):
    """Check a screen's wrapping, and with axe in both themes. FIRESIDE_TEST_SCREENS names a folder for pictures."""
    if ready:
        expect(ready).to_be_visible()
    assert not tab.page.evaluate(BADLY_WRAPPED)
    if not tab.page.evaluate("'axe' in window"):
        tab.page.evaluate(AXE.read_text())
    for scheme in schemes:
        tab.page.emulate_media(color_scheme=scheme)
        faults = tab.page.evaluate("axe.run({ resultTypes: ['violations'] }).then((result) => result.violations)")
        found = [(each["id"], each["nodes"][0]) for each in faults if each["impact"] not in tolerated]
        assert not found, found
        if folder := os.environ.get("FIRESIDE_TEST_SCREENS"):
            tab.page.screenshot(path=f"{folder}/{name}-{tab.page.viewport_size['width']}-{scheme}.png")


def enter(tab, name, action, password=PASSWORD):
    tab.page.get_by_label("Name").fill(name)
    tab.page.get_by_label("Password").fill(password)
    tab.button(action).click()


class Tab:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.messages = page.get_by_role("article")
        self.contents = page.locator("article .content")
        self.last = self.messages.last
        self.title = page.locator(".top-bar h1")
        self.transcript = page.get_by_role("region", name="Messages")
        self.sidebar = page.get_by_role("navigation")
        self.settings = page.get_by_role("complementary", name="Settings")
        self.dialog = page.get_by_role("dialog")
        self.alert = page.get_by_role("alert")

    @property
    def id(self):
        return self.page.url.partition("/c/")[2].partition("#")[0]

    def go(self, path="/"):
        if isinstance(self.server, Server):
            tell_no_date(self.server)
        self.page.goto(self.server.url + path)
        return self

    def open(self, *turns, **fields):
        self.go(f"/c/{seed(self.server, *turns, **fields)}")
        expect(self.title).not_to_have_text("Conversation")
        return self

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def listing(self, id):
        return self.sidebar.locator(f"li:has(a[href='/c/{id}'])")

    def choose(self, item, menu="More", within=None):
        self.button(menu, within).click()
        self.page.get_by_role("menu").get_by_text(item, exact=True).click()

    def send(self, text):
        self.box.fill(text)
        self.button("Send").click()
        expect(self.box).to_have_value("")

    def finished(self):
        """The last message, once it is a reply that has ended."""
        expect(self.button("Regenerate", self.last)).to_be_visible()
        return self.last.locator(".content")

    def ask(self, text):
        self.send(text)
        expect(self.page.locator("article.user").last).to_contain_text(text[:100])
        return self.finished()

    def grows(self, by=20):
        """Wait until the last reply is longer than it is now."""
        length = "(document.querySelector('article.assistant.last')?.textContent.length ?? 0)"
        self.until(f"{length} > {self.page.evaluate(length) + by}")

    def until(self, condition):
        """Wait for a JavaScript expression. Playwright's own way needs `eval`, which the page forbids."""
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not self.page.evaluate(condition):
            assert time.monotonic() < deadline, f"still false: {condition}"
            self.page.wait_for_timeout(30)

    def stop(self):
        self.button("Stop").click()
        return self.finished()

    def open_settings(self, *folds):
        self.button("Settings").click()
        for fold in folds:
            self.settings.get_by_text(fold, exact=True).click()

    def stored(self):
        """The path as the server has it."""
        return self.server.api.get(f"/conversations/{self.id}/messages")

    def stored_settings(self):
        return self.server.api.get(f"/conversations/{self.id}")["conversation"]["settings"]
