"""Runs one sequence through a decoder with no engine around it, for measuring and checking models."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fireside.kernels.interface import Batch
from fireside.kernels.paging import Span, pages_for
from fireside.model.decoder import Decoder

_PREDICTED_ROWS = 64  # bounds the logits held at once, whatever the vocabulary


def stream_logits(decoder: Decoder, tokens: Sequence[int], *, chunk: int, cache_bits: int = 16) -> Iterator[Tensor]:
    """Read `chunk` tokens at a time, and yield float32 logits [rows, vocabulary] for every position in turn."""
    config, kernels, pages = decoder.config, decoder.kernels, pages_for(len(tokens))

    def integers(values: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=kernels.device)

    cache = kernels.new_cache(config.layers, pages, config.kv_heads, config.head_size, cache_bits)
    token_table, page_table = integers([[*tokens, 0]]), integers([range(pages)])
    scratch = decoder.new_scratch(min(chunk, len(tokens)))
    for start in range(0, len(tokens), chunk):
        rows = min(chunk, len(tokens) - start)
        slots, positions = integers([0] * rows), integers(range(start, start + rows))
        batch = Batch(slots, positions, token_table, page_table, rows == 1, [Span(0, start, rows)])
        decoder.read(batch, cache, scratch.first(rows))
        for hidden in torch.split(scratch.hidden[:rows], _PREDICTED_ROWS):
            logits = torch.empty(len(hidden), config.vocabulary, device=kernels.device)
            decoder.predict(hidden, logits)
            yield logits
