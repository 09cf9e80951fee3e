"""Times the server: starting, importing, opening, searching, streaming and stopping.

python -m benchmarks.server [speed | stops | upkeep]...
"""

import signal
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil

import fireside
from fireside.chat.records import OWNER
from fireside.chat.store import conversations, erasure, file
from fireside.chat.store.database import Database
from fireside.chat.transfer.importing import import_file
from tests.support.client import ENDLESS, WORDS, Chat, Tab
from tests.support.history import export, vocabulary
from tests.support.server import Server, wait_for
from tests.support.tiny import write_tiny_model

LONG_CONVERSATION, OTHER_CONVERSATIONS, THEIR_LENGTH = 5000, 950, 100
STREAMED_TOKENS = 1000


def show(name: str, figure: str) -> None:
    print(f"{name:<52}{figure}")


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_ms(work) -> str:
    return f"{1000 * statistics.median(seconds(work) for _ in range(9)):.1f} ms"


def make_history() -> tuple[bytes, list[str]]:
    return export([LONG_CONVERSATION, *[THEIR_LENGTH] * OTHER_CONVERSATIONS]), vocabulary()


def queries(words: list[str]) -> dict[str, str]:
    return {
        "the commonest word": words[0],
        "a rare word": words[40_000],
        "the five commonest words": " ".join(words[:5]),
        "a common and a rare word": f"{words[0]} {words[40_000]}",
        "two letters": words[0][:2],
        "two Chinese characters": "\u4e00\u4e01",
        "nothing": "zzzzzzzzzzzz",
    }


def time_the_store(server: Server) -> None:
    data, words = make_history()
    took = seconds(lambda: server.api.post("/import", data=data))
    show(f"Import 100,000 messages ({len(data) / 1e6:.0f} MB)", f"{took:.1f} s")
    show("Open a conversation of 5,000", median_ms(lambda: server.api.get("/conversations/c0")))
    show("Jump to its first message", median_ms(lambda: server.api.patch("/conversations/c0", {"select": "m0"})))
    show("List conversations", median_ms(lambda: server.api.get("/conversations")))
    for name, query in queries(words).items():
        show(f"Search for {name}", median_ms(lambda query=query: server.api.get("/search", q=query)))


def time_streaming(server: Server, model: Path) -> None:
    sampling = WORDS | {"max_tokens": STREAMED_TOKENS, "ignore_eos": True, "logprobs": None}
    chat, direct, served = Chat(server, sampling=sampling), [], []
    with fireside.load(str(model), threads=1, speculate=False) as llm, Tab(server, chat) as tab:
        for _ in range(5):
            direct.append(seconds(lambda: llm.session().send("Go on", **sampling)))
            replaced = next(iter(tab.messages), None)
            served.append(seconds(lambda replaced=replaced: tab.ended(chat.send("Go on", replaces=replaced))))
    library, socket = (STREAMED_TOKENS / statistics.median(times) for times in (direct, served))
    spread = ", ".join(
        f"{STREAMED_TOKENS / one:.0f}/{STREAMED_TOKENS / other:.0f}" for one, other in zip(direct, served, strict=True)
    )
    show("Stream: library, and socket client", f"{library:.0f} and {socket:.0f} tokens/s ({socket / library:.0%})")
    show("  each turn", spread)


def time_idling(server: Server) -> None:
    web = psutil.Process(server.process.pid)

    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in (web, *web.children()))

    time.sleep(2)
    before = used()
    time.sleep(3)
    show("CPU used in 3 idle seconds, both processes", f"{1000 * (used() - before):.0f} ms")


def time_speed(server: Server) -> None:
    show("Start, until the page answers", f"{seconds(lambda: server.start(wait=False)):.2f} s")
    try:
        wait_for(lambda: server.health() == 200)
        time_streaming(server, server.model)
        time_idling(server)
        time_the_store(server)
    finally:
        show("Stop", f"{seconds(server.stop):.2f} s")


def time_stops(server: Server) -> None:
    def stop(name: str, how: signal.Signals) -> None:
        show(name, f"{seconds(lambda: server.stop(how)):.2f} s")
        assert server.process.returncode == 0, server.output()

    def start_writing() -> None:
        server.start()
        chats = [Chat(server, sampling=ENDLESS) for _ in range(8)]
        replies = [(chat, chat.send("Go on")) for chat in chats]
        wait_for(lambda: all(chat.message(id)["content"] for chat, id in replies))

    server.start(wait=False)
    stop("Ctrl-C while the model loads", signal.SIGINT)
    for name, how in {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM}.items():
        start_writing()
        stop(f"{name} with eight replies open", how)
    start_writing()
    server.engine().suspend()
    stop("  and an engine that hangs", signal.SIGTERM)


def time_upkeep(server: Server) -> None:
    """In CPU time, with no server running."""

    def cpu_seconds(work) -> str:
        started = time.process_time()
        work()
        return f"{time.process_time() - started:.2f} s"

    server.data_folder.mkdir()
    with closing(Database(server.data_folder)) as database:
        import_file(database, OWNER, "history", make_history()[0])
        show("The database", f"{file.size(database.path) / 1e6:.0f} MB")
        show("Check it, as at the start", cpu_seconds(lambda: file.inspect(database.path, "quick_check")))
        with database.write() as db:
            conversations.delete(db, "c1")
        show("Erase what was deleted", cpu_seconds(lambda: erasure.erase(database, yields=True)))
        show("The longest that a change waits beside that", f"{1000 * longest_wait_beside_erasure(database):.0f} ms")


def longest_wait_beside_erasure(database: Database) -> float:
    """The first change puts an erasure off, so each comes at another moment of one, and most of them near its end."""

    def erase() -> float:
        started = time.perf_counter()
        with suppress(file.RetryError):
            erasure.erase(database, yields=True)
        return time.perf_counter() - started

    waits = []
    with ThreadPoolExecutor(1) as pool:
        whole = erase()
        for number, percent in enumerate((1, 25, 50, *range(70, 106, 3)), start=2):
            with database.write() as db:
                conversations.delete(db, f"c{number}")
            erasing = pool.submit(erase)
            time.sleep(whole * percent / 100)
            while not erasing.done():
                started = time.perf_counter()
                with database.write() as db:
                    conversations.change(db, "c0", updated=time.time())
                waits.append(time.perf_counter() - started)
                time.sleep(0.05)
    return max(waits)


def main() -> None:
    timings = {"speed": time_speed, "stops": time_stops, "upkeep": time_upkeep}
    if not set(sys.argv[1:]) <= set(timings):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        model = write_tiny_model(Path(scratch, "model"), layers=6, hidden_size=512, inner_size=2048, context=2048)
        for name in sys.argv[1:] or timings:
            server = Server(Path(scratch, name), model, "--threads", "1", "--no-speculate")
            timings[name](server)


if __name__ == "__main__":
    main()
