"""Time to first token, as a client of the real server sees it, against a cold read of the same history.

python -m benchmarks.caching switching [MODEL]
python -m benchmarks.caching overflowing [MODEL] --pause 2
"""

import argparse
import json
import random
import statistics
import tempfile
import threading
import time

from fireside.options import DEFAULT_MODEL
from tests.support.client import Tab, new_id
from tests.support.server import Server

HISTORY_TOKENS = 2000
CONTEXT = 2560  # the history, and room for a reply
TYPING_SECONDS = 3  # from the model being ready to the first message
WORDS = "river stone lamp winter market garden letter bridge horse window bread forest music island silver road"


def sentence(draw, words):
    """Each word is one token."""
    return " ".join(draw.choices(WORDS.split(), k=words))


class Conversation:
    """Imported whole and never opened before a message is sent, so that nothing of it is prefetched."""

    def __init__(self, server, seed, history_tokens):
        self.server, self.draw = server, random.Random(seed)
        lines = [
            {"name": "Ann" if turn % 2 == 0 else "Bot", "is_user": turn % 2 == 0, "mes": sentence(self.draw, 44)}
            for turn in range(max(history_tokens // 100, 1) * 2)
        ]
        file = "\n".join(map(json.dumps, lines))
        self.id = server.api.post("/import", params={"name": f"{seed}.jsonl"}, data=file)["imported"][0]["id"]
        self.path = f"/conversations/{self.id}"
        settings = {"summarize": False, "sampling": {"max_tokens": 32, "ignore_eos": True}}
        server.api.patch(self.path, {"settings": settings})

    def turn(self, words=12):
        """Send a message, and return the seconds until the reply's first text, and its usage."""
        reply = new_id()
        with TimedTab(self.server, reply) as tab:
            start = time.perf_counter()
            message = {"id": new_id(), "content": sentence(self.draw, words), "reply": reply}
            self.server.api.post(f"{self.path}/messages", message)
            tab.socket.call("watch", {"conversation": self.id})
            tab.finished.wait()
            return tab.first_text - start, tab.messages[reply]["usage"]


class TimedTab(Tab):
    def __init__(self, server, reply):
        super().__init__(server)
        self.reply, self.first_text, self.finished = reply, None, threading.Event()

    def _apply(self, update):
        super()._apply(update)
        if self.text(self.reply) and not self.first_text:
            self.first_text = time.perf_counter()
        if self.messages.get(self.reply, {}).get("status", "writing") != "writing":
            self.finished.set()


def report(label, turns, cold):
    times = [seconds for seconds, _ in turns]
    read = max(usage["prompt_tokens"] - usage["cached_tokens"] for _, usage in turns)
    print(
        f"{label:<28} {len(turns):>3} turns   median {statistics.median(times):6.3f} s   worst {max(times):6.3f} s"
        f"   worst is 1/{cold / max(times):.0f} of cold   at most {read} tokens read",
        flush=True,
    )


def switching(folder, arguments):
    """The next turn, a turn after going round the others with a pool that holds three, and one after a restart."""

    def turns(conversations):
        return [(conversation.turn(), time.sleep(arguments.pause))[0] for conversation in conversations]

    with Server(folder, arguments.model, "--context", CONTEXT, "--cache-tokens", 3 * (HISTORY_TOKENS + 200)) as server:
        conversations = [Conversation(server, seed, HISTORY_TOKENS) for seed in range(1 + arguments.others)]
        first_turns = turns(conversations)
        cold = statistics.median(seconds for seconds, _ in first_turns)
        report("Cold", first_turns, cold)
        report("Next turn", turns(conversations[-1:] * 3), cold)
        report(f"After {arguments.others} others", turns(conversations[:5]), cold)

        def after_restart(conversation, seconds):
            server.restart()
            time.sleep(seconds)
            return turns([conversation])[0]

        report("Restart, the last one", [after_restart(conversations[4], TYPING_SECONDS) for _ in range(3)], cold)
        report("Restart, an older one", [after_restart(each, TYPING_SECONDS) for each in conversations[5:8]], cold)
        report("Restart, sent at once", [after_restart(each, 0) for each in conversations[:3]], cold)


def overflowing(folder, arguments):
    """One chat that overflows its context several times."""
    with Server(folder, arguments.model, "--context", CONTEXT) as server:
        cold = statistics.median(Conversation(server, seed, HISTORY_TOKENS).turn()[0] for seed in (1, 2, 3))
        chat, turns = Conversation(server, 0, HISTORY_TOKENS), []
        chat.turn()
        for _ in range(arguments.turns):
            time.sleep(arguments.pause)
            turns.append(chat.turn(words=chat.draw.randint(5, 40)))
        sizes = [usage["prompt_tokens"] for _, usage in turns]
        steps = {place: turns[place] for place in range(1, len(turns)) if sizes[place] < sizes[place - 1]}
        print(f"Cold: {cold:.2f} s")
        report("Every turn", turns, cold)
        report("Those that cross the edge", list(steps.values()), cold)
        print("They are", ", ".join(f"turn {place + 1} ({seconds:.2f} s)" for place, (seconds, _) in steps.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["switching", "overflowing"])
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--others", type=int, default=20)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--pause", type=float, default=1.0, help="idle seconds between turns")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as data_folder:
        {"switching": switching, "overflowing": overflowing}[parsed.case](data_folder, parsed)
