"""`fireside quantize`: write a GPTQ copy of a model."""

from pathlib import Path

import click

from fireside.cli.corpus import Corpus
from fireside.errors import OptionError
from fireside.loader.fetching import fetch_weights
from fireside.options import ModelOptions
from fireside.placement.devices import candidate_devices
from fireside.progress_display import progress_display

FEWEST_TOKENS = 256  # with fewer, the result can be worse than plain rounding


@click.command("quantize", context_settings={"show_default": True})
@click.argument("model")
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--calibration",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help='Text like that which the model will see, or JSON Lines or Parquet with a "text" field.',
)
@click.option("--bits", type=click.Choice([2, 3, 4, 8]), default=4, help="Width of a weight.")
@click.option("--group-size", type=click.Choice([32, 64, 128]), default=128, help="Weights that share a scale.")
@click.option("--act-order/--no-act-order", default=True, help="Round the columns of the largest inputs first.")
@click.option("--rows", type=click.IntRange(1), default=128, metavar="N", help="Calibrate on at most N rows.")
@click.option("--length", type=click.IntRange(16, 8192), default=1024, metavar="N", help="Tokens in a row.")
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
def command(
    model: str,
    out: Path,
    calibration: Path,
    bits: int,
    group_size: int,
    act_order: bool,
    rows: int,
    length: int,
    device: str,
) -> None:
    """Quantise MODEL with GPTQ into the new folder OUT. If it is stopped, the same command goes on from there."""
    corpus = Corpus(calibration)

    # Imported late, so that --help and a mistyped flag do not wait for torch.
    import torch

    from fireside.loader.gptq_export import Conversion
    from fireside.quantization.gptq import Scheme
    from fireside.text.tokenizer import load_tokenizer

    first, *_ = candidate_devices(ModelOptions(device=device), torch.cuda.device_count())
    with progress_display() as show:
        weights = fetch_weights(model, show)
        conversion = Conversion(weights, out, Scheme(bits, group_size, act_order), torch.device(first.device))
        tokenizer, config = load_tokenizer(weights.parent), conversion.config
        length = min(length, config.trained_context)
        token_rows = corpus.cut(tokenizer, length=length, rows=rows, vocabulary=config.vocabulary)
        if (count := sum(map(len, token_rows))) < FEWEST_TOKENS:
            raise OptionError(
                f"{count} tokens are too few to calibrate on: {FEWEST_TOKENS} are needed, and thousands are better. "
                "Give a longer file, or raise --rows."
            )
        conversion.run(token_rows, show)
    click.echo(f"Wrote {out}, calibrated on {count:,} tokens.")
