"""How well a decoder predicts a text, and how far it strays from another decoder."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat

import msgspec
import torch
from torch import Tensor

from fireside.model.decoder import Decoder
from fireside.model.direct import stream_logits
from fireside.progress import OnProgress, Progress

WHOLE_ROW_CHUNK = 512


class Comparison(msgspec.Struct, frozen=True):
    perplexity: float  # the other model's
    kl: float  # mean KL(other || this), in nats
    top_agreement: float  # the share of positions where both favour the same token


class Score(msgspec.Struct, frozen=True):
    rows: int
    tokens: int  # those predicted, which is all but the first of each row
    perplexity: float
    against: Comparison | None


def measure(
    decoder: Decoder,
    rows: Sequence[Sequence[int]],
    *,
    chunk: int,
    cache_bits: int,
    against: Decoder | None,
    on_progress: OnProgress,
) -> Score:
    """Each row starts from an empty cache. `against` always reads whole rows with a 16-bit cache."""
    surprise = other_surprise = divergence = 0.0
    agreements = count = 0
    for done, row in enumerate(rows):
        on_progress(Progress("measuring", done, len(rows)))
        following = torch.tensor(row[1:], device=decoder.kernels.device)[:, None]
        others = _logprobs(against, row, WHOLE_ROW_CHUNK, 16) if against else repeat(None)
        for own, other in zip(_logprobs(decoder, row, chunk, cache_bits), others, strict=False):
            targets, following = following[: len(own)], following[len(own) :]
            count += len(own)
            surprise -= own.gather(1, targets).sum().item()
            if other is not None:
                other = other.to(own.device)
                other_surprise -= other.gather(1, targets).sum().item()
                divergence += (other.exp() * (other - own)).sum().item()
                agreements += int((own.argmax(1) == other.argmax(1)).sum())
    on_progress(Progress("measuring", len(rows), len(rows)))
    comparison = Comparison(math.exp(other_surprise / count), divergence / count, agreements / count)
    return Score(len(rows), count, math.exp(surprise / count), comparison if against else None)


def _logprobs(decoder: Decoder, row: Sequence[int], chunk: int, cache_bits: int) -> Iterator[Tensor]:
    for logits in stream_logits(decoder, row[:-1], chunk=chunk, cache_bits=cache_bits):
        yield logits.log_softmax(1)
