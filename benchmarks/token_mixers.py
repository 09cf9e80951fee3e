"""Times one layer's attention, delta net or short convolution, in the shapes of real models.

python benchmarks/token_mixers.py cuda
python benchmarks/token_mixers.py cpu --prompt 512 --context 2048 --batch 4
"""

import argparse
import statistics
import time
from functools import partial

import torch

from fireside.kernels.interface import Attention, Batch, DeltaNet, Norm, ShortConv
from fireside.kernels.paging import Span, pages_for
from fireside.kernels.select import select_kernels

LAYERS = 16  # each with its own cache, so that they are read from memory


def mixers(device, context):
    random = partial(torch.rand, device=device)

    def attention(heads, kv_heads, size, pairs, norms="", **options):
        options |= {f"{name}_norm": Norm(random(size), 1e-6) for name in norms.split()}
        return Attention(heads, kv_heads, size, size**-0.5, random(context, pairs, 2), **options)

    def delta_net(heads):
        return DeltaNet(16, heads, 128, 128, random(4, (32 + heads) * 128), -random(heads), random(heads), norm)

    norm, gemma = Norm(random(128), 1e-6), "query key value"
    return {
        "Llama-3-8B attention": attention(32, 8, 128, 64),
        "Qwen3.5-4B attention": attention(16, 4, 256, 32, "query key", output_gate=True),
        "Gemma 4 26B sliding": attention(16, 8, 256, 128, gemma, window=1024),
        "Gemma 4 26B global": attention(16, 2, 512, 64, gemma, values_from_keys=True),
        "Gemma 4 31B sliding": attention(32, 16, 256, 128, gemma, window=1024),
        "Gemma 4 31B global": attention(32, 4, 512, 64, gemma, values_from_keys=True),
        "Qwen3.5-4B delta net": delta_net(32),
        "Qwen3.8-27B delta net": delta_net(48),
        "LFM2-1.2B convolution": ShortConv(random(3, 2048)),
    }


def microseconds(kernels, mixer, spans):
    """The median of a layer in a recorded step. Span i must have slot i."""
    integers = partial(torch.tensor, dtype=torch.int32, device=kernels.device)
    rows = [(span.slot, span.start + i, i == span.length - 1) for span in spans for i in range(span.length)]
    slots, positions, is_last = (integers(column) for column in zip(*rows, strict=True))
    table = integers(range(len(spans) * pages_for(int(positions.max()) + 1))).view(len(spans), -1)
    batch = Batch(
        slots, positions, table, table, len(rows) == len(spans), spans, None, slots, (slots + 1) * is_last - 1
    )
    if isinstance(mixer, Attention):
        call, widths = kernels.attend, (mixer.qkv_width, mixer.heads * mixer.head_size)
        caches = kernels.new_cache(LAYERS, table.numel(), mixer.kv_heads, mixer.head_size, 16)
        caches.view(torch.bfloat16).uniform_(0.01, 1)
    else:
        caches = torch.rand(LAYERS, len(spans), mixer.state_floats, device=kernels.device)
        if isinstance(mixer, DeltaNet):
            call, widths = kernels.gated_delta_net, (sum(mixer.widths), mixer.widths[2])
        else:
            call, widths = kernels.short_conv, (3 * mixer.conv.shape[1], mixer.conv.shape[1])
    x, out = (torch.randn(len(rows), width, dtype=kernels.activation_dtype, device=kernels.device) for width in widths)
    replay, times = kernels.record(lambda: [call(x, cache, mixer, batch, out) for cache in caches]), []
    repeats = 1 if out.is_cpu else 4  # hides the wait for the GPU
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(repeats):
            replay()
        out[0, 0].item()
        times.append((time.perf_counter() - start) / repeats / LAYERS)
    return 1e6 * statistics.median(times)


def steps(prompt, context, batch):
    return {
        "Decode after 128": [Span(0, 128, 1)],
        f"After {context:,}": [Span(0, context, 1)],
        "3 draft tokens": [Span(0, 128, 4)],
        f"{batch} at once, after 512": [Span(slot, 512, 1) for slot in range(batch)],
        f"Prefill of {prompt:,}": [Span(0, 0, prompt)],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("--threads", type=int)
    for name, default in (("--prompt", 2048), ("--context", 16384), ("--batch", 32)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    kernels, _ = select_kernels(options.device, "auto", options.threads)
    columns = steps(options.prompt, options.context, options.batch)
    print(f"| Microseconds on {kernels.description} | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for name, mixer in mixers(kernels.device, max(options.prompt, options.context, 512) + 1).items():
        print(f"| {name} |", *(f"{microseconds(kernels, mixer, spans):,.1f} |" for spans in columns.values()))


if __name__ == "__main__":
    main()
