"""Fireside's perplexity beside llama.cpp's on the CPU, from the same GGUF files.

    python -m benchmarks.perplexity_vs_llama_cpp LLAMA_CPP/build/bin text.txt SmolLM2-135M-*.gguf

The folder holds llama-perplexity, which scores the second half of each chunk. The model must take no BOS token.
"""

import math
import re
import statistics
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import click
import torch

from fireside.checkpoints.gguf_header import read_header
from fireside.cores import usable_cores
from fireside.loader.loading import load_model
from fireside.model.direct import stream_logits
from fireside.options import ModelOptions
from fireside.quantization.ggml_types import type_name
from fireside.text.tokenizer import load_tokenizer

CHUNK = 512

File = click.Path(exists=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("binaries", type=File)
@click.argument("text", type=File)
@click.argument("files", type=File, nargs=-1, required=True)
@click.option("--threads", type=click.IntRange(min=1), default=usable_cores(), show_default=True)
@click.option("--chunks", type=click.IntRange(min=2), default=2, show_default=True, help=f"Of {CHUNK} tokens.")
def main(binaries: Path, text: Path, files: list[Path], threads: int, chunks: int) -> None:
    click.echo("| File | Types of the layers' matrices | llama.cpp | Fireside | Difference |\n" + f"|{' --- |' * 5}")
    for file in files:
        flags = ["-m", file, "-f", text, "-c", CHUNK, "--chunks", chunks, "-t", threads, "--no-warmup"]
        command = [binaries / "llama-perplexity", *map(str, flags)]
        log = subprocess.run(command, capture_output=True, text=True, check=True)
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
