"""Looks at the devices, for the planner."""

import socket
from collections.abc import Sequence
from typing import Any

import torch

from fireside.distributed.driver import Driver
from fireside.distributed.messages import Measure, Usage
from fireside.host_memory import free_host_bytes, peak_resident_bytes
from fireside.kernels.interface import Kernels
from fireside.placement.devices import Candidate
from fireside.placement.estimate import DeviceMemory


def measure(device: str) -> Usage:
    """The peak is what this process has allocated on a GPU, or has had resident on a CPU."""
    if device == "cpu":
        return Usage(socket.gethostname(), free_host_bytes(), peak_resident_bytes())
    try:
        torch.cuda.empty_cache()
        free_bytes = torch.cuda.mem_get_info(device)[0]
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        free_bytes = 0  # too full even to be asked
    card: Any = torch.cuda.get_device_properties(device)
    return Usage(str(card.uuid), free_bytes, torch.cuda.max_memory_allocated(device))


def measure_all(devices: Sequence[str], driver: Driver | None) -> list[Usage]:
    """With a driver there is a device for each rank, and each measures its own."""
    if not driver:
        return [measure(device) for device in devices]
    driver.send_each([Measure(device) for device in devices[1:]])
    return [measure(devices[0]), *driver.receive(Usage)]


def device_memory(candidate: Candidate, free_bytes: int, kernels: Kernels[Any]) -> DeviceMemory:
    reference = kernels.name == "reference"
    return DeviceMemory(
        candidate.device, free_bytes, candidate.budget_bytes, candidate.optional, kernels.page_bytes, reference
    )


def free_for_each(usages: Sequence[Usage]) -> list[int]:
    """Those who share a device share its memory evenly."""
    return [usage.free_bytes // sum(other.place == usage.place for other in usages) for usage in usages]
