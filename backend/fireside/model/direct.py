"""Runs one sequence through a model with no engine around it, for measuring, calibrating and checking."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from fireside.distributed.messages import StepInput
from fireside.kernels.paging import SLOTS, Sizes, Span, pages_for
from fireside.model.cache_spec import WINDOW_CHUNK
from fireside.model.decoder import Decoder
from fireside.model.runner import ModelRunner, upload


def stream_logits(decoder: Decoder, tokens: Sequence[int], *, chunk: int, cache_bits: int = 16) -> Iterator[Tensor]:
    """Prefill `chunk` tokens at a time, and yield every position's float32 logits, SLOTS rows at a time."""
    length, pages = len(tokens), pages_for(len(tokens))
    runner = ModelRunner(decoder, Sizes(decoder.context, min(chunk, length), pages, cache_bits))
    attention = [group for group in runner.groups if not group.recurrent]
    # A sliding window goes round its blocks.
    tables = [(number, 0, 0, [page % group.blocks for page in range(pages)]) for number, group in enumerate(attention)]
    if any(group.blocks < pages for group in attention):
        chunk = min(chunk, WINDOW_CHUNK)
    upload(list(tokens), runner.token_table, row=0)
    pending = []
    for start in range(0, length, chunk):
        span = Span(0, start, min(chunk, length - start))
        states = [(0 if start else -1, {start + span.length: 0})] if runner.groups[-1].recurrent else []
        runner.forward(StepInput([span], [0 if decoder.adapters else -1], [] if start else tables, states))
        for _, group in groupby(range(start, start + span.length), lambda position: position // SLOTS):
            wanted = [position - start for position in group]
            pending.append(runner.compute_logits(wanted).clone())
            if (end := start + wanted[-1] + 1) % SLOTS == 0 or end == length:
                yield torch.cat(pending)
                pending.clear()
