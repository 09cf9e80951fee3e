"""Where kernel calls go: to the GPU at once, or into a step that is being recorded."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from fireside.kernels.cuda.compiler import compile_in_background
from fireside.kernels.cuda.driver import Argument, Graph, Grid, Launch, preload
from fireside.kernels.cuda.target import Kernel, Target

LINE_BYTES = 128


class _Call(NamedTuple):
    kernel: Kernel
    grid: Grid
    arguments: tuple[Argument, ...]
    streamed: Tensor | None

    @property
    def identity(self) -> tuple[object, ...]:
        return (
            self.kernel,
            self.grid,
            *(each.data_ptr() if isinstance(each, Tensor) else each for each in self.arguments),
        )

    def is_given(self, tensor: Tensor) -> bool:
        storages = (each.untyped_storage().data_ptr() for each in self.arguments if isinstance(each, Tensor))
        return tensor.untyped_storage().data_ptr() in storages


class Queue:
    def __init__(self, device: torch.device, target: Target) -> None:
        self.device, self.target = device, target
        self._recorded: list[_Call] | None = None
        self._will_run = True  # whether the calls being collected ever do
        self._recorded_scratch = WeakValueDictionary[tuple[str, int], Tensor]()

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Argument) -> None:
        self._submit(_Call(kernel, grid, arguments, None))

    def launch_streaming(self, kernel: Kernel, grid: Grid, weights: Tensor, *arguments: Argument) -> None:
        """For a kernel whose time is that of reading `weights`, and which starts on the next such kernel's as it ends.

        It gets two more arguments: those weights and their length in cache lines. Only a recording knows them.
        """
        self._submit(_Call(kernel, grid, (weights, *arguments), weights))

    def launch_unless_fresh(self, kernel: Kernel, grid: Grid, source: Tensor, *arguments: Argument) -> bool:
        """For a kernel that alone fills some scratch, from `source`. Returns whether it was left out.

        A recording leaves it out if its last call was the same, and no call since has been given `source`.
        """
        call = _Call(kernel, grid, (source, *arguments), None)
        for earlier in reversed(self._recorded or []):
            if earlier.kernel.name == kernel.name and earlier.identity == call.identity:
                return True
            if earlier.kernel.name == kernel.name or earlier.is_given(source):
                break
        self._submit(call)
        return False

    def follows(self, name: str, given: Tensor) -> bool:
        """Whether this is a recording whose last call was to that kernel, with that tensor."""
        last = self._recorded[-1] if self._recorded else None
        return last is not None and last.kernel.name == name and last.is_given(given)

    def record(self, step: Callable[[], None]) -> Graph:
        """The calls are collected first, so `step` is free to allocate."""
        calls = self._collect(step)
        preload(self.device.index, self.target, (call.kernel for call in calls))
        launches, upcoming = [], None
        for call in reversed(calls):
            launches.append(self._prepare(call, upcoming))
            upcoming = upcoming if call.streamed is None else call.streamed
        return Graph(self.device.index, launches[::-1], self.target.overlap)

    def compile_ahead(self, step: Callable[[], None]) -> None:
        self._will_run = False
        try:
            compile_in_background([call.kernel for call in self._collect(step)], self.target)
        finally:
            self._will_run = True

    def scratch(self, purpose: str, nbytes: int) -> Tensor:
        """Memory that is good until the next request for the same purpose.

        A recorded step holds its scratch for ever, so all layers and steps that need about as much share it.
        """
        if self._recorded is None or not self._will_run:
            return torch.empty(nbytes, dtype=torch.uint8, device=self.device if self._will_run else "meta")
        size = 1 << (nbytes - 1).bit_length()
        shared = self._recorded_scratch.get((purpose, size))
        if shared is None:
            shared = self._recorded_scratch[purpose, size] = torch.empty(size, dtype=torch.uint8, device=self.device)
        return shared

    def _collect(self, step: Callable[[], None]) -> list[_Call]:
        calls = self._recorded = list[_Call]()
        try:
            step()
        finally:
            self._recorded = None
        return calls

    def _submit(self, call: _Call) -> None:
        if 0 in call.grid:
            return
        if self._recorded is None:
            self._prepare(call, None)()
        else:
            self._recorded.append(call)

    def _prepare(self, call: _Call, upcoming: Tensor | None) -> Launch:
        arguments = call.arguments
        if call.streamed is not None:
            arguments += (upcoming, 0 if upcoming is None else upcoming.nbytes // LINE_BYTES)
        return Launch(self.device.index, self.target, call.kernel, call.grid, arguments)
