"""Downloads from Hugging Face, each in a child process, which is the one sure way to be able to cancel it."""

import threading
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from fireside.progress import Progress
from fireside.worker import protocol
from fireside.worker.child import Child


class Download(msgspec.Struct, frozen=True):
    model: str
    state: Literal["running", "done", "failed"] = "running"
    progress: Progress | None = None
    error: str | None = None


class Downloads:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._lock = threading.Lock()
        self._known: dict[str, tuple[Child, Download]] = {}

    def listed(self) -> list[Download]:
        with self._lock:
            return [download for _, download in self._known.values()]

    def start(self, model: str) -> None:
        with self._lock:
            if model in self._known and self._known[model][1].state == "running":
                return
            child = Child(protocol.Download(model))
            self._known[model] = child, Download(model)
        threading.Thread(target=self._follow, args=(model, child), name="download", daemon=True).start()
        self._on_change()

    def cancel(self, model: str) -> None:
        with self._lock:
            known = self._known.pop(model, None)
        if known:
            known[0].stop()
            self._on_change()

    def _follow(self, model: str, child: Child) -> None:
        for report in child.reports():
            match report:
                case protocol.Progressed(progress):
                    self._update(model, child, progress=progress)
                case protocol.Done():
                    self._update(model, child, state="done")
                    child.stop()
                case protocol.Refused(message):
                    self._update(model, child, state="failed", error=message)
                    child.stop()
        self._update(model, child, state="failed", error=f"The download {child.exit_reason()}.")

    def _update(self, model: str, child: Child, **changes: Any) -> None:
        """Ignored once the download has ended or been cancelled."""
        with self._lock:
            owner, download = self._known.get(model, (None, None))
            if owner is not child or not download or download.state != "running":
                return
            self._known[model] = child, msgspec.structs.replace(download, **changes)
        self._on_change()
