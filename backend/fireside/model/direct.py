"""Runs one sequence through a model with no engine around it, for measuring, calibrating and checking."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from fireside.distributed.messages import Rows
from fireside.kernels.paging import SLOTS, Span, pages_for
from fireside.model.decoder import Decoder
from fireside.model.runner import Forward, upload
from fireside.placement.estimate import Sizes


def stream_logits(decoder: Decoder, tokens: Sequence[int], *, chunk: int, cache_bits: int = 16) -> Iterator[Tensor]:
    """Read `chunk` tokens at a time, and yield every position's float32 logits, SLOTS rows at a time."""
    length, pages = len(tokens), list(range(pages_for(len(tokens))))
    forward = Forward(decoder, Sizes(decoder.context, min(chunk, length), len(pages), cache_bits))
    upload(list(tokens), forward.token_table[0, :length])
    pending = []
    for start in range(0, length, chunk):
        span = Span(0, start, min(chunk, length - start))
        forward.read(Rows([span], [0 if decoder.adapters else -1], {} if start else {0: pages}))
        for _, group in groupby(range(start, start + span.length), lambda position: position // SLOTS):
            wanted = [position - start for position in group]
            pending.append(forward.predict(wanted).clone())
            if (end := start + wanted[-1] + 1) % SLOTS == 0 or end == length:
                yield torch.cat(pending)
                pending.clear()
