"""Which devices the options ask for. No torch here."""

import re
from typing import NamedTuple

from fireside.errors import DeviceError, OptionError
from fireside.options import ModelOptions

GB = 10**9


class Candidate(NamedTuple):
    device: str  # "cpu" or "cuda:N"
    budget_bytes: int | None = None
    optional: bool = False  # it is left alone if those before it hold the model


def candidate_devices(options: ModelOptions, gpus: int) -> list[Candidate]:
    """One for each rank, or else those that may take layers, in order. After GPUs, the last is the CPU."""
    present = [f"cuda:{index}" for index in range(gpus)]
    names = [name.strip() for name in options.device.lower().split(",")]
    ranks, budgets = options.tensor_parallel, [int(size * GB) for size in options.gpu_split]
    is_open = names in (["auto"], ["cuda"])
    if not is_open:
        names = [_checked(name, present) for name in names]
    elif present or names == ["cuda"]:
        _checked("cuda", present)
        names = present[: ranks if ranks > 1 else len(budgets) or gpus]
    else:
        names = ["cpu"]

    named_gpus = [name for name in names if name != "cpu"]
    if ranks > 1:
        names = _one_for_each_rank(names, ranks)
    if budgets and len(budgets) != len(named_gpus):
        raise OptionError(
            f"--gpu-split has {len(budgets)} {'sizes' if budgets[1:] else 'size'}, but the GPUs to use are "
            f"{', '.join(named_gpus) or 'none'}. Give one size for each, or leave it out."
        )
    if not named_gpus:
        return [Candidate(name) for name in names]
    optional = is_open and not budgets and ranks == 1
    candidates = [
        Candidate(name, budgets[place] if budgets else None, optional) for place, name in enumerate(named_gpus)
    ]
    return candidates if ranks > 1 else [*candidates, Candidate("cpu", optional=True)]


def _checked(name: str, present: list[str]) -> str:
    if name == "cpu":
        return name
    choices = ", ".join(["cpu", *present])
    if not (match := re.fullmatch(r"cuda(?::(\d{1,6}))?", name, re.ASCII)):
        raise OptionError(f"Unknown device {name!r}. Choose from auto, {choices}.")
    if int(match[1] or 0) >= len(present):
        raise DeviceError(f"There is no device {name} here. Choose from {choices}.")
    return present[int(match[1] or 0)]


def _one_for_each_rank(names: list[str], ranks: int) -> list[str]:
    if names == ["cpu"]:
        return names * ranks
    if len(names) != ranks or 0 < names.count("cpu") < ranks:
        raise DeviceError(
            f"--tensor-parallel {ranks} needs {ranks} GPUs, but the devices to use are {', '.join(names)}. "
            "Make the two agree, or use --device cpu."
        )
    return names
