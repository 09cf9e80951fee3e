"""What a conversation of 1,000 turns at a context of 4,096 remembers, reuses and waits for.

    python -m benchmarks.memory recall NOVEL.txt    # plays every turn, and counts
    python -m benchmarks.memory wait NOVEL.txt      # imports the turns, and times SmolLM2-135M

A turn is a message and its reply, both cut from the novel in order. The facts and their questions are model-written.
Chapters are written by a tiny random model with SmolLM2's tokenizer. They are noise of the full length, so they take
their room in the prompt and hold no fact: whatever is found there was recalled.
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.caching import TimedTab
from fireside.chat.retrieval.passages import sentences
from fireside.worker.embedder import DEFAULT_EMBEDDING_MODEL
from tests.conftest import SMALL_MODEL
from tests.support.client import new_id
from tests.support.server import Server, idle
from tests.support.stories import Story
from tests.support.tiny import write_tiny_model

CONTEXT = 4096
PATIENCE = 1200  # seconds
EARLY_TURN, TIMED_TURNS = 50, 20
BRIEF = {"stop": ["e", "a", "o"], "temperature": 0}  # a token or two, with the usual room kept for a reply
SHORTEST = 60, 250  # characters of a message and of a reply
SETS = "short facts", "short facts written later", "facts inside long sentences"  # the ranking was chosen on none
FACTS = {
    name: [line.split("\t") for line in lines.splitlines()]
    for name, lines in zip(SETS, Path(__file__).with_name("memory_facts.tsv").read_text().split("\n\n"), strict=True)
}


def turns_of(novel, count, facts=()):
    """Each fact stands between the sentences of some message in the first nine tenths."""
    left, said, chance = iter(sentences(" ".join(novel.split()))), [], random.Random(0)
    for shortest in SHORTEST * count:
        said.append([next(left)])
        while sum(map(len, said[-1])) < shortest:
            said[-1].append(next(left))
    for fact, message in zip(facts, chance.sample(said[: len(said) * 9 // 10], len(facts)), strict=True):
        message.insert(chance.randint(0, len(message)), fact)
    texts = [" ".join(message) for message in said]
    return list(zip(texts[::2], texts[1::2], strict=True))


def write_stand_in(folder):
    source = Path(snapshot_download(SMALL_MODEL, allow_patterns=["*.json"], ignore_patterns="*/*"))
    shape = {"layers": 1, "heads": 2, "kv_heads": 1, "hidden_size": 64, "inner_size": 64}
    write_tiny_model(folder, vocabulary=49152, context=CONTEXT, **shape)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(source / name, folder)
    return folder


def imported(server, turns, sampling):
    """Once its chapters are written and its sentences embedded."""
    story = Story(server, [text for turn in turns for text in turn])
    story.change(settings={"sampling": sampling})
    idle(server, PATIENCE)
    return story


def count_prefilled(server):
    return server.api.get("/status")["engine"]["read_tokens"]


def wait_for_text(server, story, message):
    """The reply's id, and the seconds until a socket had its first text."""
    with TimedTab(server, reply := new_id()) as tab:
        tab.socket.call("watch", {"conversation": story.id})
        idle(server, PATIENCE)
        began = time.perf_counter()
        story.add(message, reply=reply)
        tab.finished.wait()
        return reply, tab.first_text - began


def count_recall(server, novel, options):
    turns = turns_of(novel, options.turns, [fact for facts in FACTS.values() for fact, _ in facts])
    chat = imported(server, turns[: options.imported], BRIEF)
    usages, starts, prefilled = [], set(), -count_prefilled(server)
    for turn, (message, answer) in enumerate(turns[options.imported :], options.imported + 1):
        idle(server, PATIENCE)  # as while a person reads and types. No draft is sent ahead
        reply = chat.ask(message)
        usages.append(reply["usage"])
        starts.add(reply["prompt"]["start"])
        chat.add(answer, replaces=reply["id"])
        if turn % 100 == 0:
            print(f"Turns {turn - 99} to {turn}: {reuse(usages[-100:])}", flush=True)
    chapters = server.api.get(f"{chat.path}/memory")["chapters"]
    print(f"All played: {reuse(usages)}, over {len(starts) - 1} steps of the window")
    prefilled += count_prefilled(server)
    print(f"Tokens prefilled for each turn, in the background too: {prefilled / len(usages):.0f}")
    print("Chapters:", ", ".join(f"{each['first']}-{each['last']}" for each in chapters))
    asked = chat.add("A question")
    ask_for_facts(server, chat, asked, "by words and meaning")
    server.arguments = *server.arguments, "--embedding-model", "none"
    server.restart()
    ask_for_facts(server, chat, asked, "by words alone")


def ask_for_facts(server, chat, asked, how):
    """Each question is an alternative to the message `asked`, so none can help another."""
    for name, facts in FACTS.items():
        found = 0
        for fact, question in facts:
            idle(server, PATIENCE)
            reply = chat.ask(question, replaces=asked)
            shown = server.api.get(f"{chat.path}/prompt", message=reply["id"])
            assert not shown["changed"]
            found += fact in shown["text"]
            print(f"{'yes' if fact in shown['text'] else 'no':<4}{question}", flush=True)
        print(f"{found} of {len(facts)} {name} were in the prompt, {how}", flush=True)


def reuse(usages):
    cached, given = (sum(each[name] for each in usages) for name in ("cached_tokens", "prompt_tokens"))
    read = [each["prompt_tokens"] - each["cached_tokens"] for each in usages]
    return f"{cached / given:.1%} of prompt tokens reused, {statistics.mean(read):.0f} read a turn, {max(read)} at most"


def time_waits(server, novel, options):
    """Both conversations go on with the same turns."""
    count = options.turns
    turns = turns_of(novel, count + TIMED_TURNS)
    sampling = {"stop": ["."], "temperature": 0}
    stories = {n: imported(server, turns[count - n : count], sampling) for n in (EARLY_TURN, count)}
    server.model, server.arguments = SMALL_MODEL, ("--context", CONTEXT, "--embedding-model", options.embedding_model)
    server.restart()
    waits = {n: [] for n in stories}
    for message, answer in turns[count:]:
        for n, story in stories.items():
            reply, seconds = wait_for_text(server, story, message)
            waits[n].append(seconds)
            story.add(answer, replaces=reply)
    early, late = (statistics.median(each) for each in waits.values())
    print(f"Median wait: {early:.3f} s at turn {EARLY_TURN}, {late:.3f} s at turn {count}: {late / early:.2f} times")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["recall", "wait"])
    parser.add_argument("novel", type=Path)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--imported", type=int, default=1, help="turns that `recall` imports instead of playing")
    parser.add_argument("--embedding-model", default=DEFAULT_EMBEDDING_MODEL)
    options = parser.parse_args()
    arguments = "--context", CONTEXT, "--threads", 1, "--embedding-model", options.embedding_model
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder, "data"), write_stand_in(Path(folder, "stand-in")), *arguments) as server,
    ):
        measure = count_recall if options.measure == "recall" else time_waits
        measure(server, options.novel.read_text(encoding="utf-8"), options)


if __name__ == "__main__":
    main()
