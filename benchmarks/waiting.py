"""How long a message in the page waits for its first token, alone and behind 200 API calls of the same account.

python -m benchmarks.waiting [MODEL]

Then half as many again overfill the queue. OpenAI's client honours Retry-After, and all must be answered.
"""

import argparse
import random
import re
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import requests

from tests.support.client import Chat, Tab
from tests.support.server import Server, wait_for

WORDS = "fire oak river stone lantern bread winter harbour meadow candle thunder garden letter bridge".split()  # noqa: SIM905
TYPING_SECONDS = 0.6  # from the page's last save of a draft to Enter
REPLY_TOKENS = 4


def sentence(randomness, words):
    return " ".join(randomness.choices(WORDS, k=words))


class TimedTab(Tab):
    first_text = threading.Event()

    def _apply(self, update):
        super()._apply(update)
        texts = [each["content"] for each in update["messages"] if each["role"] == "assistant"]
        if any(texts) or update["growth"]:
            self.first_text.set()


def wait_of(server, randomness):
    """As in the page: a conversation is open, most of a message has been saved as a draft, and then it is sent."""
    chat, text = Chat(server, sampling={"max_tokens": REPLY_TOKENS}), sentence(randomness, 20)
    with TimedTab(server, chat) as tab:
        server.api.put(f"{chat.path}/draft", {"content": text.rsplit(" ", 3)[0]})
        time.sleep(TYPING_SECONDS * randomness.uniform(1, 1.5))
        tab.first_text.clear()
        began = time.perf_counter()
        reply = chat.send(text)
        assert tab.first_text.wait(120)
        seconds = time.perf_counter() - began
        tab.ended(reply)
    return seconds


def describe(waits):
    return f"a median of {1e3 * statistics.median(waits):.0f} ms, and at most {1e3 * max(waits):.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--calls", type=int, default=200, help="that are open at every message")
    parser.add_argument("--messages", type=int, default=11)
    arguments, randomness = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as folder, Server(folder, arguments.model, "--context", 1024) as server:
        client, enough = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=99), threading.Event()

        def keep_calling(seed):
            calls, own = 0, random.Random(seed)
            while not (calls and enough.is_set()):
                messages = [{"role": "user", "content": sentence(own, 6)}]
                answer = client.chat.completions.create(
                    model="any", messages=messages, max_tokens=8, extra_body={"ignore_eos": True}
                )
                assert answer.usage.completion_tokens == 8
                calls += 1
            return calls

        wait_of(server, randomness)
        usual = [wait_of(server, randomness) for _ in range(arguments.messages)]
        with ThreadPoolExecutor(2 * arguments.calls) as pool:
            callers = [pool.submit(keep_calling, seed) for seed in range(arguments.calls)]
            try:
                wait_for(
                    lambda: sum(each["state"] != "ended" for each in server.api.get("/requests")) >= arguments.calls
                )
                crowded = [wait_of(server, randomness) for _ in range(arguments.messages)]
            finally:
                enough.set()
            callers += [pool.submit(keep_calling, -seed) for seed in range(1, arguments.calls // 2 + 1)]
            answered = sum(caller.result() for caller in callers)
        refusals = re.findall(r'status="429"} (\d+)', requests.get(f"{server.url}/metrics").text)
    print(f"Alone: {describe(usual)}")
    print(f"With {arguments.calls} calls open: {describe(crowded)}")
    print(f"That is {statistics.median(crowded) / statistics.median(usual):.2f} times the usual wait.")
    print(f"All {answered} calls were answered, after {sum(map(int, refusals))} refusals with Retry-After.")


if __name__ == "__main__":
    main()
