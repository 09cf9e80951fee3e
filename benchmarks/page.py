"""The page in headless Chromium against the real server: its first load, a long conversation and a fast stream.

python -m benchmarks.page    (on Linux)
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from fireside.cache_folder import CACHE_VARIABLE
from tests.page.driver import DESKTOP, Tab, launch, seed
from tests.page.reciter import ESSAY, write_reciter
from tests.support.server import Server

MESSAGES = 5000
STREAMED_TOKENS = 3000
RUNS = 5
SETTLE_MS = 1500  # Chromium works for a while after it opens a profile

# Resolves `window.shown` with the time of the first frame after the one that drew the last message.
WATCH_FOR_END = """window.shown = new Promise((resolve) => {
    const look = () => requestAnimationFrame(
        document.querySelector("article.last") ? () => resolve(performance.now()) : look
    );
    look();
});
addEventListener("click", (event) => { window.clicked = event.timeStamp; });"""

RECORD_FRAMES = """() => {
    window.gaps = [];
    let last;
    const tick = () => {
        const now = performance.now();
        if (last) gaps.push(now - last);
        last = now;
        requestAnimationFrame(tick);
    };
    requestAnimationFrame(tick);
}"""


def new_tab(browser, server):
    """With an empty cache."""
    page = browser.new_context(**DESKTOP).new_page()
    page.add_init_script(WATCH_FOR_END)
    page.wait_for_timeout(SETTLE_MS)
    return Tab(page, server)


def first_load(browser, server):
    id = seed(server, "Hello", "Plain words, **bold** and *italic*, so that every font is needed.")
    tab, requests = new_tab(browser, server), []
    tab.page.on("requestfinished", lambda request: requests.append(request))
    tab.go(f"/c/{id}").page.wait_for_load_state("networkidle")
    sizes = [request.sizes() for request in requests]
    bodies, headers = (sum(size[part] for size in sizes) for part in ("responseBodySize", "responseHeadersSize"))
    print(
        f"First load: {bodies / 1000:.0f} kB compressed and {headers / 1000:.0f} kB of headers, in {len(sizes)} files"
    )
    tab.page.context.close()


def opening(browser, server, id):
    cold, clicked = [], []
    for _ in range(RUNS):
        tab = new_tab(browser, server)
        cold.append(tab.go(f"/c/{id}").page.evaluate("shown"))
        tab.go().page.wait_for_load_state("networkidle")
        tab.listing(id).get_by_role("link").click()
        clicked.append(tab.page.evaluate("shown.then((time) => time - clicked)"))
        tab.page.context.close()
    for how, times in [("by its address, with an empty browser cache", cold), ("from the sidebar", clicked)]:
        print(
            f"Opening {MESSAGES:,} messages {how}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"
        )


def describe_frames(tab):
    gaps = sorted(tab.page.evaluate("gaps"))
    late = sum(gap > 50 for gap in gaps)
    return f"{len(gaps)} frames, median {statistics.median(gaps):.0f} ms, longest {gaps[-1]:.0f} ms, {late} over 50 ms"


def typing(browser, server, id):
    tab = new_tab(browser, server).go(f"/c/{id}")
    tab.page.wait_for_load_state("networkidle")
    tab.page.evaluate(RECORD_FRAMES)
    tab.page.keyboard.type("Typing under a very long conversation. " * 3, delay=30)
    print(f"Typing in it: {describe_frames(tab)}")
    tab.page.context.close()


def streaming(browser, server):
    """Maths and highlighting are first needed, and so are loaded, in the middle of the stream."""
    for _ in range(3):
        id = seed(server, settings={"sampling": {"ignore_eos": True, "max_tokens": STREAMED_TOKENS}})
        tab = new_tab(browser, server).go(f"/c/{id}")
        tab.box.fill("Go on")
        tab.page.wait_for_load_state("networkidle")
        tab.page.evaluate(RECORD_FRAMES)
        tab.page.keyboard.press("Enter")
        # Playwright's own waiting would search the page on each frame, and be measured with it.
        tab.until("!!document.querySelector('.figures')")
        tab.page.wait_for_timeout(200)
        frames = describe_frames(tab)
        usage = tab.stored()[-1]["usage"]
        print(f"Streaming {usage['reply_tokens']:,} tokens at {usage['tokens_per_second']:,.0f} tokens/s: {frames}")
        tab.page.context.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4, help="of the model that streams; more make it slower")
    layers = parser.parse_args().layers
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        model = write_reciter(Path(folder, "reciter"), layers=layers, inner_size=4096, context=8192)
        environment = os.environ | {CACHE_VARIABLE: folder}
        with Server(Path(folder, "data"), model, "--threads", 1, "--no-speculate", environment=environment) as server:
            # A model this fast would be on a GPU, so here it gets only the CPU time that the browser leaves.
            for engine in psutil.Process(server.process.pid).children():
                for thread in engine.threads():
                    os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))
            browser = launch(playwright)
            first_load(browser, server)
            id = seed(server, *["How does a fire burn?", ESSAY] * (MESSAGES // 2))
            opening(browser, server, id)
            typing(browser, server, id)
            streaming(browser, server)


if __name__ == "__main__":
    main()
