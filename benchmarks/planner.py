"""Sets the planner's estimate beside the GPU memory that a model then takes at its peak.

python benchmarks/planner.py

The cache is held to one context, because a larger one is counted exactly and would flatter the estimate.
"""

import gc

import torch

from fireside.benchmark import SHORT_PROMPT_TOKENS, Stopwatch, synthetic_model
from fireside.engine.engine import Engine
from fireside.model.options import ModelOptions
from fireside.progress import ignore_progress

MIB = 2**20
REPLY_TOKENS = 32
CASES = [(shape, context) for shape in ("llama-7b", "llama-13b") for context in (2048, 16384)] + [("llama-70b", 4096)]


def measure(shape: str, context: int) -> tuple[int, int, int]:
    """The bytes planned, the most that were allocated, and all that the driver has given out since loading began."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    free_before, _ = torch.cuda.mem_get_info()
    options = ModelOptions(device="cuda:0", context=context, cache_tokens=context, host_cache_gb=0)
    engine = Engine(synthetic_model(shape, options, 128, False, ignore_progress), options)
    watch = Stopwatch(engine, REPLY_TOKENS, repeats=1)
    watch.generate(context - REPLY_TOKENS)
    watch.generate(SHORT_PROMPT_TOKENS, conversations=16)
    (share,) = engine.info.plan.shares
    measured = torch.cuda.max_memory_allocated(), free_before - torch.cuda.mem_get_info()[0]
    engine.close()
    return share.total_bytes, *measured


def main() -> None:
    print("| Shape | Context | Planned, MiB | Peak allocated | Error | Taken from the driver |\n" + "| --- " * 6 + "|")
    for shape, context in CASES:
        planned, peak, taken = measure(shape, context)
        cells = f"{planned / MIB:,.0f} | {peak / MIB:,.0f} | {planned / peak - 1:+.1%} | {taken / MIB:,.0f}"
        print(f"| {shape} | {context:,} | {cells} |")


if __name__ == "__main__":
    main()
