"""Each job at its usual size and at ten times that, with the web process's peak memory. Then input past each limit.

python -m benchmarks.scale [history | story | lore | limits | gigabyte | gigabyte-chatgpt]...

The last two take some minutes and 6 GB of disk, and run only when they are named.
"""

import http.client
import json
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from itertools import starmap
from pathlib import Path

import msgspec
import psutil

from tests.roleplay.test_files import V2, png, zipped
from tests.support.client import WORDS, Chat, new_id
from tests.support.history import export, sentence, vocabulary
from tests.support.server import Server, wait_for
from tests.support.tiny import write_tiny_model

MB = 2**20


def measured(server, work, repeats=1):
    """The median seconds, and the most that the web process grew by, with any child that read a file for it."""
    web, engine, done = psutil.Process(server.process.pid), server.engine(), threading.Event()
    sizes = [web.memory_info().rss]

    def sample():
        while not done.wait(0.1):
            with suppress(psutil.NoSuchProcess):
                sizes.append(sum(each.memory_info().rss for each in (web, *web.children()) if each != engine))

    times = []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(sample)
        try:
            for _ in range(repeats):
                started = time.perf_counter()
                work()
                times.append(time.perf_counter() - started)
        finally:
            done.set()
    return statistics.median(times), max(sizes) - sizes[0]


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started, None


def beside_a_chat(name, server, work):
    """Its figures, and the longest that someone who went on chatting had to wait."""
    chat, waits = Chat(server), []
    with ThreadPoolExecutor(1) as pool:
        figures = pool.submit(measured, server, work)
        while not figures.done():
            waits.append(seconds(lambda: chat.add("Meanwhile")))
            time.sleep(0.05)
    yield name, figures.result()
    yield "  the longest wait of another's message", max(waits)


