"""How much of the computer's own memory is free. No torch here, so the web process may ask too."""

from pathlib import Path

import psutil

_CONTROL_GROUP = Path("/sys/fs/cgroup")


def free_host_bytes() -> int:
    """Inside a container this heeds its limit, which the system's own figure ignores."""
    available: int = psutil.virtual_memory().available
    try:
        used = dict(line.split() for line in (_CONTROL_GROUP / "memory.stat").read_text().splitlines())
        return min(available, int((_CONTROL_GROUP / "memory.max").read_text()) - int(used["anon"]))
    except (OSError, KeyError, ValueError):  # not in a container, or its limit reads "max"
        return available
