"""Sets the planner's estimate beside the GPU memory that a model then takes.

python benchmarks/planner.py

The cache is held to one context, because a larger one is counted exactly and would flatter the estimate. Ballast fills
the GPU until the plan only just fits, so a row that is printed has also not run out of memory.
"""

import gc

import torch

from fireside.checkpoints.source import Synthetic
from fireside.engine.engine import Engine
from fireside.evaluation.benchmark import SHORT_PROMPT_TOKENS, Stopwatch, synthetic_model
from fireside.loader.loading import plan_model
from fireside.options import ModelOptions
from fireside.progress import ignore_progress

MIB = 2**20
REPLY_TOKENS = 32
CASES = [(shape, context) for shape in ("llama-7b", "llama-13b") for context in (2048, 16384)] + [("llama-70b", 4096)]


def measure(shape: str, context: int) -> str:
    gc.collect()
    options = ModelOptions(device="cuda:0", context=context, cache_tokens=context, host_cache_gb=0)
    plan_model(Synthetic(shape), options)  # the first look at a GPU takes some of its memory
    (share,) = plan_model(Synthetic(shape), options).placements
    ballast = torch.empty(share.usable_bytes - share.total_bytes - 8 * MIB, dtype=torch.uint8, device="cuda:0")
    torch.cuda.reset_peak_memory_stats()
    free_before, _ = torch.cuda.mem_get_info()

    engine = Engine(synthetic_model(shape, options, 128, False, ignore_progress), options)
    assert [each.total_bytes for each in engine.info.plan.placements] == [share.total_bytes]
    watch = Stopwatch(engine, REPLY_TOKENS, repeats=1)
    speed = watch.generate(context - REPLY_TOKENS).tokens_per_second
    watch.generate(SHORT_PROMPT_TOKENS, conversations=16)
    peak, taken = torch.cuda.max_memory_allocated() - ballast.nbytes, free_before - torch.cuda.mem_get_info()[0]
    engine.close()

    beside = [f"{nbytes / MIB:,.0f} ({nbytes / share.total_bytes - 1:+.1%})" for nbytes in (peak, taken)]
    return f"| {shape} | {context:,} | {share.total_bytes / MIB:,.0f} | {' | '.join(beside)} | {speed:,.0f} |"


def main() -> None:
    print("| Shape | Context | Planned, MiB | Peak allocated | Taken from the driver | Tokens/s, context full |")
    print("| --- " * 6 + "|")
    for shape, context in CASES:
        print(measure(shape, context))


if __name__ == "__main__":
    main()
