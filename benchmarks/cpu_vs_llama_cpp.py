"""Fireside beside llama.cpp on the CPU, on the same GGUF files and turn about, so that a machine's moods fall on both.

    python -m benchmarks.cpu_vs_llama_cpp LLAMA_CPP/build/bin FILE.gguf...

The folder holds llama-bench and llama-batched-bench. To compare at AVX2, name a build of them for it and set
FIRESIDE_INSTRUCTION_SET=avx2. A cell has Fireside's median and llama.cpp's in brackets, then the median of each round's
own ratio, and their range.
"""

import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import click

from benchmarks.llama_cpp import LlamaCpp, output_of
from fireside.cores import usable_cores
from fireside.engine.engine import Engine
from fireside.evaluation.benchmark import SHORT_PROMPT_TOKENS, Stopwatch
from fireside.options import ModelOptions

TOKENS, DEPTH, PROMPT, TOGETHER = 32, 2048, 512, 4
TITLES = {
    "generate": "Generate",
    "prompt": f"Prompt of {PROMPT}",
    "deep": f"After {DEPTH:,}",
    "together": f"{TOGETHER} at once",
    "busy": "Beside a busy process",
}
FIRESIDE = [sys.executable, "-c", "from fireside.cli.main import main; main()"]


def time_fireside(watch, column):
    if column == "prompt":
        return watch.prompt(PROMPT).tokens_per_second
    depth = DEPTH if column == "deep" else SHORT_PROMPT_TOKENS
    return watch.generate(depth, TOGETHER if column == "together" else 1).tokens_per_second


def time_llama_cpp(binaries, file, threads, column):
    def peer(*flags):
        return LlamaCpp(binaries, file, ("-t", threads, *flags), repeats=1)

    if column == "prompt":
        return peer("--no-warmup").prompt(PROMPT)  # which would read it all twice
    if column == "deep":
        return max(peer("-fa", flash).generate(TOKENS, DEPTH) for flash in ("on", "off"))
    return peer().together(TOKENS, TOGETHER) if column == "together" else peer().generate(TOKENS)


def time_both(watch, binaries, file, threads, column):
    busy = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if column == "busy" else None
    try:
        return time_fireside(watch, column), time_llama_cpp(binaries, file, threads, column)
    finally:
        if busy:
            busy.kill()
            busy.wait()


def cell(rounds):
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = [own / peer for own, peer in rounds]
    return f"{ours:.1f} ({theirs:.1f}), **{statistics.median(ratios):.2f}×** ({min(ratios):.2f} to {max(ratios):.2f})"


def seconds_to_first_token(file, threads):
    """Of a whole process, so its exit is counted too."""
    options = ["--no-server", "--device", "cpu", "--threads", threads, "--max-tokens", 1]
    start = time.perf_counter()
    output_of(*FIRESIDE, "generate", file, "--prompt", "Once upon a time", *options)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.argument("binaries", type=click.Path(exists=True, path_type=Path))
@click.argument("files", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
@click.option("--column", "columns", type=click.Choice(TITLES), multiple=True, default=["generate", "prompt"])
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), show_default=True)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
def main(binaries, files, columns, threads, rounds):
    titles = ["File", *(TITLES[column] for column in columns), "Seconds to the first token"]
    click.echo(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    context = (DEPTH if "deep" in columns else PROMPT) + TOKENS
    options = ModelOptions(device="cpu", threads=threads, context=context, host_cache_gb=0, speculate=False)
    for file in files:
        with closing(Engine(str(file), options)) as engine:
            watch = Stopwatch(engine, TOKENS, repeats=1)
            cells = [cell([time_both(watch, binaries, file, threads, each) for _ in range(rounds)]) for each in columns]
        click.echo(f"| {file.stem} | {' | '.join(cells)} | {seconds_to_first_token(file, threads):.1f} |")


if __name__ == "__main__":
    main()
