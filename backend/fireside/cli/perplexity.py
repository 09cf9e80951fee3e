"""`fireside perplexity`: measure how well a model predicts a text."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import asdict, replace

from fireside.cli.corpus import Corpus
from fireside.cli.loading import print_plan
from fireside.cli.options import FOR_REPLYING, dry_run_option, model_options
from fireside.errors import OptionError
from fireside.loader.info import ModelInfo
from fireside.options import ModelOptions
from fireside.progress_display import progress_display

if TYPE_CHECKING:
    from fireside.evaluation.perplexity import Score

USUAL_LENGTH = 2048


@click.command("perplexity")
@click.argument("model")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--rows", type=click.IntRange(1), default=128, metavar="N", help="Measure at most N rows. Default: 128.")
@click.option(
    "--length",
    type=click.IntRange(2, 2**24),
    metavar="N",
    help=f"Tokens in a row. Default: {USUAL_LENGTH}, or the context if that is less.",
)
@click.option("--token-by-token", is_flag=True, help="Read through the cache a token at a time, as a reply does.")
@click.option("--against", metavar="MODEL", help="Compare with this model, which is not quantised on load.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@model_options(without=[*FOR_REPLYING, "cache_tokens"])
@dry_run_option
def command(
    model: str,
    file: Path,
    rows: int,
    length: int | None,
    token_by_token: bool,
    against: str | None,
    as_json: bool,
    options: ModelOptions,
    dry_run: bool,
) -> None:
    """Measure perplexity on FILE, which is text, or JSON Lines or Parquet with a "text" field."""
    corpus = Corpus(file)
    if length and options.context and length > options.context:
        raise OptionError(f"Rows of {length} tokens do not fit a context of {options.context}. Lower --length.")
    options = replace(options, context=options.context or length, vision=False)
    if dry_run:
        print_plan(model, options)
        return

    # Imported late, so that --help and a mistyped flag do not wait for torch.
    from fireside.evaluation.perplexity import WHOLE_ROW_CHUNK, measure
    from fireside.loader.loading import load_model
    from fireside.text.tokenizer import load_tokenizer

    with progress_display() as show, ExitStack() as loaded:
        decoder, info = load_model(model, options, show)
        loaded.callback(decoder.close)
        length = length or min(USUAL_LENGTH, info.context)
        tokenizer = load_tokenizer(Path(info.path))
        token_rows = corpus.cut(tokenizer, length=length, rows=rows, vocabulary=info.vocabulary)
        if len(token_rows[0]) < 2:
            raise OptionError(f"{file} holds too little text to predict any of it. Give a longer file.")

        other = None
        if against:
            unrounded = replace(
                options, bits=16, cache_bits=16, lora=(), mix_layers=None, context=options.context or length
            )
            other, other_info = load_model(against, unrounded, show)
            loaded.callback(other.close)
            ids, other_ids = (
                each.encode(corpus.opening[:4096], add_bos=False, control=False)
                for each in (tokenizer, load_tokenizer(Path(other_info.path)))
            )
            if other_info.vocabulary != info.vocabulary or other_ids != ids:
                raise OptionError(f"{info.name} and {other_info.name} have different tokens. Compare two of one kind.")

        chunk = 1 if token_by_token else options.prefill_chunk or WHOLE_ROW_CHUNK
        score = measure(
            decoder, token_rows, chunk=chunk, cache_bits=options.cache_bits, against=other, on_progress=show
        )

    for note in info.notes:
        click.secho(note, fg="yellow", err=True)
    if as_json:
        setting = {"model": info.name, "bits": info.bits, "cache_bits": options.cache_bits, "kernels": info.kernels}
        click.echo(msgspec.json.format(msgspec.json.encode(setting | {"length": len(token_rows[0])} | asdict(score))))
    else:
        _print(score, info, options)


def _print(score: "Score", info: ModelInfo, options: ModelOptions) -> None:
    lines = {
        "Model": f"{info.name}, {info.bits} bits, {options.cache_bits}-bit cache, {info.kernels} kernels",
        "Predicted": f"{score.tokens:,} tokens in {score.rows} {'row' if score.rows == 1 else 'rows'}",
        "Perplexity": f"{score.perplexity:.4f}",
    }
    if score.against:
        lines["The other model's"] = f"{score.against.perplexity:.4f}"
        lines["KL from it"] = f"{score.against.kl:.5f}"
        lines["Same top token"] = f"{score.against.top_agreement:.2%}"
    for label, value in lines.items():
        click.echo(f"{label:<19}{value}")
