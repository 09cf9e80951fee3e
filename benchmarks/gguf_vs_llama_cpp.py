"""Fireside beside llama.cpp on the CPU, on the same GGUF files.

    python benchmarks/gguf_vs_llama_cpp.py speed LLAMA_CPP/build/bin SmolLM2-1.7B-*.gguf
    python benchmarks/gguf_vs_llama_cpp.py perplexity LLAMA_CPP/build/bin text.txt SmolLM2-135M-*.gguf

The folder holds llama-bench and llama-perplexity, built for this machine. Speeds need a machine that does nothing else.
"""

import math
import re
import statistics
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import click
import torch
from cpu_vs_llama_cpp import PEER, PROMPT, File, Fireside, Peer, output_of

from fireside.checkpoints.gguf_header import read_header
from fireside.cores import usable_cores
from fireside.kernels.cpu.library import supported_instruction_sets
from fireside.loader.loading import load_model
from fireside.model.direct import stream_logits
from fireside.options import ModelOptions
from fireside.quantization.ggml_types import type_name
from fireside.text.tokenizer import load_tokenizer

CHUNK = 512

threads_option = click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), show_default=True)
files_argument = click.argument("files", type=File, nargs=-1, required=True)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("binaries", type=File)
@files_argument
@threads_option
@click.option("--tokens", type=click.IntRange(1, 240), default=64, show_default=True, help="Generated in each run.")
@click.option("--rounds", type=click.IntRange(min=1), default=2, show_default=True)
def speed(binaries: Path, files: list[Path], threads: int, tokens: int, rounds: int) -> None:
    """Tokens a second, as medians of rounds taken turn about, and seconds from start to the first token."""
    click.echo(f"| File |{''.join(f' {row}: {PEER} | Fireside |' for row in ('Generate', 'Prompt', 'Start'))}")
    click.echo(f"|{' --- |' * 7}")
    ours = Fireside(supported_instruction_sets()[0], threads, tokens)
    for file in files:
        peer, runs = Peer(binaries, file, file, threads, tokens), []
        for _ in range(rounds):
            theirs, start = peer.speeds(["short", "prompt"]), time.perf_counter()
            output_of(binaries / "llama-bench", "-m", file, "-t", threads, "-p", 0, "-n", 1, "-r", 1, "--no-warmup")
            their_start, report = time.perf_counter() - start, ours.bench(str(file), PROMPT, "--prompt-tokens", PROMPT)
            short, prompt = (report[row]["tokens_per_second"] for row in ("generate_short", "prompt"))
            runs.append(
                (theirs["short"], short, theirs["prompt"], prompt, their_start, ours.seconds_to_first_token(file))
            )
        medians = [statistics.median(column) for column in zip(*runs, strict=True)]
        cells = [f"{median:.1f}" for median in medians]
        for own in (1, 3):
            cells[own] += f", **{medians[own] / medians[own - 1]:.2f}×**"
        click.echo(f"| {file.stem} | {' | '.join(cells)} |")


@main.command()
@click.argument("binaries", type=File)
@click.argument("text", type=File)
@files_argument
@threads_option
@click.option("--chunks", type=click.IntRange(min=2), default=2, show_default=True, help=f"Of {CHUNK} tokens.")
def perplexity(binaries: Path, text: Path, files: list[Path], threads: int, chunks: int) -> None:
    """Of the second half of each chunk, as llama.cpp measures it. The model must be one that takes no BOS token."""
    click.echo("| File | Types of the layers' matrices | llama.cpp | Fireside | Difference |\n" + f"|{' --- |' * 5}")
    for file in files:
        command = [
            binaries / "llama-perplexity",
            "-m",
            file,
            "-f",
            text,
            "-c",
            CHUNK,
            "--chunks",
            chunks,
            "-t",
            threads,
        ]
        log = subprocess.run([*map(str, command), "--no-warmup"], capture_output=True, text=True, check=True)
        theirs = float(re.findall(r"PPL = ([\d.]+)", log.stdout + log.stderr)[-1])
        own = own_perplexity(file, text.read_text("utf-8"), chunks, threads)
        click.echo(f"| {file.stem} | {layer_types(file)} | {theirs:.2f} | {own:.2f} | {own / theirs - 1:+.2%} |")


def own_perplexity(file: Path, text: str, chunks: int, threads: int) -> float:
    tokens, losses = load_tokenizer(file).encode(text), []
    decoder, _ = load_model(str(file), ModelOptions(device="cpu", threads=threads, context=CHUNK), lambda _: None)
    with closing(decoder):
        for start in range(0, chunks * CHUNK, CHUNK):
            row = tokens[start : start + CHUNK]
            logits = torch.cat(list(stream_logits(decoder, row[:-1], chunk=CHUNK)))[CHUNK // 2 :]
            losses.append(torch.nn.functional.cross_entropy(logits, torch.tensor(row[CHUNK // 2 + 1 :])).item())
    return math.exp(statistics.mean(losses))


def layer_types(file: Path) -> str:
    """llama-quantize mixes types, and falls back to others where a row is not whole blocks."""
    tensors = read_header(file).tensors
    kinds = Counter(each.kind for name, each in tensors.items() if name.startswith("blk.") and len(each.shape) > 1)
    return ", ".join(f"{count} {type_name(kind)}" for kind, count in kinds.most_common())


if __name__ == "__main__":
    main()
