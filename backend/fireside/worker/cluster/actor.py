"""What runs on the cluster's machines: the same host that a local child process runs."""

from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import ray
from ray.util.placement_group import PlacementGroup

from fireside.worker import protocol
from fireside.worker.cluster.followers import RayLauncher
from fireside.worker.cluster.starting import Greeting
from fireside.worker.cluster.text_files import read_text_files
from fireside.worker.host import Host

if TYPE_CHECKING:
    from fireside.engine.sampling.noise import Floats

# Threads for the calls that wait, so that commands keep their order and are never held up.
CONCURRENCY_GROUPS = {"reports": 1, "logits": 4}


class Actor:
    def __init__(self, group: PlacementGroup) -> None:
        self._host = Host(RayLauncher(group))

    def greet(self, greeting: Greeting) -> str:
        return greeting.accept()

    def cores_among(self, cpus: int) -> int:
        """Ray's CPUs are hardware threads, and a core's second adds nothing to a matmul."""
        return max(cpus * (psutil.cpu_count(logical=False) or 1) // (psutil.cpu_count() or 1), 1)

    def obey(self, command: protocol.Command) -> None:
        self._host.obey(command)

    @ray.method(concurrency_group="reports")
    def next_reports(self) -> list[protocol.Report]:
        return self._host.next_reports()

    @ray.method(concurrency_group="logits")
    def logits(self, tokens: list[int], adapter: str | None) -> "Floats":
        assert self._host.engine
        return self._host.engine.logits(tokens, adapter)

    def text_files(self, home: str) -> dict[str, bytes]:
        return read_text_files(Path(home))
