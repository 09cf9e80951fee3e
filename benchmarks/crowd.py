"""A full house on loopback: 200 signed-in sockets follow 32 replies at once, while page requests are timed.

python -m benchmarks.crowd [--hybrid] [--async-mode eventlet]

With --hybrid the model is a tiny Qwen3.5, whose recurrent states must not cross either.
"""

import argparse
import json
import math
import selectors
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
import websocket

from tests.support.client import Chat
from tests.support.families import write_family
from tests.support.people import House
from tests.support.server import wait_for
from tests.support.tiny import write_tiny_model

CLIENTS, ROOMS, PEOPLE = 200, 32, 16
FIRST_WORD, COMMON_WORDS = 259, 8  # of the tiny model's vocabulary
COMPARED_TOKENS, MOST_GAP = 32, 0.01
TIMED_SECONDS, LONGEST_SECONDS = 10, 120


class Client:
    """A bare WebSocket, so that one thread can be all of them. It acknowledges at once, which is the most work."""

    def __init__(self, house, person, room):
        self.room, self.streamed, self.updates, self.final = room, "", 0, None
        address = f"ws://127.0.0.1:{house.port}/socket.io/?EIO=4&transport=websocket"
        self.link = websocket.create_connection(
            address, cookie=person.api.headers["Cookie"], skip_utf8_validation=True, timeout=LONGEST_SECONDS
        )
        self.link.recv()
        self.link.send("40")
        self.link.send("42" + json.dumps(["watch", {"conversation": room.id}]))

    def hear(self):
        packet = self.link.recv()
        if packet == "2":
            self.link.send("3")
        elif packet.startswith("42"):
            start = packet.index("[")
            event, body = json.loads(packet[start:])
            if event == "update":
                self._apply(body)
            self.link.send(f"43{packet[2:start]}[]")

    def _apply(self, update):
        assert update["id"] == self.room.id, "an update reached the wrong client"
        self.updates += 1
        for message in update["messages"]:
            if message["role"] == "assistant":
                assert message["content"].startswith(self.streamed), "the stream differs from what was stored"
                self.streamed = message["content"]
                self.final = message if message["status"] != "writing" else None
        self.streamed += "".join(growth["text"] for growth in update["growth"])


def listen(clients, done):
    with selectors.DefaultSelector() as selector:
        for client in clients:
            selector.register(client.link.sock, selectors.EVENT_READ, client)
        while not done.is_set():
            for key, _ in selector.select(0.1):
                key.data.hear()


def words_of(room):
    """Each room has a word of its own, so a token that strayed would show."""
    return {*range(FIRST_WORD, FIRST_WORD + COMMON_WORDS), FIRST_WORD + COMMON_WORDS + room}


def gap_from_a_reply_alone(room, reply, tokens):
    """The largest difference in log-probability from the same reply, asked for again now that nothing else runs."""
    room.configure(sampling={"max_tokens": min(len(tokens), COMPARED_TOKENS)})
    alone = room.api.get(f"{room.path}/messages/{room.reply(replaces=reply)['id']}/tokens")
    assert [each["id"] for each in alone] == [each["id"] for each in tokens[: len(alone)]], "a reply differs alone"
    return max(abs(math.log(a["probability"] / b["probability"])) for a, b in zip(tokens, alone, strict=False))


def time_pages(house, room):
    """Milliseconds for each request, made one after another while every reply is being written."""
    paths = ["/", "/static/js/main.js", "/api/conversations", f"/api{room.path}", "/api/search?q=go"]
    browser, times = requests.Session(), []
    end = time.monotonic() + TIMED_SECONDS
    while time.monotonic() < end:
        started = time.perf_counter()
        browser.get(house.url + paths[len(times) % len(paths)], headers=room.api.headers).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
        time.sleep(0.01)
    return times


def run(house, pool):
    secret = house.invite(places=PEOPLE)
    people = list(pool.map(lambda number: house.newcomer(f"Guest {number}", secret), range(PEOPLE)))
    rooms, clients = [], []
    for number in range(ROOMS):
        bias = dict.fromkeys(map(str, words_of(number)), 100)
        sampling = {"logit_bias": bias, "max_tokens": 2**24, "logprobs": 0, "seed": number}
        rooms.append(Chat(people[number % PEOPLE], sampling=sampling))
    for number in range(CLIENTS):
        room, person = rooms[number % ROOMS], people[(number + number // ROOMS) % PEOPLE]
        if person.api is not room.api:
            room.share(person)
        clients.append(Client(house, person, room))

    done = threading.Event()
    listening = pool.submit(listen, clients, done)

    def when(condition):
        wait_for(lambda: (listening.done() and listening.result()) or all(map(condition, clients)), LONGEST_SECONDS)

    try:
        when(lambda client: client.updates)
        started = time.perf_counter()
        replies = list(pool.map(lambda room: room.send(f"{room.id}, go on"), rooms))
        when(lambda client: client.streamed)
        times = time_pages(house, rooms[0])
        assert not any(client.final for client in clients), "a reply ended early"
        list(pool.map(Chat.stop, rooms))
        when(lambda client: client.final)
        seconds = time.perf_counter() - started
    finally:
        done.set()
    written, gaps = 0, []
    for number, (room, reply) in enumerate(zip(rooms, replies, strict=True)):
        tokens = room.api.get(f"{room.path}/messages/{reply}/tokens")
        written += len(tokens)
        assert len(tokens) == clients[number].final["usage"]["reply_tokens"], "a token was lost"
        assert {token["id"] for token in tokens} <= words_of(number), "a token crossed"
        assert {client.streamed for client in clients[number::ROOMS]} == {"".join(token["text"] for token in tokens)}
        gaps.append(gap_from_a_reply_alone(room, reply, tokens))
    assert max(gaps) < MOST_GAP, "a reply was computed from another's cache"

    cuts = statistics.quantiles(times, n=100, method="inclusive")
    print(f"{CLIENTS} clients, {ROOMS} replies, {written:,} tokens: none lost or crossed, in {seconds:.1f} s")
    print(f"Log-probabilities are within {max(gaps):.1e} of those of the same replies alone")
    print(f"Updates for each client: {statistics.mean(client.updates for client in clients) / seconds:.1f} a second")
    print(f"{len(times)} page requests: median {cuts[49]:.0f} ms, 95% {cuts[94]:.0f} ms, slowest {max(times):.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hybrid", action="store_true")
    given, for_the_server = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(4) as pool:
        if given.hybrid:
            model = write_family(Path(scratch, "model"), "qwen3_5", max_position_embeddings=2048)
        else:
            model = write_tiny_model(Path(scratch, "model"), context=2048)
        with House(Path(scratch, "data"), model, "--threads", "1", "--no-speculate", *for_the_server) as house:
            run(house, pool)


if __name__ == "__main__":
    main()
