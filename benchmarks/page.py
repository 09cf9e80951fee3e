"""The page in headless Chromium against the real server, on Linux.

python -m benchmarks.page load      its first load, and opening a long conversation
python -m benchmarks.page search    from a key to its results, over 100,000 messages
python -m benchmarks.page lists     the lists of 10,000 conversations, and moving many of them
python -m benchmarks.page stream    its frames while a fast reply streams in
python -m benchmarks.page speed     a real model's speed in the page, beside the library's
"""

import argparse
import collections
import os
import random
import secrets
import statistics
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

import fireside
from benchmarks.server import make_history, queries
from fireside.cache_folder import CACHE_VARIABLE
from fireside.chat.records import OWNER, Message, Settings
from fireside.chat.store import conversations, messages
from fireside.chat.store.database import Database
from tests.page.driver import DESKTOP, Tab, launch, seed
from tests.page.reciter import ESSAY, write_reciter
from tests.support.history import sentence, vocabulary
from tests.support.server import Server

MESSAGES, CONVERSATIONS = 5000, 10_000
STREAMED_TOKENS = 3000
TIMED_TOKENS = 200
RUNS, STREAM_RUNS, SPEED_RUNS = 5, 3, 15
EXCHANGE = "How does a fire burn?", ESSAY
SETTLE_MS = 500  # Chromium works for a while after it opens a profile
PROCESSES = {  # by a part of the command
    "app.py": "The web process",
    "--type=renderer": "Chromium's renderer",
    "--type=gpu-process": "Chromium's compositor",
    "chromium": "The rest of Chromium",
}

# Resolves `window.shown` with the time of the first frame after the one that drew the last message.
WATCH_FOR_END = """window.shown = new Promise((resolve) => {
    const look = () => requestAnimationFrame(
        document.querySelector("article.last") ? () => resolve(performance.now()) : look
    );
    look();
});
addEventListener("click", (event) => { window.clicked = event.timeStamp; });"""

# `rows` resolves with the time of the first frame after the one that drew so many conversations in that part.
WATCH_FOR_ROWS = """window.rows = (part, count) => new Promise((resolve) => {
    const isDrawn = () => document.querySelectorAll(`${part} li .row`).length === count;
    const look = () => requestAnimationFrame(isDrawn() ? () => resolve(performance.now()) : look);
    look();
});"""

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


# Resolves `window.replied` with the seconds from Enter to the frame after the one that drew the end of the reply.
# Playwright's own waiting would search the page on each frame, and be measured with it.
WATCH_FOR_REPLY = """() => {
    let pressed;
    addEventListener("keydown", (event) => { pressed = event.timeStamp; });
    window.replied = new Promise((resolve) => new MutationObserver(() => {
        if (!document.querySelector("article.assistant.last[aria-busy=false]")) return;
        requestAnimationFrame(() => requestAnimationFrame(() => resolve((performance.now() - pressed) / 1000)));
    }).observe(document.body, { subtree: true, attributeFilter: ["aria-busy"] }));
}"""


# Resolves with the milliseconds from the input to the frame after the one that drew its answer.
SEARCH = """(query) => new Promise((resolve) => {
    const box = document.querySelector("[role=combobox]");
    const started = performance.now();
    box.value = query;
    box.dispatchEvent(new Event("input", { bubbles: true }));
    const isAnswered = () => !!document.querySelector(".hits > *, .search-note > *") === !!query;
    const look = () => requestAnimationFrame(isAnswered() ? () => resolve(performance.now() - started) : look);
    look();
})"""


def new_tab(browser, server, *scripts):
    """With an empty cache."""
    page = browser.new_context(**DESKTOP).new_page()
    for script in scripts:
        page.add_init_script(script)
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
        tab = new_tab(browser, server, WATCH_FOR_END)
        cold.append(tab.go(f"/c/{id}").page.evaluate("shown"))
        tab.go().page.wait_for_load_state("networkidle")
        tab.listing(id).get_by_role("link").click()
        clicked.append(tab.page.evaluate("shown.then((time) => time - clicked)"))
        tab.page.context.close()
    for how, times in [("by its address, with an empty browser cache", cold), ("from the sidebar", clicked)]:
        print(f"Opening {MESSAGES:,} messages {how}: {describe_times(times)}")


