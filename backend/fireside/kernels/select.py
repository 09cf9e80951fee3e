"""Chooses the kernels for a device."""

from typing import TYPE_CHECKING, Any

import torch

from fireside.errors import DeviceError
from fireside.gpus import visible_gpus
from fireside.kernels.interface import Kernels
from fireside.kernels.reference import ReferenceKernels

if TYPE_CHECKING:
    from fireside.kernels.offload.backend import OffloadKernels


def unusable_card_note() -> str | None:
    """With a build for the CPU, or for a newer CUDA than the driver's, PyTorch sees no card."""
    if torch.cuda.is_available() or not (gpus := visible_gpus()):
        return None
    return (
        f"PyTorch {torch.__version__} cannot use the {gpus[0].name} with driver {gpus[0].driver}. "
        "In a checkout, delete .venv and start again. Otherwise, install with `uv tool install --torch-backend auto`."
    )


def select_kernels(device_name: str, kernels: str, threads: int | None) -> tuple[Kernels[Any], tuple[str, ...]]:
    """The kernels, and a note for the user if they are the slow fallback."""
    device = torch.device(device_name)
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


def offload_kernels(device: torch.device, host: Any, hot_experts: int) -> "OffloadKernels":
    """For a GPU whose layers keep weights in RAM. It and the `host` have compiled kernels."""
    from fireside.kernels.offload.backend import OffloadKernels

    return OffloadKernels(device, host, hot_experts)
