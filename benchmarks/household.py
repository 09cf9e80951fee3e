"""The gaps between three people's tokens while a fourth's long prompt is prefilled, on random weights.

python -m benchmarks.household qwen3.8-27b
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from contextlib import closing
from itertools import pairwise

from fireside.cache_folder import CACHE_VARIABLE
from fireside.engine.engine import Engine
from fireside.engine_api.messages import TokenDelta
from fireside.evaluation.benchmark import synthetic_model
from fireside.options import ModelOptions
from fireside.progress import ignore_progress
from tests.engine.harness import ask, random_prompt, send


def measure(engine, tokens, people, seed):
    """Returns the prompt's tokens a second, and the first person's gaps meanwhile. All get theirs in the same steps."""
    times = []
    listeners = [lambda _: times.append(time.perf_counter()), None, None][:people]
    others = [
        send(engine, random_prompt(200, n), listener=each, user=f"person {n}", max_tokens=None)
        for n, each in enumerate(listeners)
    ]
    for other in others:
        other.wait(TokenDelta)
    prompt = random_prompt(tokens, seed)
    start = time.perf_counter()
    assert ask(engine, prompt, user="reader", max_tokens=1).tokens
    end = time.perf_counter()
    engine.forget("")
    return tokens / (end - start), [b - a for a, b in pairwise(times) if b > start and a < end]


def compile_ahead(engine):
    """As the server does once a model is loaded. Returns the seconds that it takes."""
    start = time.perf_counter()
    engine.compile_ahead()
    engine.status()
    for thread in threading.enumerate():
        if thread.name == "fireside-compiler":
            thread.join()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape")
    parser.add_argument("--tokens", type=int, default=30_000)
    arguments = parser.parse_args()
    tokens = arguments.tokens
    cold = tempfile.TemporaryDirectory()
    os.environ |= {CACHE_VARIABLE: cold.name, "CUDA_CACHE_DISABLE": "1"}  # so that no kernel has been compiled
    options = ModelOptions(context=tokens + 2048, cache_tokens=3 * (tokens + 2048))
    with (
        cold,
        closing(Engine(synthetic_model(arguments.shape, options, 128, False, ignore_progress), options)) as engine,
    ):
        print(f"Kernels compiled in the background: {compile_ahead(engine):.1f} s")
        for seed, label in enumerate(["First time", "Again"], 10):
            speed, gaps = measure(engine, tokens, 3, seed)
            median, longest = 1e3 * statistics.median(gaps), 1e3 * max(gaps)
            print(f"{label}: gaps of {median:.0f} ms, at most {longest:.0f}; the prompt at {speed:,.0f} tokens/s")
        print(f"The prompt alone: {measure(engine, tokens, 0, seed=12)[0]:,.0f} tokens/s")


if __name__ == "__main__":
    main()
