"""The NVIDIA cards as their driver reports them, without loading CUDA."""

import os
from contextlib import ExitStack, suppress
from typing import NamedTuple

import pynvml


class Gpu(NamedTuple):
    name: str
    uuid: str
    total_bytes: int
    free_bytes: int
    driver: str
    bandwidth: int | None = None  # of its memory as rated, in bytes a second


def list_gpus() -> list[Gpu]:
    with suppress(pynvml.NVMLError), ExitStack() as stack:  # as when there is no driver
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        driver, gpus = pynvml.nvmlSystemGetDriverVersion(), []
        for card in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
            name, uuid = pynvml.nvmlDeviceGetName(card), pynvml.nvmlDeviceGetUUID(card)
            memory = pynvml.nvmlDeviceGetMemoryInfo(card)
            gpus.append(Gpu(name, uuid, memory.total, memory.free, driver, _bandwidth(card)))
        return gpus
    return []


def _bandwidth(card: object) -> int | None:
    """The clock is in MHz, and each of its cycles makes two transfers."""
    with suppress(pynvml.NVMLError):
        clock = pynvml.nvmlDeviceGetMaxClockInfo(card, pynvml.NVML_CLOCK_MEM)
        return int(2 * clock * 10**6 * pynvml.nvmlDeviceGetMemoryBusWidth(card) // 8) or None
    return None


def visible_gpus() -> list[Gpu]:
    """In CUDA's order. The driver itself ignores CUDA_VISIBLE_DEVICES."""
    gpus = list_gpus()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    names = filter(None, map(str.strip, visible.split(",")))
    return [gpu for name in names for index, gpu in enumerate(gpus) if name == str(index) or gpu.uuid.startswith(name)]
