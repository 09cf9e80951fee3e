"""The NVIDIA cards as their driver reports them, without loading CUDA."""

import os
from contextlib import ExitStack, suppress
from typing import NamedTuple

import pynvml


class Gpu(NamedTuple):
    name: str
    uuid: str
    total_bytes: int  # both are 0 if the driver does not say
    free_bytes: int
    driver: str
    bandwidth: int | None = None  # of its memory as rated, in bytes a second


def list_gpus() -> list[Gpu]:
    with suppress(pynvml.NVMLError), ExitStack() as stack:  # as when there is no driver
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        driver = pynvml.nvmlSystemGetDriverVersion()
        return [_describe(index, driver) for index in range(pynvml.nvmlDeviceGetCount())]
    return []


def _describe(index: int, driver: str) -> Gpu:
    """A card that refuses a query is still listed, or those after it would get the wrong numbers."""
    name, uuid, total, free, bandwidth = f"GPU {index}", "", 0, 0, None
    with suppress(pynvml.NVMLError):
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        with suppress(pynvml.NVMLError):
            name = pynvml.nvmlDeviceGetName(card)
        with suppress(pynvml.NVMLError):
            uuid = pynvml.nvmlDeviceGetUUID(card)
        with suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(card)
            total, free = memory.total, memory.free
        bandwidth = _bandwidth(card)
    return Gpu(name, uuid, total, free, driver, bandwidth)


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
