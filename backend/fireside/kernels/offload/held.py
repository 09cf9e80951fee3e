"""Matrices that lie in pinned RAM in the CPU's layout, and their places on the GPU."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fireside.kernels.cpu import CpuKernels
from fireside.kernels.cpu import packing as strips
from fireside.kernels.cpu.memory import Slabs, reserve
from fireside.kernels.cuda import packing as tiles
from fireside.kernels.cuda.driver import pin
from fireside.kernels.cuda.grouped_gemm import CudaStack
from fireside.kernels.cuda.queue import LINE_BYTES, Queue
from fireside.kernels.cuda.target import ceil_div
from fireside.kernels.interface import Activation
from fireside.kernels.offload.transcoding import find_moves
from fireside.kernels.weights import DenseWeight, Weight


class Transcoder(NamedTuple):
    """What csrc/cuda/transcode.cu needs for a format and a width."""

    layout: tiles.Layout  # of a probe
    band_bytes: int  # in the strips, of one half of a gated matrix
    sources: Tensor  # these three are `Moves`
    masks: Tensor
    inverted: Tensor


class Held:
    """A layer's experts for one product, or a lone matrix.

    On the GPU each has a place. The first places are slots of their own, and the rest lie in a buffer that is shared
    with other layers, where they are only while they are streamed.
    """

    def __init__(
        self,
        host: Sequence[strips.CpuMatrix],
        card: Sequence[tiles.CudaMatrix],
        transcoders: Sequence[Transcoder],
        slots: int,
    ) -> None:
        self.host, self.host_stack, self.transcoders, self.slots = host, strips.CpuStack(host), transcoders, slots
        self.card, self.nbytes = card, self.host_stack.nbytes
        self.place_bytes = LINE_BYTES * max(
            ceil_div(each.layout.nbytes + each.layout.overrun, LINE_BYTES) for each in card
        )
        self.addresses = [matrix.packed.data_ptr() for matrix in host]
        self.order = list(range(len(host)))  # the matrix in each place
        self.is_pinned = True

    @property
    def streamed_places(self) -> range:
        return range(self.slots, len(self.order))

    def lay_out(self, slots: Tensor, buffer: Tensor) -> None:
        sizes = (slots, self.slots), (buffer, len(self.streamed_places))
        places = [memory[index * self.place_bytes :] for memory, count in sizes for index in range(count)]
        self.card = [
            replace(each, tiles=place[: self.place_bytes]) for each, place in zip(self.card, places, strict=True)
        ]
        self.stack, self._starts = CudaStack(self.card), np.array([place.data_ptr() for place in places])
        self._tables = [(table.matrices, table.matrices.cpu().numpy()) for table in self.stack.tables.values()]
        self.device_order = torch.tensor(self.order, dtype=torch.int32, device=buffer.device)

    def arrange(self, order: NDArray[np.int32]) -> None:
        """Changes the tables in place, where recorded steps read them. It moves no weight."""
        self.order, starts = order.tolist(), self._starts[np.argsort(order)]
        self.device_order.copy_(torch.from_numpy(order), non_blocking=True)
        for on_gpu, table in self._tables:
            np.copyto(table[:, 0], starts, where=table[:, 0] != 0)  # the others have another layout
            on_gpu.copy_(torch.from_numpy(table), non_blocking=True)


class Holder:
    def __init__(self, queue: Queue, host: CpuKernels) -> None:
        self._queue, self._host = queue, host
        self._transcoders: dict[tuple[object, ...], Transcoder] = {}

    def hold(self, weights: Sequence[Weight], gate: Activation | None, slots: int) -> Held:
        memory, host, card, transcoders = _OneSlab(len(weights)), [], [], []
        unplaced = torch.empty(0, dtype=torch.uint8, device=self._queue.device)
        for weight in map(_as_on_the_gpu, weights):
            host += strips.pack(self._host.library, memory, weight, 1, gate)
            layout = tiles.layout_of(weight, gate)
            key = layout.format, layout.stored_columns, bool(gate), host[-1].shape.record_columns
            if key not in self._transcoders:
                self._transcoders[key] = self._transcoder(weight, gate)
            transcoders.append(self._transcoders[key])
            # FP8's format depends on whether rows share their scales, which a probe's do not.
            layout = layout._replace(format=transcoders[-1].layout.format)
            card.append(tiles.matrix_in(unplaced, weight, layout, 1, unplaced.device))
        held = Held(host, card, transcoders, slots)
        for slab in memory.slabs:
            if unpin := pin(self._queue.device.index, slab):
                weakref.finalize(held, unpin).atexit = False
            held.is_pinned &= bool(unpin)
        return held

    def _transcoder(self, weight: Weight, gate: Activation | None) -> Transcoder:
        layouts, band_bytes = [], []

        def to_strips(probes: Weight, count: int) -> Tensor:
            packed = torch.stack(
                [each.packed for each in strips.pack(self._host.library, Slabs(), probes, count, gate)]
            )
            band_bytes.append(packed.shape[1] // 2)  # without a gate, the second half is padding
            return packed[:, : band_bytes[0] << bool(gate)]

        def to_tiles(probes: Weight, count: int) -> Tensor:
            packed = tiles.pack(self._queue, probes, gate, count)
            layouts.append(packed.layout)
            return packed.tiles[: count * packed.layout.nbytes].view(count, -1).cpu()

        moves = find_moves(weight, bool(gate), to_strips, to_tiles)
        return Transcoder(layouts[0], band_bytes[0], *(torch.from_numpy(each).to(self._queue.device) for each in moves))


class _OneSlab(Slabs):
    """Has room for so many equal matrices and no more, since all that is pinned is resident."""

    def __init__(self, matrices: int) -> None:
        super().__init__()
        self._matrices, self.slabs = matrices, list[Tensor]()

    def take(self, size: int) -> Tensor:
        if size > len(self._rest):
            self._rest = reserve(self._matrices * size)
            self.slabs.append(self._rest)
        self._matrices -= 1
        return super().take(size)


def _as_on_the_gpu(weight: Weight) -> Weight:
    """A GPU rounds float16 to bfloat16, which would be more than moving bits."""
    return replace(weight, values=weight.values.bfloat16()) if isinstance(weight, DenseWeight) else weight
