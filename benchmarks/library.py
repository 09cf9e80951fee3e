"""A library of 2,000 cards, at the server and in headless Chromium.

python -m benchmarks.library [--cards 2000]
"""

import argparse
import io
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.page import RUNS, describe_times, new_tab
from fireside.chat.library_items import Record
from fireside.chat.records import OWNER, CastMember, Scene, Settings
from fireside.chat.roleplay import library, pictures
from fireside.chat.store import conversations
from fireside.chat.store.database import Database
from tests.page.cards import card
from tests.page.driver import launch
from tests.support.server import Server
from tests.support.tiny import write_tiny_model

# Resolves with the milliseconds from an action to the frame after the one in which `selector` first shows `text`.
TIME_UNTIL = """([action, selector, text]) => new Promise((resolve) => {
    const started = performance.now();
    const [target, value] = action;
    const control = [...document.querySelectorAll(target)].find((each) => !value || each.matches("input, select")
        || each.textContent.includes(value));
    if (control.matches("input, select")) {
        control.value = value;
        for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
    } else control.click();
    const look = () => requestAnimationFrame(
        document.querySelector(selector)?.textContent === text ? () => resolve(performance.now() - started) : look
    );
    look();
})"""


def stock(folder, count):
    """Each card has 600 words, 5 of 300 tags and a portrait of 100 kB. There are as many scenes, of two characters."""
    chance, file = random.Random(0), io.BytesIO()
    Image.effect_noise((290, 435), 24).save(file, "PNG")
    picture, thumbnail = file.getvalue(), pictures.thumbnail(file.getvalue(), "the portrait")
    words = [f"word{number}" for number in range(5000)]
    with closing(Database(folder)) as database, database.write() as db:
        for number in range(count):
            tags = [("even", "odd")[number % 2], *(f"tag{each}" for each in chance.sample(range(298), 4))]
            document = card(f"Card {number:05}", description=" ".join(chance.choices(words, k=600)), tags=tags)
            valid = library.validate(Record(id=f"card{number}", kind="character", name="", document=document), "card")
            record = replace(valid.record, picture=picture)
            library.add(db, OWNER, valid._replace(record=record, thumbnail=thumbnail, keeps_id=True))
        for number in range(count):
            conversations.create(db, OWNER, f"scene{number}", "chat", f"Scene {number}", Settings())
            cast = tuple(CastMember(f"card{each}") for each in chance.sample(range(count), 2))
            conversations.change(db, f"scene{number}", scene=Scene(cast=cast))


def time_requests(api, requests, runs):
    for name, (method, path, body) in requests.items():
        seconds = []
        for _ in range(runs):
            started = time.perf_counter()
            api.call(method, path, body).raise_for_status()
            seconds.append(time.perf_counter() - started)
        print(f"{name}: {statistics.median(seconds) * 1000:,.0f} ms")


def time_page(browser, server, count):
    first, status = ".gallery strong", ".gallery-head [role=status]"
    steps = {
        "Open the library": (["a[href='/characters']", ""], first, "Card 00000"),
        "Sort": ([".gallery-head select", "added"], first, f"Card {count - 1:05}"),
        "Choose a tag": ([".tags .chip", "even"], status, f"{count // 2:,} characters"),
        "Begin selecting": ([".gallery-head button", ""], ".bulk-bar strong", "0 selected"),
        "Select all": ([".bulk-bar .link", ""], ".bulk-bar strong", f"{count // 2:,} selected"),
        "Search": ([".gallery-tools input", "00042"], status, "1 character"),
    }
    times = {name: [] for name in steps}
    for _ in range(RUNS):
        page = new_tab(browser, server).go().page
        for name, step in steps.items():
            page.wait_for_timeout(300)
            times[name].append(page.evaluate(TIME_UNTIL, step))
        page.context.close()
    for name, taken in times.items():
        print(f"{name}, in the page: {describe_times(taken)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cards", type=int, default=2000)
    count = parser.parse_args().cards
    everything = {"ids": [f"card{number}" for number in range(count)]}
    reads = {
        "List": ("GET", "/characters?order=played", None),
        "Search": ("GET", "/characters?q=word4999+word123", None),
        "One character's scenes": ("GET", "/characters/card7/scenes", None),
    }
    bulk = {
        "Star all": ("PATCH", "/characters", everything | {"favourite": True}),
        "Tag all": ("PATCH", "/characters", everything | {"add_tags": ["new"]}),
        "Export 100": ("POST", "/characters/exports", {"ids": everything["ids"][:100]}),
        "Delete all": ("DELETE", "/characters", everything),
    }
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        (data := Path(name) / "data").mkdir()
        stock(data, count)
        with Server(data, write_tiny_model(Path(name) / "model")) as server:
            time_requests(server.api, reads, RUNS)
            time_page(launch(playwright), server, count)
            time_requests(server.api, bulk, 1)


if __name__ == "__main__":
    main()
