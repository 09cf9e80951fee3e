"""One child process with one model, from its check to its exit."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Literal, Protocol

from fireside.engine_api.messages import Event, Status
from fireside.errors import FiresideError
from fireside.loader.info import ModelInfo
from fireside.progress import Progress
from fireside.worker.child import Child
from fireside.worker.choice import Choice, ModelSettings
from fireside.worker.memory import EVERYTHING, need_of
from fireside.worker.protocol import Check, Done, Forget, Load, Progressed, Ready, Refused, Report, Resize
from fireside.worker.remote import RemoteModel
from fireside.worker.switching import Asker

Stage = Literal["checking", "checked", "loading", "ready", "resizing", "stopping"]


class Owner(Protocol):
    """`changed` guards the process's fields, and is held during the calls that follow."""

    changed: threading.Condition
    cache_folder: Path
    settings_of: Callable[[str], ModelSettings]

    def note_change(self) -> None: ...
    def note_failure(self, process: "EngineProcess", choice: Choice, error: str) -> None: ...
    def note_exit(self, process: "EngineProcess") -> None: ...


class EngineProcess:
    def __init__(self, owner: Owner, choice: Choice, *, checks_first: bool) -> None:
        """A check fetches the model and finds most faults while others still have the memory."""
        self.choice = self.awaited = choice  # they differ during a resize
        self.stage: Stage = "checking" if checks_first else "loading"
        self.need = EVERYTHING
        self.model: RemoteModel | None = None
        self.progress: Progress | None = None
        self.status: Status | None = None
        self.load_began = None if checks_first else time.monotonic()
        self.loaded_at = self.load_seconds = 0.0
        self.used_at: dict[Asker, float] = {}
        self._owner = owner
        self._load = Load(choice.model, choice.options, str(owner.cache_folder))
        self._settled = threading.Event()  # it is ready, or has exited
        self._has_exited = False
        self._forgotten = SimpleQueue[bool]()
        self._child = Child(Check(choice.model, choice.options) if checks_first else self._load)
        threading.Thread(target=self._listen, name="engine reports", daemon=True).start()

    @property
    def is_loaded(self) -> bool:
        return self.stage in ("ready", "resizing")

    def load(self) -> None:
        self.stage, self.load_began = "loading", time.monotonic()
        self._child.send(self._load)

    def resize(self, choice: Choice) -> None:
        assert self.model
        self.stage, self.awaited = "resizing", choice
        self.model.sized.clear()
        self._child.send(Resize(choice.options.context, choice.options.prefill_chunk))

    def stop(self) -> None:
        if self.stage != "stopping":
            self.stage, self.progress, self.status = "stopping", None, None
            if self.model:
                self.model.abandon()
            self._child.stop()

    def forget(self, owners: list[str]) -> bool:
        """Waits, without the lock, until it has deleted their pages. False if it has exited instead."""
        self._settled.wait()
        if self._has_exited:
            return False
        self._child.send(Forget(owners))
        return self._forgotten.get()

    def resident_bytes(self) -> int:
        return self._child.resident_bytes()

    def footprint(self) -> dict[str, int]:
        """Bytes on each device here. A CPU takes the cache's memory as it is used, so its plan may be the larger."""
        planned = Counter[str]()
        for placement in self.model.info.plan.placements if self.model and not self.choice.options.ray else ():
            planned[placement.device] += placement.total_bytes
        return {**planned, "cpu": max(planned["cpu"], self.resident_bytes())}

    def _listen(self) -> None:
        for report in self._child.reports():
            match report:
                case Ready(info):
                    self._on_ready(info)
                case Forget():
                    self._forgotten.put(True)
                case Done():
                    self.need = need_of(self.choice)  # slow, so outside the lock
                    self._on_report(report)
                case Progressed() | Status() | Refused():
                    self._on_report(report)
                case _ if self.model and isinstance(report, Event):
                    self.model.deliver(report)
        with self._owner.changed:
            self._fail(f"The model's process {self._child.exit_reason()}.")
            self._owner.note_exit(self)
        self._has_exited = True
        self._settled.set()
        self._forgotten.put(False)

    def _on_report(self, report: Report) -> None:
        with self._owner.changed:
            match report:
                case _ if self.stage == "stopping":
                    pass
                case Progressed(progress):
                    self.progress = progress
                case Done():
                    self.stage = "checked"
                case Status(replicas=replicas) if replicas and all(replica.state != "ready" for replica in replicas):
                    self._fail(f"No replica is left. {replicas[0].error}")
                case Status():
                    self.status = report
                case Refused(message) if self.model:  # a resize, which changed nothing
                    refused, self.awaited, self.stage = self.awaited, self.choice, "ready"
                    self.model.sized.set()
                    self._owner.note_failure(self, refused, message)
                case Refused(message):
                    self._fail(message)
            self._owner.note_change()

    def _on_ready(self, info: ModelInfo) -> None:
        model, settings_of = self.model, self._owner.settings_of
        try:  # slow, so outside the lock
            model = model or RemoteModel(self._child, info, self.choice, settings_of(self.choice.model))
        except FiresideError as error:
            self._on_report(Refused(str(error)))
            return
        with self._owner.changed:
            if self.stage == "loading" and self.load_began:
                self.loaded_at = time.monotonic()
                self.load_seconds = self.loaded_at - self.load_began
            if self.stage != "stopping":
                self.model, self.choice, self.stage, self.progress = model, self.awaited, "ready", None
                model.info = info
                model.sized.set()
                self._settled.set()
                self._owner.note_change()

    def _fail(self, error: str) -> None:
        if self.stage != "stopping":
            self.stop()
            self._owner.note_failure(self, self.awaited, error)
