"""Chat, recall, cancels, imports and reconnects at once. Memory must stay flat, and no page or message be lost.

python -m benchmarks.soak [--minutes 30] [--cores 0.25] [--async-mode eventlet]
"""

import argparse
import math
import random
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pynvml
import requests

from tests.support.client import ENDLESS, WORDS, Chat, Tab
from tests.support.history import export, sentence
from tests.support.server import Server, wait_for
from tests.support.tiny import write_tiny_model

ROUND_SECONDS = 4
MEMORIES = "web process", "engine", "GPU"
MOST_GROWTH = 0.03  # from the middle third of the run to the last; the first warms it up
# Small, so that every tier fills early and pages move between them throughout.
CACHES = "--cache-tokens", "4096", "--host-cache-gb", "0.002", "--disk-cache-gb", "0.01"


def talk(server, chance):
    """Every other conversation is a scene. Most are deleted, and some stay."""
    chat = Chat(server, title="", summarize=chance.random() < 0.3, sampling=WORDS | {"max_tokens": 30})
    if chance.random() < 0.5:
        chat.change(scene={"cast": [{"character": "ann"}, {"character": "bo"}], "lorebooks": ["woods"]})
    for _ in range(chance.randint(1, 8)):
        server.api.put(f"{chat.path}/draft", {"content": (text := sentence(chance, 20))})
        reply = chat.ask(text)
        assert reply["status"] in ("done", "length"), reply
        if chance.random() < 0.3:
            chat.reply(replaces=reply["id"])
    if chance.random() < 0.7:
        server.api.delete(chat.path)


def outgrow_the_context(server, chance):
    """Until messages leave the window. The first recall loads NumPy, which must not be left to chance in a long run."""
    chat = Chat(server, title="", summarize=True, sampling=WORDS | {"max_tokens": 30})
    while not server.api.get(chat.path)["conversation"]["memory"]["start"]:
        chat.ask(sentence(chance, 60))
    chat.ask(sentence(chance, 10))
    server.api.delete(chat.path)


def reconnect(server, chance):
    """A tab comes and goes during a reply, which is then stopped."""
    chat = Chat(server, sampling=ENDLESS)
    id, tab = chat.send(sentence(chance, 40)), Tab(server, chat)
    for _ in range(3):
        with tab:
            time.sleep(chance.uniform(0, 0.3))
    chat.stop()
    with tab:
        assert tab.ended(id) == chat.message(id), "a tab differs from the disk"
    server.api.delete(chat.path)


def hang_up(server, chance):
    """An API client leaves while its prompt is read, or its reply written."""
    asked = {"messages": [{"role": "user", "content": sentence(chance, 80)}], "stream": True, "n": 2} | ENDLESS
    with requests.post(f"{server.url}/v1/chat/completions", json=asked, stream=True, timeout=60) as answer:
        answer.raise_for_status()
        time.sleep(chance.uniform(0, 0.3))


def bring_in(server, chance):
    report = server.api.post("/import", data=export([50] * 5, f"i{chance.getrandbits(40):x}-"))
    assert len(report["imported"]) == 5
    server.api.get("/search", q=sentence(chance, 1))
    for listing in report["imported"]:
        server.api.get("/export", conversation=listing["id"])
        server.api.delete(f"/conversations/{listing['id']}")
    time.sleep(0.5)


JOBS = talk, talk, outgrow_the_context, reconnect, hang_up, bring_in


def fill_the_database(server, pool):
    """SQLite keeps up to 2 MB for each connection. From an empty folder that would grow slowly, like a leak."""
    listings = server.api.post("/import", data=export([250] * 20, "old"))["imported"]
    list(pool.map(lambda listing: server.api.get("/export", conversation=listing["id"]), listings * 3))


def one_round(server, pool, chance):
    end = time.monotonic() + ROUND_SECONDS

    def repeat(job, seed):
        own, count = random.Random(seed), 0
        while time.monotonic() < end:
            job(server, own)
            count += 1
        return Counter({job.__name__: count})

    return sum(pool.map(repeat, JOBS, [chance.random() for _ in JOBS]), Counter())


def at_rest(server):
    """Megabytes of each of `MEMORIES`, and the web process's threads and open files, once all work has ended."""
    since = time.time()

    def is_idle():
        engine = server.api.get("/status")["engine"]
        return not (engine["running"] or engine["waiting"]) and time.time() > since + 1.2 and engine

    assert wait_for(is_idle)["active_tokens"] == 0, "a page is held though nothing runs"
    assert "fireside_open_replies 0.0" in requests.get(f"{server.url}/metrics").text, "a place in the queue is lost"
    web, engine = psutil.Process(server.process.pid), server.engine()
    return own_megabytes(web), own_megabytes(engine), gpu_megabytes(engine), web.num_threads(), web.num_fds()


def own_megabytes(process):
    """Without mapped files, which the system may drop meanwhile, and so hide a growth."""
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 2**20


def gpu_megabytes(process):
    """As the driver counts them, with graphs and compiled kernels."""
    if not any(file.path.startswith("/dev/nvidia") for file in process.memory_maps()):
        return 0
    pynvml.nvmlInit()
    cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    users = [user for card in cards for user in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
    used = sum(user.usedGpuMemory or 0 for user in users if user.pid == process.pid)
    assert used, "the driver does not say what the engine uses, as in a container without --pid=host"
    return used / 2**20


def cpu_seconds():
    """Of this process, the server and its engine."""
    this = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (this, *this.children(recursive=True)))


def soak(server, minutes, cores):
    for id in ("ann", "bo"):
        server.api.put(f"/characters/{id}", {"name": id.title(), "first_mes": "Hello"})
    server.api.put("/lorebooks/woods", {"entries": [{"keys": [key], "content": key * 9} for key in "abcdef"]})
    chance, done, rests, engine, started = random.Random(0), Counter(), [], server.engine(), time.monotonic()
    used_before = cpu_seconds()
    print("minutes  web MB  engine MB  GPU MB  threads  files")
    with ThreadPoolExecutor(len(JOBS)) as pool:
        fill_the_database(server, pool)
        while len(rests) < 3 or time.monotonic() < started + 60 * minutes:
            done += one_round(server, pool, chance)
            rests.append(at_rest(server))
            elapsed = time.monotonic() - started
            print("{:7.1f} {:7.1f} {:10.1f} {:7.0f} {:8} {:6}".format(elapsed / 60, *rests[-1]), flush=True)
            time.sleep(max((cpu_seconds() - used_before) / cores - elapsed, 0))
    print(", ".join(f"{name} {count:,} times" for name, count in done.items()))
    assert server.engine() == engine, "the engine was restarted"
    assert "Traceback" not in server.output(), server.output()
    third = len(rests) // 3
    for column, name in enumerate(MEMORIES):
        middle, last = (
            statistics.median(rest[column] for rest in part) for part in (rests[third:-third], rests[-third:])
        )
        print(f"The {name}: {middle:.1f} MB in the middle third, {last:.1f} MB in the last")
        assert last <= middle * (1 + MOST_GROWTH), "its memory grows"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cores", type=float, default=math.inf, help="rest between rounds, to use so many on average")
    given, for_the_server = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = write_tiny_model(Path(scratch, "model"), context=2048)
        with Server(Path(scratch, "data"), model, "--threads", "1", *CACHES, *for_the_server) as server:
            soak(server, given.minutes, given.cores)


if __name__ == "__main__":
    main()
