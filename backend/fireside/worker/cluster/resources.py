"""What each replica asks of the cluster, and whether the cluster has it. No Ray here."""

from collections.abc import Sequence
from typing import NamedTuple

from fireside.errors import DeviceError, OptionError
from fireside.options import ModelOptions


class Resources(NamedTuple):
    """What a machine has, or what one process of a replica takes."""

    cpus: int
    gpus: int

    def __str__(self) -> str:
        return f"{_count(self.cpus, 'CPU')} and {_count(self.gpus, 'GPU')}"


def choose_bundle(options: ModelOptions, machines: Sequence[Resources]) -> Resources:
    """For each process. On CPUs, the default is an equal part of the whole cluster."""
    processes = options.replicas * options.tensor_parallel
    gpus = _gpus_of_a_process(options, any(machine.gpus for machine in machines))
    widest = max((machine.cpus for machine in machines), default=1)
    for cpus in [options.threads] if options.threads else [1] if gpus else range(max(widest, 1), 0, -1):
        bundle = Resources(cpus, gpus)
        if sum(_bundles_that_fit(machine, bundle) for machine in machines) >= processes:
            return bundle
    raise shortage(options, bundle, machines, "the Ray cluster has only")


def shortage(options: ModelOptions, bundle: Resources, machines: Sequence[Resources], finding: str) -> DeviceError:
    listed = "; ".join(map(str, machines[:8])) + "; and more" * (len(machines) > 8)
    each = f"{options.tensor_parallel} ranks with {bundle}" if options.tensor_parallel > 1 else bundle
    return DeviceError(
        f"Fireside asked for {_count(options.replicas, 'replica')}, each of {each}, but {finding} "
        f"{_count(len(machines), 'machine')}, with {listed}. Ask for less with --replicas, "
        "--tensor-parallel or --threads, end other jobs, or add machines."
    )


def _gpus_of_a_process(options: ModelOptions, cluster_has_gpus: bool) -> int:
    if options.device not in ("auto", "cpu", "cuda"):
        raise OptionError("On a cluster, Ray chooses which GPUs to use. Give --device auto, cpu or cuda.")
    if options.device == "cpu":
        return 0
    if options.gpu_split:
        return len(options.gpu_split) if options.tensor_parallel == 1 else 1
    return int(cluster_has_gpus or options.device == "cuda")


def _bundles_that_fit(machine: Resources, bundle: Resources) -> int:
    return min(has // needs for has, needs in zip(machine, bundle, strict=True) if needs)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
