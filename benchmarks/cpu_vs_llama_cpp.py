"""Fireside's CPU kernels beside llama.cpp, turn about, so that a machine's moods fall on both.

    python benchmarks/cpu_vs_llama_cpp.py LLAMA_CPP/build/bin SmolLM2-1.7B-Q4_0.gguf SmolLM2-135M-Q8_0.gguf

The folder holds llama-bench and llama-batched-bench, built for this machine. The first round tries them with and
without flash attention, and the faster stands. Their figures leave out sampling; those of `fireside bench` include it.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from fireside.cores import usable_cores
from fireside.kernels.cpu.library import INSTRUCTION_SETS, supported_instruction_sets

LARGE, SMALL = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
DEPTH, PROMPT, TOGETHER, REPEATS = 2048, 512, 4, 2
FIRESIDE = [sys.executable, "-c", "from fireside.cli.main import main; main()"]
PEER = "llama.cpp"
ROWS = {
    "short": "Generate, short context",
    "deep": f"Generate after {DEPTH:,} tokens",
    "prompt": f"Prompt of {PROMPT} tokens",
    "together": f"{TOGETHER} conversations, total",
    "small": "SmolLM2-135M at 8 bits, generate",
}

Speeds = dict[str, float]  # tokens a second, by row
File = click.Path(exists=True, path_type=Path)


def output_of(*command: object, **environment: str) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise click.ClickException(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


@dataclass(frozen=True)
class Peer:
    binaries: Path
    large: Path
    small: Path
    threads: int
    tokens: int
    flash_attention: dict[str, str] = field(default_factory=dict)  # the faster setting for each row, once known

    def speeds(self, rows: Iterable[str] = ROWS) -> Speeds:
        speeds = {}
        for row in rows:
            settings = [self.flash_attention[row]] if row in self.flash_attention else ["on", "off"]
            speeds[row], self.flash_attention[row] = max((self._speed(row, flash), flash) for flash in settings)
        return speeds

    def _speed(self, row: str, flash: str) -> float:
        common = ["-m", self.small if row == "small" else self.large, "-t", self.threads, "-fa", flash]
        if row == "together":
            sizes = ["-c", 1024, "-npp", 8, "-ntg", self.tokens, "-npl", TOGETHER, "--output-format", "jsonl"]
            text = output_of(self.binaries / "llama-batched-bench", *common, *sizes)
            return float(json.loads(text[text.index("{") : text.index("}") + 1])["speed_tg"])
        sizes = ["-p", PROMPT, "-n", 0] if row == "prompt" else ["-p", 0, "-n", self.tokens]
        sizes += ["-d", DEPTH if row == "deep" else 0, "-r", 1 if row == "prompt" else REPEATS]
        (test,) = json.loads(output_of(self.binaries / "llama-bench", *common, *sizes, "-o", "json"))
        return float(statistics.median(test["samples_ts"]))


@dataclass(frozen=True)
class Fireside:
    instruction_set: str
    threads: int
    tokens: int

    def run(self, *arguments: object) -> str:
        command = [*FIRESIDE, *arguments, "--device", "cpu", "--threads", self.threads]
        return output_of(*command, FIRESIDE_INSTRUCTION_SET=self.instruction_set)

    def bench(self, model: str, depth: int, *options: object) -> Any:
        sizes = ["--context", depth + self.tokens, "--tokens", self.tokens, "--repeats", REPEATS]
        return json.loads(self.run("bench", model, "--json", *sizes, *options))

    def speeds(self) -> tuple[Speeds, Any]:
        large = self.bench(LARGE, DEPTH, "--prompt-tokens", PROMPT, "--conversations", TOGETHER)
        found = {
            "short": large["generate_short"],
            "deep": large["generate_full"],
            "prompt": large["prompt"],
            "together": large["together"][0],
            "small": self.bench(SMALL, 8)["generate_short"],
        }
        return {row: speed["tokens_per_second"] for row, speed in found.items()}, large

    def seconds_to_first_token(self, model: object = LARGE) -> float:
        """Of a whole process, so its exit is counted too."""
        start = time.perf_counter()
        self.run("generate", model, "--no-server", "--prompt", "Once upon a time", "--max-tokens", 1)
        return time.perf_counter() - start


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def print_table(rounds: dict[str, list[Speeds]]) -> None:
    """Medians over the rounds. A ratio is the median of each round's own, followed by their range."""
    click.echo(f"| Tokens a second | {' | '.join(rounds)} |\n|{' --- |' * (len(rounds) + 1)}")
    for row, title in ROWS.items():
        cells = []
        for engine, runs in rounds.items():
            cell = f"{statistics.median(run[row] for run in runs):.1f}"
            ratios = [run[row] / peer[row] for run, peer in zip(runs, rounds[PEER], strict=True)]
            spread = f"**{statistics.median(ratios):.2f}×** ({min(ratios):.2f} to {max(ratios):.2f})"
            cells.append(cell if engine == PEER else f"{cell}, {spread}")
        click.echo(f"| {title} | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.argument("binaries", type=File)
@click.argument("large_gguf", type=File)
@click.argument("small_gguf", type=File)
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), show_default=True)
@click.option("--tokens", type=click.IntRange(1, 240), default=64, show_default=True, help="Generated in each run.")
@click.option("--rounds", type=click.IntRange(min=1), default=2, show_default=True)
def main(binaries: Path, large_gguf: Path, small_gguf: Path, threads: int, tokens: int, rounds: int) -> None:
    peer = Peer(binaries, large_gguf, small_gguf, threads, tokens)
    fastest, *others = supported_instruction_sets()
    paths = [fastest, "avx2"] if "avx2" in others else [fastest]
    ours = [Fireside(path, threads, tokens) for path in paths]
    best = ours[0]
    best.seconds_to_first_token()  # quantises the weights, if they are not cached yet

    results: dict[str, list[Speeds]] = defaultdict(list)
    reports = []
    for _ in range(rounds):
        results[PEER].append(peer.speeds())
        for engine in ours:
            speeds, report = engine.speeds()
            results[f"Fireside, {INSTRUCTION_SETS[engine.instruction_set]}"].append(speeds)
            reports.append(report)
        click.echo({engine: runs[-1] for engine, runs in results.items()}, err=True)
    print_table(results)
    click.echo(f"\nThe peer's flash attention: {peer.flash_attention}")

    largest = max(reports, key=lambda report: report["peak_bytes"])
    peak, weights, cache = largest["peak_bytes"], largest["model"]["weight_bytes"], largest["model"]["cache_bytes"]
    click.echo(f"Peak resident memory: {peak / 1e6:,.0f} MB ({weights / 1e6:,.0f} weights, {cache / 1e6:,.0f} cache)")
    click.echo(f"Start to first token: {statistics.median(best.seconds_to_first_token() for _ in range(3)):.1f} s")
    with busy_neighbour():
        crowded = best.bench(LARGE, 8)["generate_short"]["tokens_per_second"]
    click.echo(f"Generate beside a busy process: {crowded:.1f} tokens/s")


if __name__ == "__main__":
    main()
