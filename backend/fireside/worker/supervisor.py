"""Keeps one engine process running the wanted model: loads, switches, falls back and restarts."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from fireside.engine.kv_cache.page_files import PageFiles
from fireside.engine_api.messages import Status
from fireside.errors import FiresideError
from fireside.loader.info import ModelInfo
from fireside.options import ModelOptions
from fireside.progress import Progress
from fireside.worker.backoff import Backoff
from fireside.worker.child import Child
from fireside.worker.protocol import (
    Check,
    Done,
    Embedded,
    Forget,
    Load,
    Progressed,
    Ready,
    Refused,
    Report,
    Resize,
    TooLong,
)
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

    choice: Choice | None = None  # what is wanted
    working: Choice | None = None  # the last that loaded
    model: RemoteModel | None = None  # `working`, while it runs; it goes on answering while another choice is checked
    progress: Progress | None = None
    error: str | None = None
    engine: Status | None = None

    @property
    def phase(self) -> Literal["none", "loading", "ready"]:
        return "none" if not self.choice else "ready" if self.model and self.choice == self.working else "loading"


class Supervisor:
    """Callers say what is wanted, a thread for each child hears its reports, and one thread takes the next step.

    A new model is fetched and checked in a child of its own while the old one serves. That child loads it only once
    every other has exited, and so freed its memory.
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
        self._children: set[Child] = set()  # all that have not exited
        self._engine: Child | None = None  # the one that has been told to load
        self._awaited: Choice | None = None  # what the engine's next Ready or Refused is about
        self._candidate: Child | None = None  # the one that checks the state's choice
        self._is_checked = False
        self._backoff = Backoff()
        self._start_after = 0.0
        self._closed = False
        self._thread = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
        self._thread.start()

    def load(self, choice: Choice) -> None:
        with self._changed:
            if choice != self.state.choice or not (self._engine or self._candidate):
                self._want(choice)
            self._update(error=None)

    def cancel_switch(self) -> None:
        """Keep the last model that loaded, or go back to it."""
        with self._changed:
            if self.state.choice != self.state.working:
                self._want(self.state.working)
            self._update(error=None)

    def unload(self) -> None:
        with self._changed:
            self._stop_engine()
            self._want(None)
            self._update(working=None, error=None)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self.unload()
        self._thread.join()

    def wait_for_model(self, give_up: threading.Event | None = None) -> RemoteModel | None:
        """The model, as soon as none is loading. A download is too long to wait for while the old one can answer."""
        with self._changed:
            while (state := self.state).phase == "loading" and not (give_up and give_up.is_set()):
                if state.model and state.progress and state.progress.stage == "downloading":
                    break
                self._changed.wait(0.1)
            return state.model

    def forget(self, conversations: list[str]) -> None:
        """Delete their cached pages, unless a model is loading. `on_forgotten` tells when an engine has done so."""
        state = self.state
        if state.model:
            state.model.forget(conversations)
        elif conversations and not state.choice:
            PageFiles(self._cache_folder).forget(*conversations)

    def resident_bytes(self) -> int:
        child = self._engine
        return child.resident_bytes() if child else 0

    def _supervise(self) -> None:
        with self._changed:
            while not self._closed or self._children:
                delay = self._start_after - time.monotonic()
                try:
                    if self.state.choice and self.state.phase == "loading" and delay <= 0:
                        self._advance(self.state.choice)
                except OSError as error:
                    self._fall_back(f"The model's process could not start ({error}). Mend that, and load it again.")
                except UnicodeError:
                    self._fall_back("The path of the model or of the data folder is not valid UTF-8. Rename it.")
                else:
                    self._changed.wait(delay if delay > 0 else None)

    def _advance(self, choice: Choice) -> None:
        if self._awaited or (self._candidate and not self._is_checked):
            return
        if self._engine and self.state.working and choice.differs_only_in_size(self.state.working):
            self._engine.send(Resize(choice.options.context, choice.options.prefill_chunk))
            self._awaited = choice
        elif self._engine and not self._candidate:
            self._candidate, self._is_checked = self._start(Check(choice.model, choice.options)), False
        elif self._engine:
            self._stop_engine()
            self._update()
        elif self._children <= {self._candidate}:
            load = Load(choice.model, choice.options, str(self._cache_folder))
            if self._candidate:
                self._candidate.send(load)
            self._engine, self._candidate, self._awaited = self._candidate or self._start(load), None, choice

    def _start(self, first: Check | Load) -> Child:
        child = Child(first)
        self._children.add(child)
        threading.Thread(target=self._listen, args=(child,), name="engine reports", daemon=True).start()
        return child

    def _listen(self, child: Child) -> None:
        model = None
        for report in child.reports():
            match report:
                case Ready(info):
                    model = self._on_loaded(child, info, model)
                case Forget(conversations):
                    self._on_forgotten(conversations)
                case Progressed() | Status() | Refused() | Done():
                    self._on_report(child, report)
                case Embedded() | TooLong():  # only the embedding model's child sends these
                    pass
                case _ if model:
                    model.deliver(report)
        with self._changed:
            self._children.remove(child)
            self._on_failure(child, f"The model's process {child.exit_reason()}.")
            self._changed.notify_all()

    def _on_report(self, child: Child, report: Report) -> None:
        with self._changed:
            match report:
                case _ if child not in (self._engine, self._candidate):
                    pass
                case Progressed(progress):
                    self._update(progress=progress)
                case Done():
                    self._is_checked = True
                    self._changed.notify_all()
                case Status(replicas=replicas) if replicas and all(replica.state != "ready" for replica in replicas):
                    self._on_failure(child, f"No replica is left. {replicas[0].error}")
                case Status():
                    self._update(engine=report)
                case Refused(message) if child is self._engine and self.state.model:  # a resize, which changed nothing
                    refused, self._awaited = self._awaited, None
                    self._update(
                        choice=self.state.working if self.state.choice == refused else self.state.choice, error=message
                    )
                case Refused(message):
                    self._on_failure(child, message)

    def _on_loaded(self, child: Child, info: ModelInfo, model: RemoteModel | None) -> RemoteModel | None:
        """`model` is the child's, if this is the answer to a resize."""
        with self._changed:
            choice = self._awaited
        if not choice:
            return model
        try:
            model = model or RemoteModel(child, info, choice.options.prompt_format)  # slow, so outside the lock
        except FiresideError as error:
            self._on_report(child, Refused(str(error)))
            return None
        with self._changed:
            if child is self._engine:
                model.info, self._awaited = info, None
                # The reason for falling back stays on show. A crash does not, once it is mended.
                error_shown = None if self._backoff.failures else self.state.error
                self._backoff.note_ready()
                self._on_ready(choice, model)
                self._update(working=choice, model=model, progress=None, error=error_shown)
        return model

    def _on_failure(self, child: Child, error: str) -> None:
        if child is self._candidate:
            self._fall_back(error)
        elif child is self._engine:
            self._stop_engine()
            if self._candidate:  # which was to replace it anyway
                self._update()
            else:
                self._fall_back(error)

    def _fall_back(self, error: str) -> None:
        """Go back to the last model that worked, if there is one."""
        if self.state.choice == self.state.working:
            self._start_after = time.monotonic() + self._backoff.note_failure()
        else:
            self._want(self.state.working)
        self._update(error=error)

    def _want(self, choice: Choice | None) -> None:
        """Drop the work that was under way for another choice."""
        if self._candidate:
            self._candidate.stop()
        if not self.state.model:
            self._stop_engine()
        self._candidate, self._backoff, self._start_after = None, Backoff(), 0.0
        self.state = replace(self.state, choice=choice, progress=None)

    def _stop_engine(self) -> None:
        if self.state.model:
            self.state.model.abandon()
        if self._engine:
            self._engine.stop()
        self._engine = self._awaited = None
        self.state = replace(self.state, model=None, progress=None, engine=None)

    def _update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self._changed.notify_all()
        self._on_change()
