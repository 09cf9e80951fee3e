"""The ranks' collective operations, on a process group of their own: torch.distributed's default is left alone."""

import os
import time
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import torch
import torch.distributed
from torch import Tensor

from fireside.errors import DeviceError

c10d: Any = torch.distributed  # its stubs lack the options and the operations

# Deaths are heard of at once. This bounds the wait for what cannot be heard, such as a machine that has vanished.
COLLECTIVE_TIMEOUT = timedelta(seconds=120)
INIT_TIMEOUT = timedelta(seconds=30)


class TensorParallelGroup:
    def __init__(self, store: Any, rank: int, ranks: int, address: str, device: torch.device, nccl: bool) -> None:
        """Waits for all ranks. `address` is this one's own. NCCL needs each to have a GPU to itself."""
        self.rank, self.ranks = rank, ranks
        options = c10d.ProcessGroupGloo._Options()
        options._devices, options._timeout = [c10d.ProcessGroupGloo.create_device(hostname=address)], INIT_TIMEOUT
        self._backend = gloo = c10d.ProcessGroupGloo(c10d.PrefixStore("gloo", store), rank, ranks, options)
        gloo._set_default_timeout(COLLECTIVE_TIMEOUT)
        if nccl:
            self._backend = _open_nccl(store, rank, ranks, address)
            wrong = torch.tensor([float(not self._adds_up(device))])
            gloo.allreduce([wrong]).wait()
            if wrong.item():  # Some boards lose what GPUs copy to each other. Gloo goes through host memory.
                self.abort()
                self._backend = gloo
        self.uses_nccl = self._backend is not gloo

    def sum(self, part: Tensor) -> None:
        """Replace each rank's tensor with the sum of all."""
        self._backend.allreduce([part]).wait()

    def broadcast(self, tensor: Tensor) -> None:
        """Replace each rank's tensor with the driver's."""
        self._backend.broadcast([tensor]).wait()

    def gather(self, part: Tensor, whole: Tensor) -> None:
        """Lay the ranks' columns side by side in the driver's `whole`, as far as it reaches. The two may overlap."""
        parts = [torch.empty_like(part) for _ in range(self.ranks)] if self.rank == 0 else []
        self._backend.gather([parts] if parts else [], [part], c10d.GatherOptions()).wait()
        for columns, theirs in zip(torch.split(whole, part.shape[1], dim=1), parts, strict=False):
            columns.copy_(theirs[:, : columns.shape[1]])

    def abort(self) -> None:
        """Free a GPU that waits for a rank that will never come. Any thread may call this."""
        if not isinstance(self._backend, c10d.ProcessGroupGloo):
            self._backend.abort()

    def _adds_up(self, device: torch.device) -> bool:
        probe = torch.full((2**16,), self.rank + 1.0, device=device)
        work, deadline = self._backend.allreduce([probe]), time.monotonic() + INIT_TIMEOUT.total_seconds()
        while not work.is_completed():
            if time.monotonic() > deadline:
                self.abort()
                raise DeviceError("The GPUs do not hear each other. Set NCCL_P2P_DISABLE=1, and try again.")
            time.sleep(0.01)
        work.wait()
        return bool((probe == self.ranks * (self.ranks + 1) / 2).all())


def open_store(host: str, place: str | int, **serving: int) -> Any:
    """Where ranks leave their addresses for each other: in a file, or at a port of `host`."""
    store = (
        c10d.FileStore(place, -1)
        if isinstance(place, str)
        else c10d.TCPStore(host, place, timeout=INIT_TIMEOUT, **serving)
    )
    store.set_timeout(INIT_TIMEOUT)
    return store


def _open_nccl(store: Any, rank: int, ranks: int, address: str) -> Any:
    if ip_address(address).is_loopback:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")  # NCCL has no other way to be told
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")  # to give up the group, rather than the process
    options = c10d.ProcessGroupNCCL.Options()
    options._timeout = COLLECTIVE_TIMEOUT
    return c10d.ProcessGroupNCCL(c10d.PrefixStore("nccl", store), rank, ranks, options)
