"""Copies rows of a mapped file to the GPU, reading the next while the last are on their way."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CHUNK_BYTES = 2**25  # callers ask for no more at once, so that PyTorch reuses the same two pinned buffers
_COPY_BYTES = 2**20
_THREADS = min(8, os.cpu_count() or 1)  # one would be held up by the file's page faults


class RowUploader:
    """For a matrix that is given as runs of rows."""

    def __init__(self, pieces: Sequence[Tensor], device: torch.device) -> None:
        self._pieces, self._device = pieces, device
        self._starts = list(accumulate((piece.shape[0] for piece in pieces), initial=0))
        self.row_bytes = pieces[0].shape[1] * pieces[0].element_size()

    def upload(self, ranges: Sequence[range]) -> Tensor:
        """These rows, one after another."""
        runs = [run for rows in ranges for run in self._runs(rows)]
        if not runs[0].is_cpu:
            return torch.cat(runs).to(self._device)
        nbytes = self.row_bytes * sum(map(len, ranges))
        pinned = torch.empty(max(nbytes, CHUNK_BYTES), dtype=torch.uint8, pin_memory=True)[:nbytes]
        target, rows_at_once = pinned.numpy().reshape(-1, self.row_bytes), max(1, _COPY_BYTES // self.row_bytes)
        arrays = [(run if run.stride(1) == 1 else _compact(run)).view(torch.uint8).numpy() for run in runs]
        sources = [rows[first : first + rows_at_once] for rows in arrays for first in range(0, len(rows), rows_at_once)]
        copies = list(zip(np.split(target, list(accumulate(map(len, sources[:-1])))), sources, strict=True))
        list(_pool().map(_copy_all, (copies[first::_THREADS] for first in range(min(_THREADS, len(copies))))))
        torch.cuda.current_stream(self._device).synchronize()  # or pinned copies would pile up before a slow bus
        return pinned.to(self._device, non_blocking=True).view(runs[0].dtype).view(len(target), -1)

    def _runs(self, rows: range) -> Iterator[Tensor]:
        for index in range(bisect_right(self._starts, rows.start) - 1, bisect_right(self._starts, rows.stop - 1)):
            start = self._starts[index]
            yield self._pieces[index][max(rows.start - start, 0) : rows.stop - start]


def _copy_all(copies: Sequence[tuple[NDArray[np.uint8], NDArray[np.uint8]]]) -> None:
    for target, source in copies:
        np.copyto(target, source)


def _compact(rows: Tensor) -> Tensor:
    return rows.clone(memory_format=torch.contiguous_format)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "upload")
