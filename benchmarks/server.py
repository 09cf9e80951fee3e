"""Times the server: starting, importing, opening, searching, streaming and stopping.

python -m benchmarks.server
"""

import itertools
import json
import random
import statistics
import string
import tempfile
import time
from pathlib import Path

import psutil

import fireside
from tests.support.client import WORDS, Chat, Tab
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
    """Messages of 60 words with Zipf's frequencies, one in ten with Chinese too, and those words by rank."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(50_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    han = [chr(0x4E00 + offset) for offset in range(3000)]

    def message(number: int) -> dict:
        text = " ".join(chance.choices(words, cum_weights=weights, k=60))
        if number % 10 == 0:
            text += "".join(chance.choices(han, cum_weights=weights[: len(han)], k=60))
        parent = f"m{number - 1}" if number else None
        role = "assistant" if number % 2 else "user"
        return {"id": f"m{number}", "parent": parent, "role": role, "content": text, "created": 1}

    conversations = [
        {
            "id": f"c{index}",
            "title": words[index],
            "created": 1,
            "updated": 1,
            "messages": [*map(message, range(length))],
        }
        for index, length in enumerate([LONG_CONVERSATION, *[THEIR_LENGTH] * OTHER_CONVERSATIONS])
    ]
    return json.dumps({"format": "fireside", "version": 1, "conversations": conversations}).encode(), words


def time_the_store(server: Server) -> None:
    data, words = make_history()
    took = seconds(lambda: server.api.post("/import", data=data))
    show(f"Import 100,000 messages ({len(data) / 1e6:.0f} MB)", f"{took:.1f} s")
    show("Open a conversation of 5,000", median_ms(lambda: server.api.get("/conversations/c0")))
    show("Jump to its first message", median_ms(lambda: server.api.patch("/conversations/c0", {"select": "m0"})))
    show("List conversations", median_ms(lambda: server.api.get("/conversations")))
    queries = {
        "the commonest word": words[0],
        "a rare word": words[40_000],
        "the five commonest words": " ".join(words[:5]),
        "a common and a rare word": f"{words[0]} {words[40_000]}",
        "two letters": words[0][:2],
        "two Chinese characters": "\u4e00\u4e01",
        "nothing": "zzzzzzzzzzzz",
    }
    for name, query in queries.items():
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


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = write_tiny_model(Path(scratch, "model"), layers=6, hidden_size=512, inner_size=2048, context=2048)
        server = Server(Path(scratch, "data"), model, "--threads", "1", "--no-speculate")
        show("Start, until the page answers", f"{seconds(lambda: server.start(wait=False)):.2f} s")
        try:
            wait_for(lambda: server.health() == 200)
            time_streaming(server, model)
            time_idling(server)
            time_the_store(server)
        finally:
            show("Stop", f"{seconds(server.stop):.2f} s")


if __name__ == "__main__":
    main()
