"""Reads long prompts on a GPU with default settings, and shows how memory grows with their length.

python benchmarks/long_prompt.py
"""

import torch

from fireside.engine.engine import Engine
from fireside.evaluation.benchmark import Stopwatch, synthetic_model
from fireside.options import ModelOptions
from fireside.progress import ignore_progress

MIB = 2**20


def main() -> None:
    options = ModelOptions(device="cuda", context=16384)
    engine = Engine(synthetic_model("llama-7b", options, 128, True, ignore_progress), options)
    watch = Stopwatch(engine, reply_tokens=1, repeats=1)
    token_bytes = engine.info.cache_bytes / engine.status().pool_tokens
    print("| Prompt | Tokens/s | Cache used, MiB | Peak beside weights and cache, MiB |\n| --- | --- | --- | --- |")
    for tokens in (3500, 7000, 14000):
        torch.cuda.reset_peak_memory_stats()
        speed = watch.prompt(tokens).tokens_per_second
        used = engine.status().cached_tokens * token_bytes
        rest = torch.cuda.max_memory_allocated() - engine.info.weight_bytes - engine.info.cache_bytes
        print(f"| {tokens:,} | {speed:,.0f} | {used / MIB:,.0f} | {rest / MIB:,.0f} |")
    engine.close()


if __name__ == "__main__":
    main()
