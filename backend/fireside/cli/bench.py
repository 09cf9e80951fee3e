"""`fireside bench`: speed and memory."""

import time
from importlib.util import find_spec
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.table import Table

from fireside.checkpoints.source import Synthetic
from fireside.cli.loading import print_plan
from fireside.cli.options import FOR_REPLYING, dry_run_option, model_options
from fireside.engine.engine import Engine
from fireside.errors import OptionError
from fireside.evaluation.benchmark import (
    SHORT_PROMPT_TOKENS,
    SWEEP_STEP,
    Report,
    Stopwatch,
    benchmark_options,
    synthetic_model,
)
from fireside.kernels.paging import SLOTS
from fireside.loader.fetching import fetch_weights
from fireside.loader.synthetic import synthetic_family
from fireside.model.families import read_family
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.progress_display import progress_display

CONTEXT = 2048
Count = click.IntRange(min=1)


@click.command("bench")
@click.argument("model", default=DEFAULT_MODEL)
@click.option("--synthetic", metavar="SHAPE", help="Random GPTQ weights, such as llama3-8b or qwen3.8-27b.")
@click.option("--group-size", type=Count, default=128, show_default=True, help="Of the synthetic weights.")
@click.option("--act-order", is_flag=True, help="Give the synthetic weights a shuffled order.")
@click.option("--tokens", type=Count, default=128, show_default=True, help="Tokens to generate in each run.")
@click.option("--prompt-tokens", type=Count, help="Length of the timed prompt. Default: the context less --tokens.")
@click.option("--conversations", type=click.IntRange(1, SLOTS), multiple=True, help="Also run this many at once.")
@click.option("--repeats", type=Count, default=3, show_default=True, help="Timed runs behind each median.")
@click.option("--sweep", is_flag=True, help=f"Time both over the context, in steps of {SWEEP_STEP}.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the sweep into this PNG or SVG.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@model_options(without=FOR_REPLYING)
@dry_run_option
def command(
    model: str,
    synthetic: str | None,
    group_size: int,
    act_order: bool,
    tokens: int,
    prompt_tokens: int | None,
    conversations: tuple[int, ...],
    repeats: int,
    sweep: bool,
    plot: Path | None,
    as_json: bool,
    options: ModelOptions,
    dry_run: bool,
) -> None:
    """Measure speed and memory, in a context of 2,048 unless --context says otherwise.

    --gpu-split 8 holds it to 8 GB of the card.
    Sampling (temperature 0.8, top-p 0.95, a repetition penalty) and detokenising are included, and speculation is off.
    """
    context = options.context or CONTEXT
    full = context - tokens
    if full < SHORT_PROMPT_TOKENS or (prompt_tokens or 0) >= context:
        raise OptionError(f"These lengths do not fit a context of {context:,}. Lower them, or raise --context.")
    if plot:
        _check_plot(plot)
    with progress_display() as show:
        family = synthetic_family(Synthetic(synthetic)) if synthetic else read_family(fetch_weights(model, show))
    options = benchmark_options(options, family, context, tokens, max(conversations, default=1))
    if dry_run:
        print_plan(Synthetic(synthetic, group_size, act_order) if synthetic else model, options)
        return

    start = time.perf_counter()
    with progress_display() as show:
        source = synthetic_model(synthetic, options, group_size, act_order, show) if synthetic else model
        engine = Engine(source, options, show)
    load_seconds = time.perf_counter() - start

    watch = Stopwatch(engine, tokens, repeats)
    lengths = range(SWEEP_STEP, full + 1, SWEEP_STEP) if sweep or plot else ()
    report = Report(
        model=engine.info,
        load_seconds=load_seconds,
        generate_short=watch.generate(SHORT_PROMPT_TOKENS),
        prompt=watch.prompt(prompt_tokens or full),
        generate_full=watch.generate(full),
        together=[watch.generate(SHORT_PROMPT_TOKENS, count) for count in conversations],
        prompt_sweep=[watch.prompt(length) for length in lengths],
        generate_sweep=[watch.generate(length) for length in lengths],
        peak_bytes=engine.peak_bytes(),
    )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        _print(report)
    if plot:
        _draw(report, plot)


def _print(report: Report) -> None:
    info = report.model
    grouping = f", groups of {info.group_size}" if info.group_size else ""
    speeds = [
        (f"Prompt of {report.prompt.tokens:,}", report.prompt),
        ("Generate, short context", report.generate_short),
        (f"Generate after {report.generate_full.tokens:,}", report.generate_full),
        *((f"{speed.conversations} conversations, total", speed) for speed in report.together),
    ]
    summary = Table.grid(padding=(0, 3))
    for label, value in [
        ("Model", info.name),
        ("Format", f"{info.format}, {info.bits} bits{grouping}, {'' if info.act_order else 'no '}act-order"),
        ("Kernels", f"{info.kernels}: {info.kernels_description}"),
        ("Load", f"{report.load_seconds:.1f} s"),
        ("Weights", _mebibytes(info.weight_bytes)),
        ("Cache", _mebibytes(info.cache_bytes)),
        ("Peak memory", _mebibytes(report.peak_bytes)),
        *((label, f"{speed.tokens_per_second:,.1f} tokens/s") for label, speed in speeds),
        *(("Note", note) for note in info.notes),
    ]:
        summary.add_row(label, value)
    console = Console(highlight=False, markup=False)
    console.print(summary)
    if report.prompt_sweep:
        sweep = Table("Context", "Prompt, tokens/s", "Generate, tokens/s", box=None)
        for prompt, generate in zip(report.prompt_sweep, report.generate_sweep, strict=True):
            sweep.add_row(
                f"{prompt.tokens:,}", f"{prompt.tokens_per_second:,.1f}", f"{generate.tokens_per_second:,.1f}"
            )
        console.print("", sweep)


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _check_plot(path: Path) -> None:
    """Before the long runs rather than after them."""
    if not find_spec("matplotlib"):
        raise OptionError("--plot needs matplotlib. Install it with: pip install matplotlib")
    if path.suffix.lower() not in (".png", ".svg") or not path.parent.is_dir():
        raise OptionError(f"Cannot draw into {path}. Name a .png or .svg file in a folder that exists.")


def _draw(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    figure.suptitle(f"{report.model.name} on {report.model.kernels_description}", fontsize=11)
    for place, (title, speeds) in enumerate([("Prompt", report.prompt_sweep), ("Generate", report.generate_sweep)], 1):
        axes = figure.add_subplot(1, 2, place, title=title, xlabel="tokens in the context", ylabel="tokens/s")
        rates = [speed.tokens_per_second for speed in speeds]
        axes.plot([speed.tokens for speed in speeds], rates, color="#c2410c", marker=".")
        axes.set_ylim(0, 1.1 * max(rates, default=1))
        axes.grid(alpha=0.3)
    figure.savefig(path)
