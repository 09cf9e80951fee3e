"""The GPU tables of docs/performance.md: Fireside beside llama.cpp, on the same GGUF files of random weights.

    python -m benchmarks.gpu_vs_llama_cpp FOLDER --llama-cpp LLAMA_CPP/build/bin --plot speeds.png

FOLDER keeps the files (100 GB for all shapes) and each result, so a run goes on where the last one stopped.
Name shapes after it to time only those. Without --llama-cpp, its published figures for an H100 stand in.
"""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click

from benchmarks import random_gguf
from benchmarks.llama_cpp import LlamaCpp
from fireside.engine.engine import Engine
from fireside.evaluation.benchmark import SHORT_PROMPT_TOKENS, Stopwatch, benchmark_options
from fireside.loader.shapes import SHAPES
from fireside.options import ModelOptions

TOKENS, DEPTH, PROMPT, THREADS, SMALL_CARD_GB = 128, 16_384, 2048, 8, 8
GENERATE, DEEP, PREFILL = "Generate", f"After {DEPTH:,}", f"Prompt of {PROMPT:,}"
TOGETHER = {f"{count} at once": count for count in (8, 32, 64)}
WHOLE, RTX, SMALL = "The whole card", "The RTX path", f"In {SMALL_CARD_GB} GB of the card"
COLUMNS = {WHOLE: [GENERATE, DEEP, PREFILL, *TOGETHER], RTX: [GENERATE, PREFILL], SMALL: [GENERATE, PREFILL]}

# Outside figures for llama.cpp f5e6915c2 on an H100 80GB HBM3, in the order of the columns.
PUBLISHED = {
    ("llama3-8b", WHOLE): [268, 210, 10_560, 1915, 3413, 4751],
    ("qwen3-30b-a3b", WHOLE): [296, 218, 12_995, 917, 1713, 2844],
    ("qwen3.5-4b", WHOLE): [289, 262, 11_754, 1877, 2834],
    ("qwen3.8-27b", WHOLE): [81, 78, 2646, 580, 876],
    ("qwen3.6-35b-a3b", WHOLE): [250, 239, 7631, 1027, 1400],
    ("gemma4-26b-a4b", WHOLE): [254, 231, 9770, 999, 1688],
    ("gemma4-31b", WHOLE): [78, 71, 2498, 329, 1004],
    ("qwen3-30b-a3b", SMALL): [47, 1337],
    ("qwen3.6-35b-a3b", SMALL): [62, 958],
}
NAMES = [shape for shape, setting in PUBLISHED if setting == WHOLE]
EXPERTS_IN_RAM = {"qwen3-30b-a3b": ("-ncmoe", 32), "qwen3.6-35b-a3b": ("-ncmoe", 30, "-ub", 2048)}  # about 8 GB stay


def columns_of(shape, setting):
    return COLUMNS[setting][: len(PUBLISHED.get((shape, setting), COLUMNS[setting]))]


def file_of(folder, shape):
    mix = "Q4_0" if shape == "gemma4-26b-a4b" else "Q4_K_M"  # its rows are not whole K-quant blocks
    if not (path := folder / f"{shape}-{mix}.gguf").exists():
        random_gguf.write(SHAPES[shape], mix, path)
    return path


def time_fireside(file, shape, setting):
    columns = columns_of(shape, setting)
    if setting == RTX:
        os.environ["FIRESIDE_CUDA_ARCHITECTURE"] = "sm_86"
    options = ModelOptions(device="cuda", threads=THREADS, gpu_split=(SMALL_CARD_GB,) if setting == SMALL else ())
    most = max(TOGETHER.get(column, 1) for column in columns)
    options = benchmark_options(options, SHAPES[shape], (DEPTH if DEEP in columns else PROMPT) + TOKENS, TOKENS, most)
    with closing(Engine(str(file), options)) as engine:
        watch = Stopwatch(engine, TOKENS, repeats=3)
        runs = {GENERATE: partial(watch.generate, SHORT_PROMPT_TOKENS), DEEP: partial(watch.generate, DEPTH)}
        runs |= {column: partial(runs[GENERATE], count) for column, count in TOGETHER.items()}
        runs[PREFILL] = partial(watch.prompt, PROMPT)
        return [runs[column]().tokens_per_second for column in columns]


