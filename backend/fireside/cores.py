"""How many threads to run by default."""

import math
import os
import subprocess
import sys
from pathlib import Path

import psutil


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that this process may use. A core's second hardware thread adds nothing to a matmul."""
    if sys.platform == "linux":
        cores = {_core_of(cpu, root) for cpu in os.sched_getaffinity(0)}
        return min([len(cores), *_quotas(root)])
    return _performance_cores() or psutil.cpu_count(logical=False) or 1


def _core_of(cpu: int, root: Path) -> str:
    return _read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)


def _quotas(root: Path) -> list[int]:
    """The cores' worth of time that each control group above this process allows."""
    groups = root / "sys/fs/cgroup"
    own = next((line[3:] for line in _read(root / "proc/self/cgroup").splitlines() if line.startswith("0::")), "/")
    path = Path(own.lstrip("/"))
    limits = [_read(groups / group / "cpu.max").split() for group in (path, *path.parents)]
    limits.append([_read(groups / "cpu/cpu.cfs_quota_us"), _read(groups / "cpu/cpu.cfs_period_us")])  # version 1
    return [math.ceil(int(limit[0]) / int(limit[1])) for limit in limits if limit and limit[0].isdigit()]


def _performance_cores() -> int:
    """On Apple silicon, where a task on an efficiency core would keep the others waiting; 0 elsewhere."""
    try:
        return int(subprocess.check_output(["sysctl", "-n", "hw.perflevel0.physicalcpu"], stderr=subprocess.DEVNULL))
    except (OSError, subprocess.CalledProcessError, ValueError):
        return 0


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
