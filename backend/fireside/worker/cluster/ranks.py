"""The other ranks of a tensor-parallel replica, which its driver starts in the rest of their placement group."""

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup

from fireside.worker.cluster.launch import Handshake, start_actor


class RayLauncher:
    """See `fireside.distributed.launching.Launcher`."""

    shares_devices = False

    def __init__(self, group: PlacementGroup) -> None:
        self.host: str = ray.util.get_node_ip_address()
        self._group = group

    def start(self, rank: int, rendezvous: str) -> "_Process":
        return _Process(self._group, rank, rendezvous)


class RankWorker:
    def run(self, handshake: Handshake, rendezvous: str) -> None:
        handshake.accept()
        # Late, as the driver imports this file and needs no torch.
        from fireside.worker.tensor_parallel import run_worker

        run_worker(rendezvous)


class _Process:
    def __init__(self, group: PlacementGroup, rank: int, rendezvous: str) -> None:
        self._actor = start_actor(RankWorker, group, rank)
        self._ending = self._actor.run.remote(Handshake.from_here(), rendezvous)

    def exit_reason(self) -> str | None:
        ended, _ = ray.wait([self._ending], timeout=0)
        try:
            ray.get(ended)
        except RayTaskError as error:
            return f"failed ({error.cause})"
        except RayError:
            return "died, or its machine left the cluster"
        return None

    def stop(self) -> None:
        ray.kill(self._actor)