def history(server, times):
    """1,000 conversations of 40 messages, 20 MB as a file"""
    api, data = server.api, export([40] * 1000 * times)
    api.patience = 600
    yield from beside_a_chat("Import", server, lambda: api.post("/import", data=data))
    server.stop()
    yield "Start", seconds(lambda: server.start(wait=False))
    backups = server.data_folder / "backups"
    yield "The daily backup", seconds(lambda: wait_for(lambda: any(backups.glob("daily-*")), 600))
    wait_for(lambda: server.health() == 200)
    yield "List", measured(server, lambda: api.get("/conversations"), 9)
    yield "Search", measured(server, lambda: api.get("/search", q=" ".join(vocabulary()[:5])), 9)
    yield "Export", measured(server, lambda: api.call("GET", "/export", headers={"Accept-Encoding": ""}).content)
    for number in range(1000 * times):
        api.patch(f"/conversations/c{number}", {"trashed": True})
    yield from beside_a_chat("Empty the trash of them all", server, lambda: api.delete("/trash"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.call, "POST", "/import", data=data)
        time.sleep(1)
        yield "SIGTERM during an import", seconds(server.stop)


def story(server, times):
    """one conversation of 5,000 messages"""
    api, data, chat = server.api, export([5000 * times]), Chat(server, sampling=WORDS)
    yield from beside_a_chat("Import", server, lambda: api.post("/import", data=data))
    settings, chat.path = chat.conversation()["settings"], "/conversations/c0"
    chat.change(settings=settings)
    yield "Open", measured(server, chat.conversation, 9)
    yield "Send, until the reply has ended", measured(server, lambda: chat.ask("Go on"), 9)
    yield "Jump to its first message", measured(server, lambda: chat.change(select="m0"), 3)
    fork = {"id": "fork", "message": chat.conversation()["leaf"]}
    yield from beside_a_chat("Fork", server, lambda: api.post(f"{chat.path}/forks", fork))
    yield from beside_a_chat("Delete", server, lambda: api.delete("/conversations/fork"))


@cache
def tokens_of(text):
    return msgspec.Raw(msgspec.json.encode([[1000, word.encode(), -0.123456789, []] for word in text.split()]))


def as_ours(number, texts):
    """Each reply has its tokens, as one that was written here does."""

    def message(index, text):
        place = {"id": f"m{index}", "parent": f"m{index - 1}" if index else None, "created": 1, "content": text}
        return place | ({"role": "assistant", "tokens": tokens_of(text)} if index % 2 else {"role": "user"})

    return {
        "id": f"c{number}",
        "title": "",
        "created": 1,
        "updated": 1,
        "messages": [*starmap(message, enumerate(texts))],
    }


def as_chatgpt(number, texts):
    def node(index, text):
        message = {"id": f"{index:036}", "author": {"role": "assistant" if index % 2 else "user", "metadata": {}}}
        message |= {"create_time": 1.7e9 + index, "content": {"content_type": "text", "parts": [text]}}
        found = [{"url": f"https://example.org/{n}", "title": text[:60], "snippet": text[:400]} for n in range(8)]
        message["metadata"] = {"model_slug": "gpt", "search_result_groups": found * (index % 2)}
        return {"message": message, "parent": f"{index - 1:036}" if index else None, "children": [f"{index + 1:036}"]}

    mapping = {f"{index:036}": node(index, text) for index, text in enumerate(texts)}
    return {"conversation_id": f"c{number}", "title": "", "create_time": 1.7e9, "mapping": mapping}


def large_file(server, times, conversation=as_ours):
    """our own export of 100 MB, in conversations of 40 messages of 300 words"""
    chance, api = random.Random(0), server.api
    api.patience, texts = 3600, [sentence(chance, 300) for _ in range(5000)]
    start, end = (
        (b'{"format":"fireside","version":1,"conversations":[', b"]}") if conversation is as_ours else (b"[", b"]")
    )
    with tempfile.TemporaryFile(dir=server.data_folder.parent) as file:
        written = 0
        while file.tell() < times * 100 * MB:
            file.write(
                (b"," if written else start) + msgspec.json.encode(conversation(written, chance.sample(texts, 40)))
            )
            written += 1
        file.write(end)
        file.seek(0)
        os.fsync(file.fileno())  # as a download long since is, or commits would wait for this process's gigabyte

        def bring_in():
            assert len(api.post("/import", data=file)["imported"]) == written

        yield from beside_a_chat("Import", server, bring_in)

    def take_out():
        size = sum(map(len, api.call("GET", "/export", stream=True).iter_content(MB)))
        assert size > times * MB * (100 if conversation is as_ours else 30)

    yield from beside_a_chat("Export", server, take_out)


def large_chatgpt_file(server, times):
    """ChatGPT's export of 100 MB, in which each reply lists what its search found"""
    return large_file(server, times, as_chatgpt)


def lore(server, times):
    """a lorebook of 200 entries"""
    chance, api, chat = random.Random(0), server.api, Chat(server, sampling=WORDS)
    entries = [{"keys": chance.sample(vocabulary()[:5000], 3), "content": sentence(chance)} for _ in range(200 * times)]
    data = json.dumps({"entries": entries}).encode()
    yield "Import", measured(server, lambda: api.post("/import", data=data))
    (book,) = api.get("/lorebooks")
    chat.change(scene={"lorebooks": [book["id"]]})
    yield "Send, until the reply has ended", measured(server, lambda: chat.ask(sentence(chance)), 9)
    content = api.get(path := f"/lorebooks/{book['id']}")["content"]

    def edit():
        content["entries"][0]["content"] = sentence(chance)
        api.put(path, content)

    yield "Save an edit", measured(server, edit, 9)


def limits(server):
    chat = Chat(server)

    def body(method, path, **fields):
        return method, f"/api{path}", json.dumps(fields).encode()

    def said(**fields):
        return body("POST", f"{chat.path}/messages", **{"id": new_id(), "content": "Hi"} | fields)

    def file(data):
        return "POST", "/api/import", data if isinstance(data, bytes) else json.dumps(data).encode()

    past = {
        "A body of 9 MB": said(content="x" * 9 * MB),
        "A message of 7 MB, far past the context": said(content="x " * (7 * MB // 2)),
        "21 attachments": said(attachments=[{"name": "a", "text": "b"}] * 21),
        "A title of 201 characters": body("PATCH", chat.path, title="x" * 201),
        "A system prompt of 100,001": body("PATCH", chat.path, settings={"system_prompt": "x" * 100_001}),
        "17 characters": body("PATCH", chat.path, scene={"cast": [{"character": f"c{n}"} for n in range(17)]}),
        "65 lorebooks": body("PATCH", chat.path, scene={"lorebooks": [f"b{n}" for n in range(65)]}),
        "A file of 4,097 MB, before it is sent": ("POST", "/api/import", 4097 * MB),
        "A ZIP that unpacks to 1,000 times its size": file(zipped({"a.json": bytes(128 * MB)})),
        "A CHARX that unpacks to 129 MB": file(zipped({"card.json": V2, "a.png": bytes(129 * MB)})),
        "10,001 lore entries": file({"entries": [{"keys": ["a"], "content": "b"}] * 10_001}),
        "A card of 9 MB": file({"name": "Ann", "description": "x" * 9 * MB}),
        "A card nested 101 deep": file(b'{"name": "Ann", "description": ' + b"[" * 101 + b"]" * 101 + b"}"),
        "A portrait of 36 million pixels": file(png((6000, 6000), "1", chara=V2)),
    }
    for name, (method, path, data) in past.items():
        with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as link:
            started, is_sent = time.perf_counter(), isinstance(data, bytes)
            link.request(method, path, data if is_sent else None, {"Content-Length": len(data) if is_sent else data})
            status = link.getresponse().status
        assert status in (400, 413), name
        print(f"{name:<44}{status} in {1000 * (time.perf_counter() - started):.0f} ms")


def shown(seconds, grown):
    return f"{1000 * seconds:>9,.0f} ms" + (" " * 10 if grown is None else f"{grown / MB:>+7,.0f} MB")


JOBS = {
    "history": history,
    "story": story,
    "lore": lore,
    "gigabyte": large_file,
    "gigabyte-chatgpt": large_chatgpt_file,
}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        model = write_tiny_model(Path(scratch, "model"), context=4096)

        def server():
            return Server(tempfile.mkdtemp(dir=scratch), model, "--threads", "1")

        for name in sys.argv[1:] or ("history", "story", "lore", "limits"):
            if name == "limits":
                with server() as running:
                    limits(running)
                continue
            job, columns = JOBS[name], []
            for times in (1, 10):
                with server() as running:
                    columns.append(list(job(running, times)))
            print(f"{name}: {job.__doc__}, and ten times that")
            for (what, usual), (_, large) in zip(*columns, strict=True):
                print(f"{what:<44}{shown(*usual)}{shown(*large)}{large[0] / usual[0]:>7.1f}x the time", flush=True)


if __name__ == "__main__":
    main()
