"""This end of one replica, from its start to its death. Its successor is another object."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import ray
from msgspec.structs import replace
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup

from fireside.engine_api.messages import Event, Failed, Finished, GenerationRequest, Priority, Status
from fireside.errors import FiresideError
from fireside.loader.info import ModelInfo
from fireside.options import ModelOptions
from fireside.progress import OnProgress
from fireside.worker.cluster.actor import CONCURRENCY_GROUPS, Actor
from fireside.worker.cluster.launch import Handshake, start_actor
from fireside.worker.protocol import Cancel, Forget, Load, Progressed, Ready, Refused, Report, Resize

ENDING_SECONDS = 2
IDLE = Status(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


class ReplicaLostError(FiresideError):
    """It died, or was ended, before it had answered."""


class Replica:
    info: ModelInfo  # once it has loaded

    def __init__(self, group: PlacementGroup, on_change: Callable[[], None]) -> None:
        self.machine: str | None = None
        self.status = IDLE
        self.exit_reason: str | None = None
        self.ended = threading.Event()
        self._on_change = on_change
        self._bundle = group.bundle_specs[0]
        self._actor = start_actor(Actor, group, 0, group, concurrency_groups=CONCURRENCY_GROUPS)
        self._lock = threading.Condition()
        self._calls = 0  # that wait inside Ray
        self._open: dict[int, tuple[GenerationRequest, Callable[[Event], None]]] = {}
        self._asking = threading.Lock()
        self._answers = SimpleQueue[Ready | Refused | Forget | None]()

    @property
    def open_requests(self) -> int:
        """A prefetch gives way to everything, so it does not count."""
        with self._lock:
            return sum(request.priority != Priority.PREFETCH for request, _ in self._open.values())

    def load(self, model: str, options: ModelOptions, on_progress: OnProgress) -> None:
        self.machine = self.call("shake_hands", Handshake.from_here())
        self._on_change()
        if not self._bundle.get("GPU"):  # Ray only counts, so the replica must keep to its bundle itself
            threads = options.threads or self.call("physical_cores", int(self._bundle["CPU"]))
            options = replace(options, device="cpu", threads=threads)
        threading.Thread(target=self._listen, args=(on_progress,), name="replica", daemon=True).start()
        self.ask(Load(model, options, None))

    def submit(self, request: GenerationRequest, emit: Callable[[Event], None]) -> None:
        with self._lock:
            if self.exit_reason:
                emit(Failed(request.id, self.exit_reason, "lost"))
            else:
                self._open[request.id] = request, emit
                self._actor.handle.remote(request)

    def cancel(self, request_id: int) -> None:
        with self._lock:
            if request_id in self._open:
                self._actor.handle.remote(Cancel(request_id))

    def ask(self, command: Load | Resize | Forget) -> None:
        """Wait until it is done."""
        with self._asking:
            with self._lock:
                if not self.exit_reason:
                    self._actor.handle.remote(command)
            match None if self.exit_reason else self._answers.get():
                case Ready(info):
                    self.info = info
                case Refused(message):
                    raise FiresideError(f"On {self.machine}: {message}")
                case None:
                    raise ReplicaLostError(self.exit_reason)

    def call(self, method: str, *arguments: object) -> Any:
        """The result of a method of `Actor`."""
        with self._lock:
            if self.exit_reason:
                raise ReplicaLostError(self.exit_reason)
            result = getattr(self._actor, method).remote(*arguments)
            self._calls += 1
        try:
            return ray.get(result)
        except RayError as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, FiresideError):
                raise error.cause from None
            raise ReplicaLostError(self.exit_reason or self._describe(error)) from None
        finally:
            with self._lock:
                self._calls -= 1
                self._lock.notify_all()

    def end(self, cause: str) -> None:
        """Interrupt its requests and free its memory. The first cause stands."""
        with self._lock:
            if self.exit_reason:
                return
            self.exit_reason = cause
            while self._open:
                request, emit = self._open.popitem()[1]
                emit(Failed(request.id, cause, "lost"))
            ray.kill(self._actor)
            # Called once this process has left the cluster, Ray would start one of its own.
            self._lock.wait_for(lambda: not self._calls, ENDING_SECONDS)
        self._answers.put(None)
        self.ended.set()

    def _listen(self, on_progress: OnProgress) -> None:
        try:
            while True:
                for report in self.call("next_reports"):
                    self._handle_report(report, on_progress)
        except FiresideError as error:
            self.end(str(error))

    def _handle_report(self, report: Report, on_progress: OnProgress) -> None:
        match report:
            case Progressed(progress):
                on_progress(progress)
            case Ready() | Refused() | Forget():
                self._answers.put(report)
            case Status():
                self.status = report
                self._on_change()
            case _ if isinstance(report, Event):
                with self._lock:
                    if report.request in self._open:
                        self._open[report.request][1](report)
                        if isinstance(report, Finished | Failed):
                            del self._open[report.request]

    def _describe(self, error: RayError) -> str:
        if self.machine:
            return f"The replica on {self.machine} died, or its machine left the cluster. Ray's logs have the details."
        cause = str(error).strip().splitlines()[-1]
        return f"A replica could not start ({cause}). Install Fireside beside Ray on every machine."
