"""Where kernel calls go: to the GPU at once, or into a step that is being recorded."""

from collections.abc import Callable
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from fireside.kernels.cuda.driver import Argument, Graph, Grid, Launch
from fireside.kernels.cuda.target import Kernel, Target


class Queue:
    def __init__(self, device: torch.device, target: Target) -> None:
        self.device, self.target = device, target
        self._recorded: list[Launch] | None = None
        self._recorded_scratch = WeakValueDictionary[tuple[str, int], Tensor]()

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Argument) -> None:
        if 0 in grid:
            return
        launch = Launch(self.device.index, self.target, kernel, grid, arguments)
        if self._recorded is None:
            launch()
        else:
            self._recorded.append(launch)

    def record(self, step: Callable[[], None]) -> Graph:
        """The launches are collected first, so `step` is free to compile and to allocate."""
        launches = self._recorded = list[Launch]()
        try:
            step()
        finally:
            self._recorded = None
        return Graph(self.device.index, launches)

    def scratch(self, purpose: str, nbytes: int) -> Tensor:
        """Memory that is good until the next request for the same purpose.

        A recorded step holds its scratch for ever, so all layers and steps that need about as much share it.
        """
        if self._recorded is None:
            return torch.empty(nbytes, dtype=torch.uint8, device=self.device)
        size = 1 << (nbytes - 1).bit_length()
        shared = self._recorded_scratch.get((purpose, size))
        if shared is None:
            shared = self._recorded_scratch[purpose, size] = torch.empty(size, dtype=torch.uint8, device=self.device)
        return shared
