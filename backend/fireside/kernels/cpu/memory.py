"""Memory for weights and the cache: taken from the system only when touched, and in huge pages where it has them.

A step reads every weight once, so with 4 KB pages it would miss the TLB on each of them.
"""

import contextlib
import mmap
import sys

import torch
from torch import Tensor

from fireside.errors import DeviceError

_HUGE_PAGE_BYTES = 2 << 20
_SLAB_BYTES = 64 << 20
_LINE_BYTES = 64


def reserve(size: int) -> Tensor:
    """`size` bytes, which return to the system with the last tensor that views them."""
    whole_pages = (size // _HUGE_PAGE_BYTES + 1) * _HUGE_PAGE_BYTES  # Linux aligns only such mappings
    try:
        if sys.platform == "win32":
            mapping = mmap.mmap(-1, whole_pages)
        else:
            mapping = mmap.mmap(-1, whole_pages, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise DeviceError(
            f"The system would not give {size / 2**30:.1f} GiB of memory. Try a smaller model or --context."
        ) from error
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a kernel built without them
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(mapping, dtype=torch.uint8)[:size]


class Slabs:
    """Lays matrices end to end, so that those smaller than a huge page share one."""

    def __init__(self) -> None:
        self._rest = torch.empty(0, dtype=torch.uint8)

    def take(self, size: int) -> Tensor:
        if size > len(self._rest):
            self._rest = reserve(max(4 * size, _SLAB_BYTES) if size < _SLAB_BYTES else size)
        taken, self._rest = self._rest[:size], self._rest[-(-size // _LINE_BYTES) * _LINE_BYTES :]
        return taken
