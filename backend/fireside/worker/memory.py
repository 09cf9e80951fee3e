"""The memory that a model would take, and what there is on each device."""

import math

from fireside.errors import FiresideError
from fireside.gpus import visible_gpus
from fireside.host_memory import free_host_bytes
from fireside.placement.devices import candidate_devices
from fireside.worker.choice import Choice
from fireside.worker.switching import Need

PROCESS_BYTES = 600 * 10**6  # about what torch takes of the host's memory, and CUDA of a GPU's
EVERYTHING = Need((), math.inf)


def need_of(choice: Choice) -> Need:
    """On the devices where it would run alone: beside others, it is not to spill to the CPU or lose context."""
    from fireside.loader.estimating import estimate  # slow to import

    if choice.options.ray:  # only the cluster knows what it has room for
        return EVERYTHING
    free = free_bytes()
    try:
        devices = [candidate.device for candidate in candidate_devices(choice.options, len(free) - 1)]
        model_bytes = estimate(choice.model, choice.options, free).needs_bytes
    except FiresideError:  # loading will say why
        return EVERYTHING
    gpus = tuple(device for device in dict.fromkeys(devices) if device != "cpu")
    return Need(gpus or ("cpu",), model_bytes + choice.options.tensor_parallel * PROCESS_BYTES)


def free_bytes() -> dict[str, int]:
    return {f"cuda:{index}": gpu.free_bytes for index, gpu in enumerate(visible_gpus())} | {"cpu": free_host_bytes()}
