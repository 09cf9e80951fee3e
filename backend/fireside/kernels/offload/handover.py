"""Passes rows between a GPU and the CPU inside a step, through pinned memory and with no call to the driver."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fireside.errors import DeviceError
from fireside.kernels.cpu import CpuKernels
from fireside.kernels.cuda.driver import flush, pinned_bytes
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import LANES, TYPE_NAMES, Kernel, ceil_div, kernel

PATIENCE_SECONDS = 30  # after which either side gives the other up

_SENT, _ANSWERED, _ABANDONED, _FLAGS = 0, 32, 33, 64  # as in csrc/cuda/handover.cuh
_MOST_RECEIVING_BLOCKS = 64  # enough reads in flight to fill the bus


def plan_send(dtype: torch.dtype) -> Kernel:
    return kernel("send_rows", LANES, IN_TYPE=TYPE_NAMES[dtype])


def plan_receive(dtype: torch.dtype, add: bool) -> Kernel:
    return kernel("receive_rows", LANES, OUT_TYPE=TYPE_NAMES[dtype], ADD=add)


class Handover:
    """Each exchange is `send`, `serving` and `receive`. They may be run at once, or recorded for both devices."""

    def __init__(self, queue: Queue, host: CpuKernels, inputs: int, choices: int, results: int) -> None:
        """The sizes are the most numbers of each kind in one exchange."""
        self._queue, self._host, sizes = queue, host, [_FLAGS, inputs, results, choices]
        memory = pinned_bytes(queue.device.index, 4 * sum(sizes)).zero_().view(torch.float32)
        flags, self._inputs, self._results, chosen = torch.split(memory, sizes)
        self._flags, self._choices = flags.view(torch.int32), chosen.view(torch.int32)
        self._flag_values = self._flags.numpy()
        self._signals = self._flags, torch.zeros(1, dtype=torch.int32, device=queue.device)

    def send(self, x: Tensor, routing: tuple[Tensor, Tensor, Tensor] | None = None) -> None:
        """`routing` is the choices, whether each expert is on the GPU, and the counts of their uses.

        The choices of absent experts go to the CPU, and become -1 here.
        """
        chosen = (*routing, len(routing[0]), self._choices) if routing else (None, None, None, 0, None)
        self._queue.launch(plan_send(x.dtype), (1,), x, x.stride(0), *x.shape, self._inputs, *chosen, *self._signals)

    @contextmanager
    def serving(self, x: Tensor, out: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The CPU's kernels that are called inside get its `x`, its choices, and a place for its part of `out`."""
        flush(self._queue.device.index)
        self._host.await_flag(self._flags[_SENT, None], self._flags[_ABANDONED, None], PATIENCE_SECONDS)
        yield (
            self._inputs[: x.numel()].view(x.shape),
            self._choices[: len(out)],
            self._results[: out.numel()].view(out.shape),
        )
        self._host.raise_flag(self._flags[_ANSWERED, None])

    def receive(self, out: Tensor, add: bool = False, choices: Tensor | None = None) -> None:
        """With `choices`, only the rows for which that is -1."""
        blocks = min(ceil_div(out.numel(), LANES * LANES), _MOST_RECEIVING_BLOCKS)
        arguments = (self._results, choices, out, out.stride(0), *out.shape, *self._signals, float(PATIENCE_SECONDS))
        self._queue.launch(plan_receive(out.dtype, add), (blocks,), *arguments)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Surrounds exchanges that really run. However they fail, the GPU is let go and the next ones start afresh."""
        try:
            yield
            if self._flag_values[_ABANDONED]:
                raise DeviceError(
                    f"The GPU and the CPU waited {PATIENCE_SECONDS} s for each other in the middle of a step, as when "
                    "Fireside is paused or the computer runs out of memory. Try again."
                )
        except BaseException:
            self._flag_values[_ABANDONED] = 1
            torch.cuda.synchronize(self._queue.device)
            self._flag_values[:] = 0
            raise
