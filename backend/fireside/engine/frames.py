"""The device's cache as bytes: a frame holds one page, for all layers.

On a GPU every copy is queued behind the steps already launched, so callers need not wait for those.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Snapshot:
    """A frame's bytes in host memory."""

    data: Tensor  # [layers, bytes], uint8
    copied: torch.cuda.Event | None = None

    def layers(self) -> list[memoryview]:
        if self.copied:
            self.copied.synchronize()
        return [layer.data for layer in self.data.numpy()]


class Frames:
    def __init__(self, cache: Tensor) -> None:
        """`cache` is [layers, frames, ...]."""
        self._bytes = cache.flatten(2).view(torch.uint8)
        self.count = cache.shape[1]
        self.on_host = not cache.is_cuda
        self.frame_bytes = self._bytes[:, 0].numel()
        # PyTorch rounds pinned allocations up to a power of two.
        self.snapshot_bytes = self.frame_bytes if self.on_host else 1 << (self.frame_bytes - 1).bit_length()

    def copy(self, source: int, target: int) -> None:
        if source != target:
            self._move(self._bytes[:, source], self._bytes[:, target])

    def snapshot(self, frame: int) -> Snapshot:
        data = self._host_buffer()
        self._move(self._bytes[:, frame], data)
        if self.on_host:
            return Snapshot(data)
        return Snapshot(data, torch.cuda.current_stream().record_event())

    def restore(self, frame: int, snapshot: Snapshot) -> None:
        self._move(snapshot.data, self._bytes[:, frame])

    def fill(self, frame: int, read: Callable[[list[memoryview]], bool]) -> bool:
        """Let `read` write each layer's bytes, with no copy between on a CPU. Returns what it does."""
        target = Snapshot(self._bytes[:, frame] if self.on_host else self._host_buffer())
        succeeded = read(target.layers())
        if succeeded and not self.on_host:
            self.restore(frame, target)
        return succeeded

    def _host_buffer(self) -> Tensor:
        return torch.empty(self._bytes[:, 0].shape, dtype=torch.uint8, pin_memory=not self.on_host)

    def _move(self, source: Tensor, target: Tensor) -> None:
        if self.on_host:
            np.copyto(target.numpy(), source.numpy())  # PyTorch would wake threads that spin against ours
        else:
            target.copy_(source, non_blocking=True)
