"""What pictures change in one step of the decoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fireside.kernels.interface import Attention, Batch, Kernels
from fireside.kernels.paging import Span
from fireside.model.rope import RopeTables


@dataclass(frozen=True)
class StepPictures:
    embeddings: Mapping[int, Tensor] = field(default_factory=dict)  # by the first row that each replaces
    rope_tables: RopeTables | None = None  # by row, where a row's place in a picture or after one is not its position
    bidirectional: Sequence[tuple[int, Span]] = ()  # rows that see their span's later ones too, with the first row

    def attend_both_ways(
        self, kernels: Kernels[Any], qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor
    ) -> None:
        """Kernels are causal, so once a span's keys are stored, its queries attend again from its last position.

        Each keeps its own rotation, and a window widened by as much as it has moved.
        """
        assert attention.window
        queries = qkv[:, : out.shape[1]].clone()  # a kernel may overwrite its input
        lasts = [
            torch.full_like(batch.positions[: span.length], span.start + span.length - 1)
            for _, span in self.bidirectional
        ]
        kernels.attend(qkv, cache, attention, batch, out)
        reading = replace(attention, shared_kv=True, key_norm=None, value_norm=None, values_from_keys=False)
        for (first_row, (_, start, length)), last in zip(self.bidirectional, lasts, strict=True):
            together = min(max(attention.window - start, 0), length)  # those whose window reaches the first token
            for begin, end in [(0, together)] * (together > 0) + [(row, row + 1) for row in range(together, length)]:
                rows = slice(first_row + begin, first_row + end)
                own = replace(
                    reading,
                    rotations=attention.rotations[start + begin : start + end],
                    rotations_by_row=True,
                    window=attention.window + length - 1 - begin,
                )
                moved = Batch(batch.slots[rows], last[begin:end], batch.token_table, batch.block_table, False, None)
                kernels.attend(queries[rows], cache, own, moved, out[rows])


class RowRotations:
    """For RoPE on three axes. Each step's rotations are gathered into tables that never move, so it can be replayed."""

    def __init__(self, tables: RopeTables, section: tuple[int, int, int], most_rows: int) -> None:
        self._sources, self._section = tables, section
        self._tables = {
            key: rotations.new_empty(most_rows, *rotations.shape[1:]) for key, (rotations, _) in tables.items()
        }

    def gather(self, axes: Sequence[tuple[int, int, int]]) -> RopeTables:
        for key, table in self._tables.items():
            pairs = np.arange(table.shape[1])
            # The axes take turns, and time has the pairs that are left when another's share is used up.
            axis = np.where(pairs < 3 * np.array(self._section)[pairs % 3], pairs % 3, 0)
            index = torch.from_numpy((np.array(axes)[:, axis] * len(pairs) + pairs).ravel())
            index = (index.pin_memory() if table.is_cuda else index).to(table.device, non_blocking=True)
            torch.index_select(self._sources[key][0].view(-1, 2), 0, index, out=table[: len(axes)].view(-1, 2))
        return {key: (table[: len(axes)], None) for key, table in self._tables.items()}
