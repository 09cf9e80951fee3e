"""The cache as bytes: a frame holds one page for all layers, on whichever devices and ranks those are.

On a GPU every copy is queued behind the steps already launched, so callers need not wait for those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fireside.distributed.driver import Driver
from fireside.distributed.messages import CopyFrame, FetchFrame, Frame, StoreFrame
from fireside.model.runner import as_bytes


@dataclass(frozen=True)
class Snapshot:
    """A frame's bytes in host memory."""

    local: list[Tensor]  # [layers, bytes] of uint8, for each stage
    remote: list[bytearray]  # for each follower
    copied: Sequence[torch.cuda.Event] = ()

    def layers(self) -> list[memoryview]:
        for event in self.copied:
            event.synchronize()
        layers = [layer.data for part in self.local for layer in part.numpy()]
        return layers + [memoryview(part) for part in self.remote]


class Frames:
    def __init__(self, *caches: Tensor, driver: Driver | None = None, remote_bytes: Sequence[int] = ()) -> None:
        """Each cache is a stage's, [layers, frames, ...]. `remote_bytes` is each follower's part of a frame."""
        self._parts, self._driver, self._remote_bytes = list(map(as_bytes, caches)), driver, remote_bytes
        self.count = caches[0].shape[1]
        self.on_host = not any(cache.is_cuda for cache in caches)
        sizes = [(part[:, 0].numel(), part.is_cuda) for part in self._parts]
        self.frame_bytes = sum(size for size, _ in sizes) + sum(remote_bytes)
        # PyTorch rounds pinned allocations up to a power of two.
        rounding = sum((1 << (size - 1).bit_length()) - size for size, pinned in sizes if pinned)
        self.snapshot_bytes = self.frame_bytes + rounding

    def copy(self, source: int, target: int) -> None:
        if source != target:
            for part in self._parts:
                _move(part[:, source], part[:, target])
            if self._driver:
                self._driver.send(CopyFrame(source, target))

    def snapshot(self, frame: int) -> Snapshot:
        if self._driver:
            self._driver.send(FetchFrame(frame))
        local = [_host_buffer(part) for part in self._parts]
        for part, data in zip(self._parts, local, strict=True):
            _move(part[:, frame], data)
        copied = [torch.cuda.current_stream(part.device).record_event() for part in self._parts if part.is_cuda]
        return Snapshot(local, [answer.data for answer in self._driver.receive(Frame)] if self._driver else [], copied)

    def restore(self, frame: int, snapshot: Snapshot) -> None:
        for part, data in zip(self._parts, snapshot.local, strict=True):
            if data.data_ptr() != part[:, frame].data_ptr():
                _move(data, part[:, frame])
        if self._driver:
            self._driver.send_each([StoreFrame(frame, data) for data in snapshot.remote])

    def blank(self, frame: int) -> Snapshot:
        """A snapshot to fill and then restore to `frame`. On a CPU it is the frame itself, which saves a copy."""
        local = [_host_buffer(part) if part.is_cuda else part[:, frame] for part in self._parts]
        return Snapshot(local, [bytearray(size) for size in self._remote_bytes])

    def release(self) -> None:
        """Let go of the caches. No frame may be used afterwards."""
        self._parts.clear()


def _host_buffer(part: Tensor) -> Tensor:
    return torch.empty(part[:, 0].shape, dtype=torch.uint8, pin_memory=part.is_cuda)


def _move(source: Tensor, target: Tensor) -> None:
    if source.is_cpu and target.is_cpu:
        np.copyto(target.numpy(), source.numpy())  # PyTorch would wake threads that spin against ours
    else:
        target.copy_(source, non_blocking=True)
