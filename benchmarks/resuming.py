"""Time to first token for each way of going on with a long conversation, against a cold prefill of it.

python -m benchmarks.resuming MODEL [--tokens 8000] [--repeats 3]

It drives the engine alone, with random token ids, so any checkpoint will do. Nothing is prefetched. A restart is a new
engine on the same weights and page folder, whose files the system may still have cached.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from fireside.engine.engine import Engine, LoadedModel
from fireside.loader.loading import load_model
from fireside.options import ModelOptions
from fireside.text.tokenizer import load_tokenizer
from tests.engine.conversation import Conversation

TYPING_SECONDS = 3  # from the model being ready to the first message


def measure(model, options, folder, arguments):
    engine, draw, turns = Engine(model, options, cache_folder=folder), random.Random(0), defaultdict(list)

    def timed(case, chat):
        time.sleep(arguments.pause)
        usage = chat.reply(engine, max_tokens=48).events[-1].usage
        turns[case].append((usage.first_token_seconds, usage.prompt_tokens - usage.cached_tokens))

    chats = [Conversation(seed, model.info.vocabulary) for seed in range(1 + arguments.repeats)]
    for number, chat in enumerate(chats):
        chat.fill(arguments.tokens, lambda: draw.randint(60, 300))
        timed("Cold", chat.say(20))
        timed("Next turn", chat.say(20))
        timed("Swipe", chat.drop(1))
        other_branch = chat.copy()
        timed("Edit", chat.drop(2).say(20))
        timed("Branch", other_branch.say(20))
        other_branch.instruction = other_branch.words(20)
        other_branch.reply(engine, max_tokens=48)
        other_branch.instruction = other_branch.words(20)
        timed("Speaker change", other_branch)
        if not number:
            turns.clear()  # it compiled the kernels
    for chat in chats[1:]:
        timed("Switch", chat.say(20))

    for chat in chats[1:]:
        engine.resize(None, None)  # which empties the device
        Conversation(99, model.info.vocabulary).say(20).reply(engine)
        timed("Switch, from a lower tier", chat.say(20))
    for case, seconds, order in (
        ("Restart", TYPING_SECONDS, chats[-1:] * len(chats[1:])),
        ("Restart, older", 0, chats[1:]),
    ):
        for chat in order:
            engine.close()
            engine = Engine(model, options, cache_folder=folder)
            time.sleep(seconds)
            timed(case, chat.say(20))
    print(engine.info.plan)
    engine.close()
    return turns


def main(arguments):
    given = {"device": arguments.device, "cache_tokens": arguments.cache_tokens}
    options = ModelOptions(context=arguments.tokens + 2048, **given)
    decoder, info = load_model(arguments.model, options)
    with tempfile.TemporaryDirectory() as folder:
        turns = measure(LoadedModel(decoder, info, load_tokenizer(Path(info.path))), options, Path(folder), arguments)
    cold = statistics.median(seconds for seconds, _ in turns["Cold"])
    for case, results in turns.items():
        times, prefilled = zip(*results, strict=True)
        median = statistics.median(times)
        print(
            f"{case:<26} median {median * 1000:9.1f} ms   worst {max(times) * 1000:9.1f} ms"
            f"   median is 1/{cold / median:<4.0f} of cold   at most {max(prefilled)} tokens prefilled"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=8000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pause", type=float, default=0.5, help="idle seconds between turns")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cache-tokens", type=int)
    main(parser.parse_args())
