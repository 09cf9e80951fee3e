"""Chooses the device and the kernels for it."""

import re
from typing import Any

import torch

from fireside.errors import DeviceError, OptionError
from fireside.host_memory import free_host_bytes
from fireside.kernels.interface import Kernels
from fireside.kernels.reference import ReferenceKernels


def select_kernels(device_name: str, kernels: str, threads: int | None) -> tuple[Kernels[Any], tuple[str, ...]]:
    """The kernels, and a note for the user if they are the slow fallback."""
    device = _find_device(device_name)
    if kernels == "reference":
        if threads:
            torch.set_num_threads(threads)
        return ReferenceKernels(device), ()
    try:
        if device.type == "cuda":
            from fireside.kernels.cuda import CudaKernels

            return CudaKernels(device), ()
        from fireside.kernels.cpu import CpuKernels

        return CpuKernels(threads), ()
    except DeviceError as error:
        return ReferenceKernels(device), (f"Running on plain PyTorch, which is many times slower. {error}",)


def free_bytes(device: torch.device) -> int:
    """Memory that could be taken on the device now."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    return free_host_bytes()


def _find_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda:0" if gpus else "cpu")
    present = ", ".join(["cpu", *(f"cuda:{index}" for index in range(gpus))])
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise OptionError(f"Unknown device {name!r}. Choose from auto, {present}.")
    index = int(match[1] or 0)
    if index >= gpus:
        raise DeviceError(f"There is no device {name} here. Choose from {present}.")
    return torch.device("cuda", index)