def describe_times(times):
    return f"median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"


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


def ready_to_ask(browser, server, question, sampling, history=()):
    tab = new_tab(browser, server).go(f"/c/{seed(server, *history, settings={'sampling': sampling})}")
    tab.box.fill(question)
    tab.page.wait_for_load_state("networkidle")
    tab.page.evaluate(WATCH_FOR_REPLY)
    return tab


def reply_seconds(tab):
    tab.page.keyboard.press("Enter")
    return tab.page.evaluate("replied")


def reciting_server(folder, **environment):
    model = write_reciter(folder / "reciter", layers=1, context=8192)
    environment = os.environ | {CACHE_VARIABLE: str(folder)} | environment
    return Server(folder / "data", model, "--threads", 1, "--no-speculate", environment=environment)


def load(browser, folder, _):
    with reciting_server(folder) as server:
        first_load(browser, server)
        id = seed(server, *EXCHANGE * (MESSAGES // 2))
        opening(browser, server, id)
        typing(browser, server, id)


def search(browser, folder, _):
    data, words = make_history()
    with reciting_server(folder) as server:
        server.api.post("/import", data=data)
        tab = new_tab(browser, server).go()
        tab.button("Search").click()
        tab.page.wait_for_load_state("networkidle")
        for name, query in queries(words).items():
            times = []
            for _ in range(RUNS):
                times.append(tab.page.evaluate(SEARCH, query))
                tab.page.evaluate(SEARCH, "")
            print(f"Search for {name}: {describe_times(times)}")


def lists(browser, folder, _):
    """A fifth are in twenty projects, and a tenth are archived."""
    ids, chance = [f"c{number}" for number in range(CONVERSATIONS)], random.Random(0)
    (folder / "data").mkdir()
    with closing(Database(folder / "data")) as database, database.write() as db:
        for id in ids:
            conversations.create(db, OWNER, id, "chat", sentence(chance, 4), Settings())
            messages.insert(db, id, [Message(id="m", role="user", content=sentence(chance, 20), created=1)])
    with reciting_server(folder) as server:
        api = server.api
        projects = [api.post("/projects", {"id": f"p{n}", "name": f"Project {n}"})["id"] for n in range(20)]
        for number, project in enumerate(projects):
            api.patch("/conversations", {"ids": ids[number : CONVERSATIONS // 5 : 20], "project": project})
        times = collections.defaultdict(list)

        def request(name, method, path, body=None):
            started = time.perf_counter()
            api.call(method, path, body).raise_for_status()
            times[name].append(1000 * (time.perf_counter() - started))

        for archived in [True, False] * (RUNS // 2) + [True]:
            request("Request: archive 1,000", "PATCH", "/conversations", {"ids": ids[-1000:], "archived": archived})
            request("Request: the sidebar's list", "GET", "/conversations?project=&archived=false")
            request("Request: search a project", "GET", f"/search?q={vocabulary()[0]}&project={projects[0]}")
        for _ in range(RUNS):
            tab = new_tab(browser, server, WATCH_FOR_END, WATCH_FOR_ROWS)
            times["The sidebar, with an empty browser cache"].append(tab.go().page.evaluate("rows('.unfiled', 100)"))

            def click(name, target, where, count, page=tab.page):
                page.evaluate(f"void (window.done = rows('{where}', {count}))")
                target.click()
                times[name].append(page.evaluate("done.then((time) => time - clicked)"))

            click("Show older", tab.button("Show older"), ".unfiled", 200)
            click("Open a project of 100", tab.link("Project 0"), "main", 100)
            tab.page.locator("main .listing button").first.click()
            tab.page.get_by_role("menuitem", name="Select").click()
            tab.page.get_by_role("checkbox", name="Select all").click()
            click("Archive those 100", tab.button("Archive"), "main", 0)
            click("Undo that", tab.button("Undo"), "main", 100)
            tab.page.context.close()
        for name, taken in times.items():
            print(f"{name}: {describe_times(taken)}")


def stream(browser, folder, options):
    """In a new chat, maths and highlighting are first needed, and so are loaded, in the middle of the stream."""
    unread = [{"content": text, "hidden": True} for text in EXCHANGE]  # so that the model begins at once
    paths = [str(Path(__file__).with_name("paced")), *filter(None, [os.environ.get("PYTHONPATH")])]
    sampling = {"ignore_eos": True, "max_tokens": STREAMED_TOKENS}
    with reciting_server(folder, PYTHONPATH=os.pathsep.join(paths), PACED_TOKENS_A_SECOND=str(options.pace)) as server:
        assert server.api.get("/status")["model"]["info"]["devices"] == ["cuda:0"], "the engine is not paced"
        for history in [[], unread * (MESSAGES // 2)] * STREAM_RUNS:
            tab = ready_to_ask(browser, server, "Go on", sampling, history)
            tab.page.evaluate(RECORD_FRAMES)
            seconds = reply_seconds(tab)
            frames, usage = describe_frames(tab), tab.stored()[-1]["usage"]
            written, shown = usage["tokens_per_second"], usage["reply_tokens"] / seconds
            print(
                f"Under {len(history):,} messages, written at {written:.0f} tokens/s and shown at {shown:.0f}: {frames}"
            )
            tab.page.context.close()


def cpu_seconds():
    """Of what this process has started, but the engine."""
    spent = collections.Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            if "fireside.worker" not in command:
                name = next((name for sign, name in PROCESSES.items() if sign in command), "Playwright")
                spent[name] += sum(process.cpu_times()[:2])
    return spent


def speed(browser, folder, options):
    """Turn about, on one prompt and seed. Neither speculates, so that the speed does not depend on the words."""
    library, page, spent = [], [], collections.Counter()
    with (
        Server(folder / "data", options.model, "--no-speculate", "--threads", options.threads) as server,
        fireside.load(options.model, speculate=False, threads=options.threads) as llm,
    ):
        defaults = server.api.get("/status")["model"]["sampling"]
        for run in range(SPEED_RUNS + 1):
            question = f"Tell me a long story about lighthouse number {secrets.randbelow(1000)}."
            sampling = {"ignore_eos": True, "max_tokens": TIMED_TOKENS, "seed": run}
            tab = ready_to_ask(browser, server, question, sampling)
            before = cpu_seconds()
            page.append(TIMED_TOKENS / reply_seconds(tab))
            spent += cpu_seconds() - before if run else collections.Counter()
            prompt = server.api.get(f"/conversations/{tab.id}/prompt")["text"]
            tab.page.context.close()
            prompt = prompt.partition(question)[0] + question
            llm.generate(prompt, max_tokens=1)  # the page has had it prefetched
            time.sleep(SETTLE_MS / 1000)
            started = time.perf_counter()
            llm.generate(prompt, **defaults | sampling)
            library.append(TIMED_TOKENS / (time.perf_counter() - started))
    for name, speeds in [("Library", library[1:]), ("Page", page[1:])]:
        print(f"{name}: median {statistics.median(speeds):.1f} tokens/s, from {min(speeds):.1f} to {max(speeds):.1f}")
    shares = [shown / plain for shown, plain in zip(page[1:], library[1:], strict=True)]
    print(f"The page gets {statistics.median(shares):.0%}, from {min(shares):.0%} to {max(shares):.0%}")
    for name, seconds in spent.most_common():
        print(f"{name}: {1000 * seconds / (SPEED_RUNS * TIMED_TOKENS):.2f} ms of CPU time a token")


def main():
    parts = {part.__name__: part for part in (load, search, lists, stream, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--pace", type=int, default=500, help="tokens a second, for `stream`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="for `speed`")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for `speed`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        parts[options.part](launch(playwright), Path(folder), options)


if __name__ == "__main__":
    main()
