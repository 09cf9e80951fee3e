"""How the CPU backend finds its library, and what it takes from the machine."""

import gc
import os
import sys
import time

import psutil
import pytest
import torch

from fireside.cores import usable_cores
from fireside.errors import DeviceError, OptionError
from fireside.kernels.cpu import CpuKernels
from fireside.kernels.select import select_kernels
from tests.kernels.cases import quantized_weight

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads what only Linux tells")


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_a_path_can_be_forced(monkeypatch):
    monkeypatch.setenv("FIRESIDE_INSTRUCTION_SET", "portable")
    assert CpuKernels(1).description == "portable C++, 1 thread"
    monkeypatch.setenv("FIRESIDE_INSTRUCTION_SET", "mmx")
    with pytest.raises(OptionError, match=r"no instruction set 'mmx'.*portable"):
        CpuKernels(1)


def test_without_a_library_that_loads_the_fallback_says_why(monkeypatch, tmp_path):
    monkeypatch.setattr("fireside.kernels.cpu.__path__", [str(tmp_path)])
    kernels, (note,) = select_kernels("cpu", "auto", None)
    assert kernels.name == "reference"
    assert "Install Fireside again" in note

    (tmp_path / "libfireside_portable.so").write_bytes(b"not a library")
    with pytest.raises(DeviceError, match="Install Fireside again"):
        CpuKernels(1)


@linux_only
def test_threads_sleep_when_idle_and_end_with_the_kernels():
    before = thread_ids()
    kernels = CpuKernels(4)
    workers = thread_ids() - before
    assert len(workers) == 3
    kernels.linear(torch.randn(20, 64), kernels.pack(quantized_weight(512, 64)), torch.empty(20, 512))
    assert eventually(lambda: all(psutil.Process(worker).status() == psutil.STATUS_SLEEPING for worker in workers))
    del kernels
    gc.collect()
    assert eventually(lambda: not workers & thread_ids())


def test_the_cache_takes_memory_only_as_it_is_used():
    kernels, process = CpuKernels(1), psutil.Process()
    before = process.memory_info().rss
    cache = kernels.new_cache(4, 2048, 8, 128, 16)
    cache[:, 0] = 0
    assert cache.nbytes > 2**30
    assert process.memory_info().rss - before < 2**25


@linux_only
@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}, 4),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"sys/fs/cgroup/cpu.max": "10000 100000"}, 1),
        ({"proc/self/cgroup": "0::/outer/inner", "sys/fs/cgroup/outer/cpu.max": "200000 100000"}, 2),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "500000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 5),
    ],
)
def test_the_default_is_the_physical_cores_that_may_be_used(monkeypatch, tmp_path, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _pid: set(range(8)))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores
