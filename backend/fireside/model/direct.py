"""Runs one sequence through a model with no engine around it, for measuring, calibrating and checking."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fireside.kernels.interface import Batch, Kernels
from fireside.kernels.paging import Span, pages_for
from fireside.model.config import ModelConfig
from fireside.model.decoder import Decoder

_PREDICTED_ROWS = 64  # bounds the logits held at once, whatever the vocabulary


class LoneSequence:
    """Tokens with a cache of their own."""

    def __init__(
        self, config: ModelConfig, kernels: Kernels[Any], tokens: Sequence[int], layers: int, cache_bits: int = 16
    ) -> None:
        pages = pages_for(len(tokens))
        self.cache = kernels.new_cache(layers, pages, config.kv_heads, config.head_size, cache_bits)
        self._token_table = torch.tensor([[*tokens, 0]], dtype=torch.int32, device=kernels.device)
        self._page_table = torch.arange(pages, dtype=torch.int32, device=kernels.device)[None]

    def batch(self, start: int, rows: int, adapted: bool = False) -> Batch:
        positions = torch.arange(start, start + rows, dtype=torch.int32, device=self._token_table.device)
        slots = torch.zeros_like(positions)
        spans, first_adapter = [Span(0, start, rows)], torch.zeros_like(positions) if adapted else None
        return Batch(slots, positions, self._token_table, self._page_table, rows == 1, spans, first_adapter)


def stream_logits(decoder: Decoder, tokens: Sequence[int], *, chunk: int, cache_bits: int = 16) -> Iterator[Tensor]:
    """Read `chunk` tokens at a time, then yield every position's float32 logits, a few rows at a time."""
    config, kernels = decoder.config, decoder.kernels
    sequence = LoneSequence(config, kernels, tokens, config.layers, cache_bits)
    scratch = decoder.new_scratch(min(chunk, len(tokens)))
    hidden = torch.empty(len(tokens), config.hidden_size, device=kernels.device)
    for start in range(0, len(tokens), chunk):
        rows = min(chunk, len(tokens) - start)
        decoder.read(sequence.batch(start, rows, bool(decoder.adapters)), sequence.cache, scratch.first(rows))
        hidden[start : start + rows] = scratch.hidden[:rows]
    for part in torch.split(hidden, _PREDICTED_ROWS):
        logits = torch.empty(len(part), config.vocabulary, device=kernels.device)
        decoder.predict(part, logits)
        yield logits
