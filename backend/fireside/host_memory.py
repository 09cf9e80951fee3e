"""The computer's own memory. No torch here, so the web process may ask too."""

import contextlib
import ctypes
import sys
from pathlib import Path

import psutil

_CONTROL_GROUP = Path("/sys/fs/cgroup")
_M_ARENA_MAX = -8  # as in glibc's malloc.h


def free_host_bytes() -> int:
    """Inside a container this heeds its limit, which the system's own figure ignores."""
    available: int = psutil.virtual_memory().available
    try:
        used = dict(line.split() for line in (_CONTROL_GROUP / "memory.stat").read_text().splitlines())
        return min(available, int((_CONTROL_GROUP / "memory.max").read_text()) - int(used["anon"]))
    except (OSError, KeyError, ValueError):  # not in a container, or its limit reads "max"
        return available


def peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, and each stays as large as its largest request has been."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # other C libraries
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """glibc keeps what a large job has freed, which can come to a gigabyte, until it is told to let go."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # other C libraries
        ctypes.CDLL(None).malloc_trim(0)
