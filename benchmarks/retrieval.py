"""How soon a long PDF is ready, and how often a planted fact reaches the prompt when it is asked for in other words.

    python -m benchmarks.retrieval CORPUS.txt [--pages 500]

The pages are CORPUS's text, 2,500 characters each. The facts and their questions are model-written.
"""

import argparse
import random
import re
import tempfile
import time
from pathlib import Path

import psutil

from fireside.worker.embedder import DEFAULT_EMBEDDING_MODEL
from tests.conftest import SMALL_MODEL
from tests.support.client import Chat
from tests.support.documents import pdf
from tests.support.server import Server, wait_for

PAGE_CHARACTERS = 2500
TUNED_ON = 60  # the ranking was chosen with the first facts, and never with the rest
FACTS = [line.split("\t") for line in Path(__file__).with_name("retrieval_facts.tsv").read_text().splitlines()]


def planted(corpus, count):
    """The pages, with each fact between two sentences of one of them, and the page of each fact."""
    text, chance = " ".join(corpus.split()), random.Random(0)
    assert len(text) >= count * PAGE_CHARACTERS, f"{count} pages need {count * PAGE_CHARACTERS:,} characters"
    pages = [text[index * PAGE_CHARACTERS :][:PAGE_CHARACTERS] for index in range(count)]
    chosen = chance.sample(range(count), len(FACTS))
    for (fact, _), index in zip(FACTS, chosen, strict=True):
        cut = chance.choice([end.end() for end in re.finditer(r"\. ", pages[index])] or [0])
        pages[index] = f"{pages[index][:cut]}{fact} {pages[index][cut:]}"
    return pages, [f"Page {index + 1}" for index in chosen]


def processor_seconds(server):
    """Of the server and its children, those that have ended too."""
    web = psutil.Process(server.process.pid)
    return sum(sum(process.cpu_times()[:4]) for process in (web, *web.children(recursive=True)))


def rank_of(fact, sources, api):
    for rank, source in enumerate(sources, 1):
        stretch = {"start": source["start"], "characters": source["end"] - source["start"]}
        passages = api.get(f"/documents/{source['document']}/passages", **stretch)
        text = "".join(each["text"] for each in passages)[source["start"] - passages[0]["start"] :]
        if fact in " ".join(text[: stretch["characters"]].split()):
            return rank
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--pages", type=int, default=500)
    parser.add_argument("--embedding-model", default=DEFAULT_EMBEDDING_MODEL)
    options = parser.parse_args()
    pages, places = planted(options.corpus.read_text(), options.pages)
    arguments = "--context", 4096, "--embedding-model", options.embedding_model
    with tempfile.TemporaryDirectory() as data, Server(data, SMALL_MODEL, *arguments) as server:
        document, began, spent = pdf(*pages), time.monotonic(), processor_seconds(server)
        file = server.api.post("/attachments?name=book.pdf", data=document)
        print(f"Read {options.pages} pages, {file['tokens']:,} tokens, in {time.monotonic() - began:.1f} s", flush=True)
        while (status := server.api.get(f"/documents/{file['document']}/index"))["working"]:
            time.sleep(1)
        assert not status["problem"], status["problem"]
        seconds, spent = time.monotonic() - began, processor_seconds(server) - spent
        print(f"Ready in {seconds:.0f} s, and {spent:.0f} s of processor time", flush=True)
        found = []
        for (fact, question), place in zip(FACTS, places, strict=True):
            chat = Chat(server)
            reply = chat.send(question, attachments=[file])
            sources = wait_for(lambda chat=chat, reply=reply: chat.message(reply)["sources"])
            chat.stop()  # only what it was given matters
            rank = rank_of(fact, sources, server.api)
            found.append(rank if rank and sources[rank - 1]["place"] == place else None)
            print(f"{rank or '-':>2} of {len(sources):>2}  {question}", flush=True)
        for name, ranks in {"all": found, "held out": found[TUNED_ON:]}.items():
            print(f"Of {len(ranks)} facts ({name}), {sum(map(bool, ranks))} were in the prompt, {ranks.count(1)} first")


if __name__ == "__main__":
    main()
