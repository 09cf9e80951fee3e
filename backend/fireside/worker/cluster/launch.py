"""Starts an actor in its place, and sees that its machine agrees with the one that asked."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from fireside import __version__
from fireside.errors import DeviceError


class Handshake(NamedTuple):
    version: str
    working_folder: str

    @classmethod
    def from_here(cls) -> "Handshake":
        return cls(__version__, str(Path.cwd()))

    def accept(self) -> str:
        """Called in the actor. Returns its machine's address."""
        machine: str = ray.util.get_node_ip_address()
        if self.version != __version__:
            raise DeviceError(f"{machine} has Fireside {__version__}, not {self.version}. Install the same on all.")
        with suppress(OSError):  # a relative path then means the same here, wherever the folders are alike
            os.chdir(self.working_folder)
        return machine


def start_actor(kind: type, group: PlacementGroup, rank: int, *arguments: object, **options: Any) -> Any:
    """Ray ends it if the process that started it ends."""
    bundle = group.bundle_specs[rank]
    actor_class: Any = ray.remote(num_cpus=bundle["CPU"], num_gpus=bundle.get("GPU", 0), **options)(kind)
    return actor_class.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank)).remote(*arguments)
