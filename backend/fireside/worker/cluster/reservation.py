"""Reserves room on the cluster: a placement group for each replica, with a bundle for each of its processes."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from fireside.options import ModelOptions
from fireside.worker.cluster.resources import Resources, choose_bundle, shortage

RESERVE_SECONDS = 8  # a job that has just ended gives its room back well within this


@contextmanager
def reserved(options: ModelOptions) -> Iterator[list[PlacementGroup]]:
    machines = [_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    bundle = choose_bundle(options, machines)
    spec = {name: float(count) for name, count in (("CPU", bundle.cpus), ("GPU", bundle.gpus)) if count}
    with ExitStack() as held:
        groups = []
        for _ in range(options.replicas):
            groups.append(placement_group([spec] * options.tensor_parallel, strategy="PACK"))
            held.callback(remove_placement_group, groups[-1])
        deadline = time.monotonic() + RESERVE_SECONDS
        granted = sum(group.wait(max(deadline - time.monotonic(), 0.1)) for group in groups)
        if granted < len(groups):
            raise shortage(options, bundle, machines, f"other jobs leave room for {granted}. The Ray cluster has")
        yield groups


def _resources(resources: Mapping[str, float]) -> Resources:
    return Resources(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