def time_llama_cpp(binaries, file, shape, setting):
    in_ram = EXPERTS_IN_RAM[shape] if setting == SMALL else ()
    peer = LlamaCpp(binaries, file, ("-ngl", 99, "-fa", "on", "-t", THREADS, *in_ram))
    runs = {GENERATE: partial(peer.generate, TOKENS), DEEP: partial(peer.generate, TOKENS, DEPTH)}
    runs |= {column: partial(peer.together, TOKENS, count) for column, count in TOGETHER.items()}
    runs[PREFILL] = partial(peer.prompt, PROMPT)
    return [runs[column]() for column in columns_of(shape, setting)]


def kept(folder, measure, shape, setting):
    """Each is timed in a process of its own, whose end frees the card."""
    program = getattr(measure, "func", measure).__name__.removeprefix("time_")
    path = folder / f"{program}-{shape}-{list(COLUMNS).index(setting)}.json"
    if not path.exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            path.write_text(json.dumps(pool.submit(measure, file_of(folder, shape), shape, setting).result()))
    return json.loads(path.read_text())


def rounded(speed):
    return f"{float(f'{speed:.3g}'):,g}"


def print_tables(ours, theirs):
    for setting, columns in COLUMNS.items():
        click.echo(f"\n| {setting} | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
        for shape in (shape for shape, own in ours if own == setting):
            cells = [f"**{rounded(speed)}**" for speed in ours[shape, setting]]
            for place, speed in enumerate(theirs.get((shape, setting), ())):
                cells[place] += f" ({speed:,.0f})"
            click.echo(f"| {shape} | {' | '.join(cells + [''] * (len(columns) - len(cells)))} |")


def draw(ours, theirs, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, column in zip(figure.subplots(1, 3, sharey=True), (GENERATE, PREFILL, "32 at once"), strict=True):
        for place, (shape, setting) in enumerate(theirs):
            if column not in COLUMNS[setting]:
                continue
            for speeds, shift, label, colour in (ours, -0.2, "Fireside", "#c2410c"), (theirs, 0.2, "llama.cpp", "#999"):
                speed = speeds[shape, setting][COLUMNS[setting].index(column)]
                bars = axes.barh(place + shift, speed, 0.4, color=colour, label=None if place else label)
                axes.bar_label(bars, [rounded(speed)], padding=2, fontsize=7)
        axes.set(title=column, xlabel="tokens a second", xmargin=0.16)
        axes.locator_params("x", nbins=4)
        axes.spines[["top", "right"]].set_visible(False)
    labels = [f"{shape} in {SMALL_CARD_GB} GB" if setting == SMALL else shape for shape, setting in theirs]
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("shapes", type=click.Choice(NAMES), nargs=-1)
@click.option("--llama-cpp", type=click.Path(exists=True, path_type=Path), help="The folder of its llama-bench.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path))
def main(folder, shapes, llama_cpp, plot):
    folder.mkdir(parents=True, exist_ok=True)
    cases = [(shape, setting) for setting in COLUMNS for shape in shapes or NAMES]
    ours = {case: kept(folder, time_fireside, *case) for case in cases if case in PUBLISHED or RTX in case}
    theirs = {case: PUBLISHED[case] for case in cases if case in PUBLISHED}
    if llama_cpp:
        theirs = {case: kept(folder, partial(time_llama_cpp, llama_cpp), *case) for case in theirs}
    print_tables(ours, theirs)
    if plot:
        draw(ours, theirs, plot)


if __name__ == "__main__":
    main()
