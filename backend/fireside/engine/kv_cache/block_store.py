"""One group's cache as bytes: a block spans all of its layers, on whichever devices and ranks those are.

On a GPU every copy is queued behind the steps already launched, so callers need not wait for those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fireside.distributed.driver import Driver
from fireside.distributed.messages import Block, ClearBlock, CopyBlock, FetchBlock, StoreBlock


@dataclass(frozen=True)
class HostBlock:
    """A block's bytes in host memory."""

    local: list[Tensor]  # [layers, bytes] of uint8, for each part
    remote: list[bytearray]  # for each worker
    copied: Sequence[torch.cuda.Event] = ()

    def layers(self) -> list[memoryview]:
        for event in self.copied:
            event.synchronize()
        layers = [layer.data for part in self.local for layer in part.numpy()]
        return layers + [memoryview(part) for part in self.remote]


class BlockStore:
    def __init__(
        self, parts: list[Tensor], group: int = 0, driver: Driver | None = None, remote_bytes: Sequence[int] = ()
    ) -> None:
        """`parts` are uint8 [layers, blocks, bytes], and `remote_bytes` is each worker's share of a block."""
        self._parts, self._group, self._driver, self._remote_bytes = parts, group, driver, remote_bytes
        self.on_host = not any(part.is_cuda for part in parts)
        sizes = [(part[:, 0].numel(), part.is_cuda) for part in parts]
        self.block_bytes = sum(size for size, _ in sizes) + sum(remote_bytes)
        # PyTorch rounds pinned allocations up to a power of two.
        rounding = sum((1 << (size - 1).bit_length()) - size for size, pinned in sizes if pinned)
        self.host_block_bytes = self.block_bytes + rounding

    def copy(self, source: int, target: int) -> None:
        if source != target:
            for part in self._parts:
                _move(part[:, source], part[:, target])
            if self._driver:
                self._driver.send(CopyBlock(self._group, source, target))

    def clear(self, block: int) -> None:
        for part in self._parts:
            if part.is_cuda:
                part[:, block].zero_()
            else:
                part[:, block].numpy().fill(0)
        if self._driver:
            self._driver.send(ClearBlock(self._group, block))

    def save(self, block: int) -> HostBlock:
        if self._driver:
            self._driver.send(FetchBlock(self._group, block))
        local = [_host_buffer(part) for part in self._parts]
        for part, data in zip(self._parts, local, strict=True):
            _move(part[:, block], data)
        copied = [torch.cuda.current_stream(part.device).record_event() for part in self._parts if part.is_cuda]
        return HostBlock(local, [each.data for each in self._driver.receive(Block)] if self._driver else [], copied)

    def restore(self, block: int, saved: HostBlock) -> None:
        for part, data in zip(self._parts, saved.local, strict=True):
            if data.data_ptr() != part[:, block].data_ptr():
                _move(data, part[:, block])
        if self._driver:
            self._driver.send_each([StoreBlock(self._group, block, data) for data in saved.remote])

    def blank(self, block: int) -> HostBlock:
        """To fill and then restore to `block`. On a CPU it is the block itself, which saves a copy."""
        local = [_host_buffer(part) if part.is_cuda else part[:, block] for part in self._parts]
        return HostBlock(local, [bytearray(size) for size in self._remote_bytes])

    def close(self) -> None:
        """Let go of the cache. No block may be used afterwards."""
        self._parts.clear()


def _host_buffer(part: Tensor) -> Tensor:
    return torch.empty(part[:, 0].shape, dtype=torch.uint8, pin_memory=part.is_cuda)


def _move(source: Tensor, target: Tensor) -> None:
    if source.is_cpu and target.is_cpu:
        np.copyto(target.numpy(), source.numpy())  # PyTorch would wake threads that spin against ours
    else:
        target.copy_(source, non_blocking=True)
