"""What runs on the cluster's machines: the same host that a local child process runs."""

from pathlib import Path
from typing import TYPE_CHECKING

import psutil
import ray
from ray.util.placement_group import PlacementGroup

from fireside.options import ModelOptions
from fireside.progress import OnProgress
from fireside.worker import protocol
from fireside.worker.cluster.launch import Handshake
from fireside.worker.cluster.ranks import RayLauncher
from fireside.worker.cluster.tokenizer_files import read_tokenizer_files
from fireside.worker.host import Host

if TYPE_CHECKING:
    from fireside.engine.engine import Engine
    from fireside.engine.sampling.noise import Floats

# Threads for the calls that wait, so that commands keep their order and are never held up.
CONCURRENCY_GROUPS = {"reports": 1, "logits": 4}


class Actor:
    def __init__(self, group: PlacementGroup) -> None:
        self._launcher = RayLauncher(group)
        self._host = Host(self._open_engine)

    def shake_hands(self, handshake: Handshake) -> str:
        return handshake.accept()

    def physical_cores(self, cpus: int) -> int:
        """Ray's CPUs are hardware threads, and a core's second adds nothing to a matmul."""
        return max(cpus * (psutil.cpu_count(logical=False) or 1) // (psutil.cpu_count() or 1), 1)

    def handle(self, command: protocol.EngineCommand) -> None:
        self._host.handle(command)

    @ray.method(concurrency_group="reports")
    def next_reports(self) -> list[protocol.Report]:
        return self._host.next_reports()

    @ray.method(concurrency_group="logits")
    def logits(self, tokens: list[int], adapter: str | None) -> "Floats":
        return self._engine.logits(tokens, adapter)

    def tokenizer_files(self, home: str) -> dict[str, bytes]:
        return read_tokenizer_files(Path(home))

    def _open_engine(self, model: str, options: ModelOptions, on_progress: OnProgress, *_: object) -> "Engine":
        # Late, as the web server's child imports this file and needs no torch.
        from fireside.engine.engine import Engine

        self._engine = Engine(model, options, on_progress, None, self._launcher)
        return self._engine
