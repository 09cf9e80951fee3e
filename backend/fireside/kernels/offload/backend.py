"""The CUDA kernels, for a GPU whose layers keep some of their weights in RAM."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fireside.kernels.cpu import CpuKernels
from fireside.kernels.cuda import CudaKernels
from fireside.kernels.cuda.driver import flush
from fireside.kernels.interface import Activation, Norm
from fireside.kernels.offload.handover import Handover
from fireside.kernels.offload.held import Held, Holder
from fireside.kernels.offload.hot_set import HotSet
from fireside.kernels.offload.streaming import Streamer, plan_transcode
from fireside.kernels.paging import SLOTS
from fireside.kernels.weights import Weight

# From this many rows for each matrix, sending it takes less time than the CPU's products would. These are not timed
# as the engine runs, because a seeded reply would then be rounded differently each time.
STREAMED_EXPERT_ROWS = 6
STREAMED_DENSE_ROWS = 16

ADAPTING_ROWS = 16  # between two looks at the hot set
ADAPTING_BYTES = 2**28  # the most that one look moves, which holds up a step

_Mode = Literal["running", "recording", "compiling"]


@dataclass(frozen=True)
class HeldExperts:
    gate_up: Held
    down: Held
    top_k: int
    layer: int  # among those that are held

    @property
    def streamed_rows(self) -> int:
        return STREAMED_EXPERT_ROWS * len(self.down.order) // self.top_k


class OffloadKernels(CudaKernels):
    """The CPU multiplies a few rows by a held matrix, while the GPU goes on. For many, the matrix is streamed.

    Matrices are held in the order in which a step uses them, and then `finish_loading` makes room for them.
    """

    def __init__(self, device: torch.device, host: CpuKernels, hot_experts: int) -> None:
        super().__init__(device)
        self.hot_experts, self.host, self._holder = hot_experts, host, Holder(self._queue, host)
        self._products: list[Held] = []
        self._experts: list[HeldExperts] = []
        self._on_host = cache(lambda norm: norm and replace(norm, weight=norm.weight.cpu()))
        self._mode: _Mode = "running"
        self._rows_unseen = 0

    @property
    def is_pinned(self) -> bool:
        return all(held.is_pinned for held in self._products)

    def hold(self, weight: Weight, gate: Activation | None = None) -> Held:
        """As `pack`, but in RAM."""
        self._products.append(self._holder.hold([weight], gate, 0))
        return self._products[-1]

    def hold_experts(
        self, gates_and_ups: Sequence[Weight], gate: Activation | None, downs: Sequence[Weight], top_k: int
    ) -> HeldExperts:
        first = self._holder.hold(gates_and_ups, gate, self.hot_experts)
        second = self._holder.hold(downs, None, self.hot_experts)
        self._products += first, second
        self._experts.append(HeldExperts(first, second, top_k, len(self._experts)))
        return self._experts[-1]

    def finish_loading(self) -> None:
        self._streamer = Streamer(self._queue, self._products)
        rows = max([SLOTS, STREAMED_DENSE_ROWS, *(each.streamed_rows for each in self._experts)])
        choices = rows * max((each.top_k for each in self._experts), default=1)
        inputs = max(held.host_stack.inputs for held in self._products)
        outputs = max(held.host_stack.outputs for held in self._products)
        self._handover = Handover(self._queue, self.host, rows * inputs, choices, choices * outputs)
        self._host_inner = torch.empty(choices * outputs)
        layers, experts = len(self._experts), len(self._products[0].order)
        self.hot_set = HotSet(layers, experts, self.hot_experts)
        self.uses, self._is_hot = torch.zeros(2, layers, experts, dtype=torch.int32, device=self.device)
        self._is_hot[:, : self.hot_experts] = 1

    def join(self, matrices: Sequence[Any]) -> Any:
        return None if isinstance(matrices[0], Held) else super().join(matrices)

    def linear(self, x: Tensor, matrix: Any, out: Tensor, *, norm: Norm | None = None, add: bool = False) -> None:
        if not isinstance(matrix, Held):
            super().linear(x, matrix, out, norm=norm, add=add)
        elif self._is_for_gpu(matrix, is_long := len(x) >= STREAMED_DENSE_ROWS):
            with self._on_gpu(matrix, is_long):
                super().linear(x, matrix.card[0], out, norm=norm, add=add)
        else:
            with self._handover.guarded():
                self._handover.send(x)
                with self._handover.serving(x, out) as (inputs, _, results):
                    self.host.linear(inputs, matrix.host[0], results, norm=self._on_host(norm))
            self._handover.receive(out, add)

    def run_experts(
        self,
        experts: HeldExperts,
        norm: Norm | None,
        x: Tensor,
        choices: Tensor,
        inner: Tensor,
        out: Tensor,
        meanwhile: Callable[[], None],
    ) -> None:
        """Both products, as `grouped_gemm`. It overwrites `choices`. `meanwhile` is more work for the GPU."""
        first, second, uses = experts.gate_up, experts.down, self.uses[experts.layer]
        expand = partial(self.grouped_gemm, x, first.stack, choices, inner, norm=norm)
        reduce = partial(self.grouped_gemm, inner, second.stack, choices, out)
        if self._is_for_gpu(first, is_long := len(x) >= experts.streamed_rows):
            meanwhile()
            if self._mode == "running":
                uses.index_add_(0, choices, torch.ones_like(choices))
            with self._on_gpu(first, is_long):
                expand()
            with self._on_gpu(second, is_long):
                reduce()
        else:
            with self._handover.guarded():
                self._handover.send(x, (choices, self._is_hot[experts.layer], uses))
                meanwhile()
                if self.hot_experts:
                    expand()
                    reduce()
                with self._handover.serving(x, out) as (inputs, absent, results):
                    between = self._host_inner[: inner.numel()].view(inner.shape)
                    self.host.grouped_gemm(inputs, first.host_stack, absent, between, norm=self._on_host(norm))
                    self.host.grouped_gemm(between, second.host_stack, absent, results)
            self._handover.receive(out, choices=choices)

    def adapt(self, rows: int) -> None:
        """Before a step of so many rows: now and then, moves the experts that have been used most to the GPU."""
        if self.hot_experts and self._rows_unseen >= ADAPTING_ROWS:
            self._rows_unseen = 0
            uses = self.uses.cpu().numpy()
            uses[0] = 0  # the first layer is on the GPU whole, and its buffers must stay as they are
            self.hot_set.observe(uses)
            self.uses.zero_()
            self._swap()
        self._rows_unseen += rows

    def compile_ahead(self, step: Callable[[], None]) -> None:
        def with_streaming() -> None:
            for moves in {len(each.masks) for held in self._products for each in held.transcoders}:
                self._queue.launch(plan_transcode(moves), (1,))
            step()

        self._collect("compiling", partial(super().compile_ahead, with_streaming))

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """A graph for the GPU, and a program for the CPU that the calling thread runs beside it."""
        graphs = []
        serve = self._collect("recording", lambda: graphs.append(CudaKernels.record(self, step)))

        def replay() -> None:
            self._streamer.rewind()
            with self._handover.guarded():
                graphs[0]()
                flush(self.device.index)
                serve()

        return replay

    def _collect(self, mode: _Mode, step: Callable[[], None]) -> Callable[[], None]:
        """Returns the CPU's part."""
        self._mode = mode
        try:
            return self.host.record(step)
        finally:
            self._mode = "running"

    def _is_for_gpu(self, held: Held, is_long: bool) -> bool:
        """A graph streams nothing, but the first products are on the GPU anyway, waiting for the next prompt."""
        return self._streamer.is_first(held) or (is_long and self._mode != "recording")

    def _on_gpu(self, held: Held, is_long: bool) -> AbstractContextManager[None]:
        return self._streamer.holding(held, moves_on=is_long) if self._mode == "running" else nullcontext()

    def _swap(self) -> None:
        layer = self._experts[0]
        swaps = self.hot_set.adapt(max(ADAPTING_BYTES // (layer.gate_up.place_bytes + layer.down.place_bytes), 1))
        if not swaps:
            return
        is_hot = np.zeros(self._is_hot.shape, np.int32)
        np.put_along_axis(is_hot, self.hot_set.experts, 1, 1)
        self._is_hot.copy_(torch.from_numpy(is_hot))
        for index in {swap.layer for swap in swaps}:
            # Absent experts are in the order of RAM, so that neighbours are streamed by one copy.
            order = np.concatenate((self.hot_set.experts[index], np.flatnonzero(is_hot[index] == 0)), dtype=np.int32)
            for held in self._products[2 * index : 2 * index + 2]:
                held.arrange(order)
        self._streamer.fill(
            [(self._products[2 * index + half], range(slot, slot + 1)) for index, slot, _ in swaps for half in (0, 1)]
        )
