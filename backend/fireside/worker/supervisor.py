"""Keeps one engine process running the wanted model: loads, switches, falls back and restarts."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from fireside.engine.kv_cache.page_files import PageFiles
from fireside.engine.messages import Status
from fireside.errors import FiresideError
from fireside.loader.info import ModelInfo
from fireside.options import ModelOptions
from fireside.progress import Progress
from fireside.worker.backoff import Backoff
from fireside.worker.child import Child
from fireside.worker.protocol import Downloaded, Forget, Load, Progressed, Ready, Refused, Report, Resize
from fireside.worker.remote import RemoteModel


class Choice(msgspec.Struct, frozen=True):
    model: str
    options: ModelOptions

    def differs_only_in_size(self, other: "Choice") -> bool:
        resized = replace(other.options, context=self.options.context, prefill_chunk=self.options.prefill_chunk)
        # Only a full load works out the default context.
        return self == Choice(other.model, resized) and bool(self.options.context or not other.options.context)


class State(msgspec.Struct, frozen=True):
    """Replaced whole at each change, so that any thread may read it."""

    choice: Choice | None = None
    model: RemoteModel | None = None  # once it is ready
    progress: Progress | None = None
    error: str | None = None
    engine: Status | None = None

    @property
    def phase(self) -> Literal["none", "loading", "ready"]:
        return "ready" if self.model else "loading" if self.choice else "none"


class Supervisor:
    """One thread starts each child and listens to it, so the next never starts before the last has freed its memory.

    Other threads say what is wanted, and stop the child that is no longer it.
    """

    def __init__(
        self,
        cache_folder: Path,
        on_change: Callable[[], None],
        on_ready: Callable[[Choice, RemoteModel], None],
        on_forgotten: Callable[[list[str]], None],
    ) -> None:
        """The callbacks run on whichever thread caused them, and must not call back in."""
        self.state = State()
        self._on_change, self._on_ready, self._on_forgotten = on_change, on_ready, on_forgotten
        self._cache_folder = cache_folder
        self._changed = threading.Condition()
        self._child: Child | None = None  # None once it has been dismissed
        self._model: RemoteModel | None = None  # the child's; unlike the state's, it stays through a resize
        self._working: Choice | None = None  # the last that loaded
        self._backoff = Backoff()
        self._start_after = 0.0
        self._closed = False
        self._thread = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
        self._thread.start()

    def load(self, choice: Choice) -> None:
        with self._changed:
            current = self.state.choice
            if choice == current and self._child:
                self._update(error=None)
                return
            if current and self._child and self.state.model and choice.differs_only_in_size(current):
                self._child.send(Resize(choice.options.context, choice.options.prefill_chunk))
            else:
                self._dismiss()
            self._backoff, self._start_after = Backoff(), 0.0
            self._update(choice=choice, model=None, progress=None, error=None)

    def unload(self) -> None:
        with self._changed:
            self._dismiss()
            self._working = None
            self._update(choice=None, error=None)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self.unload()
        self._thread.join()

    def wait_for_model(self, give_up: threading.Event | None = None) -> RemoteModel | None:
        """The model, as soon as none is loading."""
        with self._changed:
            while self.state.phase == "loading" and not (give_up and give_up.is_set()):
                self._changed.wait(0.1)
            return self.state.model

    def forget(self, conversations: list[str]) -> None:
        """Delete their cached pages, unless a model is loading. `on_forgotten` tells when an engine has done so."""
        state = self.state
        if state.model:
            state.model.forget(conversations)
        elif conversations and not state.choice:
            PageFiles(self._cache_folder).forget(*conversations)

    def resident_bytes(self) -> int:
        child = self._child
        return child.resident_bytes() if child else 0

    def _supervise(self) -> None:
        while child := self._start_next():
            for report in child.reports():
                self._handle_report(child, report)
            with self._changed:
                if child is self._child:
                    self._recover(f"The model's process {child.exit_reason()}.")

    def _start_next(self) -> Child | None:
        with self._changed:
            while not self._closed:
                choice, delay = self.state.choice, self._start_after - time.monotonic()
                if not choice or delay > 0:
                    self._changed.wait(delay if choice else None)
                    continue
                try:
                    self._child = Child(Load(choice.model, choice.options, str(self._cache_folder)))
                    return self._child
                except OSError as error:
                    self._recover(f"The model's process could not start ({error}). Mend that, and load it again.")
                except UnicodeError:
                    self._recover("The path of the model or of the data folder is not valid UTF-8. Rename it.")
            return None

    def _handle_report(self, child: Child, report: Report) -> None:
        model = self._model
        match report:
            case Ready(info):
                self._welcome(child, info)
            case Forget(conversations):
                self._on_forgotten(conversations)
            case Progressed() | Status() | Refused() | Downloaded():
                with self._changed:
                    if child is self._child:
                        self._note(report)
            case _ if model:
                model.deliver(report)

    def _note(self, report: Report) -> None:
        match report:
            case Progressed(progress):
                self._update(progress=progress)
            case Status(replicas=replicas) if replicas and all(replica.state != "ready" for replica in replicas):
                self._recover(f"No replica is left. {replicas[0].error}")
            case Status():
                self._update(engine=report)
            case Refused(message) if self._model:  # a resize, which leaves the engine as it was
                self._update(choice=self._working, model=self._model, error=message)
            case Refused(message):
                self._recover(message)

    def _welcome(self, child: Child, info: ModelInfo) -> None:
        choice = self.state.choice
        if not choice:
            return
        try:
            model = self._model or RemoteModel(child, info, choice.options.prompt_format)
        except FiresideError as error:
            self._handle_report(child, Refused(str(error)))
            return
        with self._changed:
            if child is not self._child:
                return
            model.info = info
            # The reason for falling back stays on show. A death does not, once it is mended.
            error_shown = None if self._backoff.failures else self.state.error
            self._backoff.note_ready()
            self._model, self._working = model, choice
            self._on_ready(choice, model)
            self._update(model=model, progress=None, error=error_shown)

    def _recover(self, error: str) -> None:
        """The child has failed: go back to the last model that worked, if there is one."""
        self._dismiss()
        if self.state.choice == self._working:
            self._start_after = time.monotonic() + self._backoff.note_failure()
        self._update(choice=self._working, error=error)

    def _dismiss(self) -> None:
        if self._model:
            self._model.abandon()
        if self._child:
            self._child.stop()
        self._child = self._model = None
        self.state = replace(self.state, model=None, progress=None, engine=None)

    def _update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self._changed.notify_all()
        self._on_change()
