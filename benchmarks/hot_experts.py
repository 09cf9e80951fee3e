"""What a GPU gains by holding the most used experts, for routers from even to skewed.

    python -m benchmarks.hot_experts [SHAPE] [--gpu-split 8] [--threads 8]

Random weights favour no expert for long. So each router's rows are scaled by log-normal factors.
"""

import time
from contextlib import closing

import click
import numpy as np
import torch

from fireside.engine.engine import Engine
from fireside.evaluation.benchmark import SAMPLING, synthetic_model
from fireside.kernels.weights import DenseWeight
from fireside.llm.local import LocalTransport
from fireside.llm.model import LLM
from fireside.options import ModelOptions

SKEWS = (0.0, 0.3, 0.6)  # the deviation of the factors' logarithms
TOKENS, SETTLING_TOKENS = 96, 256


def skew_routers(decoder, skew):
    """Each skew has other favourites, so the experts that the GPU holds are then no better than any."""
    generator, config = torch.Generator().manual_seed(round(100 * skew)), decoder.config
    for layer in decoder.layers:
        rows = torch.randn(config.experts, config.hidden_size, generator=generator) / config.hidden_size**0.5
        rows *= (skew * torch.randn(config.experts, 1, generator=generator)).exp()
        layer.packed["router"][0].tiles.copy_(layer.kernels.pack(DenseWeight(rows.half())).tiles)


def reply(llm, tokens, **settings):
    """Its tokens a second."""
    began = time.perf_counter()
    llm.generate([[5, 6, 7]], max_tokens=tokens, **SAMPLING | settings)
    return tokens / (time.perf_counter() - began)


def seeded_reply(llm, kernels):
    """A seed keeps the experts where they are. Also the shares of the GPU, and of each layer's most used quarter."""
    kernels.uses.zero_()
    speed, uses = reply(llm, TOKENS, seed=1), kernels.uses.cpu().numpy()
    kernels.uses.zero_()
    on_gpu = np.take_along_axis(uses, kernels.hot_set.experts, 1)
    return speed, on_gpu.sum() / uses.sum(), np.sort(uses)[:, -uses.shape[1] // 4 :].sum() / uses.sum()


def table_row(llm, kernels):
    before, share_before, top_quarter = seeded_reply(llm, kernels)
    settling, settled = reply(llm, SETTLING_TOKENS), reply(llm, TOKENS)
    share = seeded_reply(llm, kernels)[1]
    return f"| {top_quarter:.0%} | {before:.0f} ({share_before:.0%}) | {settling:.0f} | {settled:.0f} ({share:.0%}) |"


@click.command(help=__doc__)
@click.argument("shape", default="qwen3-30b-a3b")
@click.option("--gpu-split", default=8.0)
@click.option("--threads", default=8)
def main(shape, gpu_split, threads):
    options = ModelOptions(gpu_split=(gpu_split,), threads=threads, context=4096, host_cache_gb=0, speculate=False)
    model = synthetic_model(shape, options, 128, False, lambda _: None)
    with closing(Engine(model, options)) as engine:
        llm, (kernels,) = LLM(LocalTransport(engine)), model.decoder.offloading
        click.echo("\n".join([*engine.info.notes, "Tokens a second, with the GPU's share of the choices:"]))
        click.echo(f"| To the most used quarter | Not adapted | The first {SETTLING_TOKENS} tokens | Then |")
        reply(llm, 2)
        for skew in SKEWS:
            skew_routers(model.decoder, skew)
            click.echo(table_row(llm, kernels))


if __name__ == "__main__":
    main()
