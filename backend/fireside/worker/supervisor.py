"""Keeps an engine process for each model that is wanted: loads, switches, falls back, restarts and unloads."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from fireside.engine_api.messages import add_up
from fireside.errors import ModelError
from fireside.worker.backoff import Backoff
from fireside.worker.choice import Choice, ModelSettings
from fireside.worker.engine_process import EngineProcess
from fireside.worker.forgetting import Forgetter
from fireside.worker.memory import EVERYTHING, free_bytes
from fireside.worker.remote import RemoteModel
from fireside.worker.state import ModelState, Presence, State
from fireside.worker.switching import Asker, Resident, plan_switch

MOST_MODELS = 3

_CANNOT_START = "The model's process could not start ({}). Mend that, and load it again."
_NOT_TEXT = "The path of the model or of the data folder is not valid UTF-8. Rename it."


class Hooks(NamedTuple):
    """They run on whichever thread caused them, and may call `forget` but nothing else."""

    on_change: Callable[[], None] = lambda: None
    on_current: Callable[[Choice], None] = lambda _: None  # the owner's choice has loaded
    on_loaded: Callable[[], None] = lambda: None  # any model has, or has been resized
    on_forgotten: Callable[[list[str]], None] = lambda _: None
    settings_of: Callable[[str], ModelSettings] = lambda _: ModelSettings()


@dataclass(eq=False)
class _Claim:
    choice: Choice | None  # None follows the current model
    asker: Asker
    since: float = field(default_factory=time.monotonic)
    is_waiting: bool = True
    process: EngineProcess | None = None
    error: str | None = None


class _Demand(NamedTuple):
    asker: Asker
    since: float
    choice: Choice


class Supervisor:
    """Callers say what they want, a thread for each child hears its reports, and one thread takes the next step.

    A model is fetched and checked in a child of its own while the others serve. That child loads it only once those
    that make room for it have exited, and so freed their memory. `switching.py` says which they are.
    """

    def __init__(self, cache_folder: Path, hooks: Hooks, most_models: int = MOST_MODELS) -> None:
        self.state = State()
        self.changed = threading.Condition()
        self.cache_folder, self.settings_of = cache_folder, hooks.settings_of
        self._hooks, self._most_models = hooks, most_models
        self._processes: tuple[EngineProcess, ...] = ()  # all that have not exited
        self._claims: list[_Claim] = []
        self._leaving: dict[EngineProcess, Asker] = {}  # for whom; they start no more replies but a higher asker's
        self._named: set[EngineProcess] = set()  # asked for by name, so not only there as the current model
        self._past: dict[str, ModelState] = {}  # each model's latest load or failure, as it shows when unloaded
        self._wanted: Choice | None = None
        self._working: Choice | None = None
        self._is_due = False  # `_wanted` is to be loaded even if no request waits for it
        self._error: str | None = None
        self._last_beside_others: EngineProcess | None = None  # the last that was told to load beside others
        self._backoff, self._start_after = Backoff(), 0.0
        self._needs_all_memory: set[Choice] = set()  # that failed beside others, and so get all the memory next time
        self._closed = self._has_changed = False
        self._forgetter = Forgetter(cache_folder, self._engines, hooks.on_forgotten)
        self._thread = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
        self._thread.start()

    def load(self, choice: Choice) -> None:
        """Make it the current model, which answers whatever names no other."""
        with self.changed:
            if choice != self._wanted or not self._process_of(choice):
                self._want(choice)
            self._error = None
            self.note_change()

    def cancel_switch(self) -> None:
        """Keep the last model that loaded, or go back to it."""
        with self.changed:
            if self._wanted != self._working:
                self._want(self._working)
            self._error = None
            self.note_change()

    def unload(self, model: str | None = None) -> None:
        """At once. A named one comes back when it is next asked for. With no name, there is no current model."""
        with self.changed:
            models = [model] if model else [choice.model for choice in (self._wanted, self._working) if choice]
            for process in self._processes:
                if process.choice.model in models:
                    process.stop()
            if not model:
                self._want(None)
                self._working = self._error = None
            for claim in self._claims:
                if claim.is_waiting and claim.choice and claim.choice.model in models:
                    claim.is_waiting = False
            self.note_change()

    def close(self) -> None:
        with self.changed:
            self._closed = True
            for process in self._processes:
                process.stop()
            self.unload()
        self._thread.join()
        self._forgetter.close()

    @contextmanager
    def hold(
        self, choice: Choice | None, asker: Asker, give_up: threading.Event | None = None
    ) -> Iterator[RemoteModel | None]:
        """That model or the current one, once it is loaded. No switch takes it from a reply in the block.

        None if there is no model, or on giving up. Raises ModelError if it cannot be loaded.
        """
        claim = _Claim(choice, asker)
        try:
            with self.changed:
                self._claims.append(claim)
                self._answer(claim)
                if claim.is_waiting:
                    self.note_change()
                while claim.is_waiting and not (give_up and give_up.is_set()):
                    self.changed.wait(0.1)
                if claim.is_waiting:
                    claim.is_waiting = False
                    self.note_change()
            if claim.error:
                raise ModelError(claim.error)
            yield claim.process.model if claim.process else None
        finally:
            with self.changed:
                self._claims.remove(claim)
                if claim.process and asker is not Asker.BACKGROUND:
                    claim.process.used_at[asker] = time.monotonic()
                self.changed.notify_all()

    def forget(self, owners: list[str]) -> None:
        """Delete their cached pages, for every model. `on_forgotten` tells when that is done."""
        if owners:
            self._forgetter.forget(owners)

    def reconfigure(self, model: str) -> None:
        """Its settings have changed."""
        if (known := self.state.models.get(model)) and known.model:
            known.model.configure(self.settings_of(model))
        with self.changed:
            self._hooks.on_loaded()
            self.note_change()

    def resident_bytes(self) -> int:
        return sum(process.resident_bytes() for process in self._engines())

    def bytes_when_empty(self) -> dict[str, int]:
        """What each device would have free with no model loaded."""
        return _free_bytes(engines := self._engines(), going=engines)

    def note_change(self) -> None:
        """With the lock held, after anything has happened."""
        for process in self._processes:
            if process.stage == "ready" and process.model:
                self._announce(process.choice, process.model)
        if self._is_due and self._wanted and self._ready(self._wanted):
            self._working, self._is_due = self._wanted, False
            # The reason for falling back stays on show. A crash does not, once it is mended.
            self._error = None if self._backoff.failures else self._error
            self._backoff.note_ready()
            self._hooks.on_current(self._wanted)
        for claim in self._claims:
            if claim.is_waiting:
                self._answer(claim)
        self._has_changed = True
        self.changed.notify_all()
        self.state = self._describe()
        self._hooks.on_change()

    def note_failure(self, process: EngineProcess | None, choice: Choice, error: str) -> None:
        if process and process is self._last_beside_others and not process.model:
            self._needs_all_memory.add(choice)
            return
        self._needs_all_memory.discard(choice)
        is_restart = choice == self._wanted == self._working
        for claim in self._claims:
            follows = claim.choice is None and is_restart and claim.asker is Asker.API
            if claim.is_waiting and (claim.choice == choice or follows):
                claim.is_waiting, claim.error = False, error if claim.asker is not Asker.BACKGROUND else None
        if is_restart:
            self._is_due, self._error = True, error
            self._start_after = time.monotonic() + self._backoff.note_failure()
        elif choice == self._wanted:
            self._want(self._working)
            self._error = error
        else:
            past = self._past.get(choice.model, ModelState(choice))
            self._past[choice.model] = replace(past, error=error)

    def note_exit(self, process: EngineProcess) -> None:
        if process.load_began:
            self._forgetter.note_exit()
        self._processes = tuple(each for each in self._processes if each is not process)
        self._named.discard(process)
        self.note_change()

    def _want(self, choice: Choice | None) -> None:
        self._wanted, self._is_due = choice, bool(choice)
        self._backoff, self._start_after = Backoff(), 0.0

    def _announce(self, choice: Choice, model: RemoteModel) -> None:
        if self._past.get(choice.model) != (loaded := ModelState(choice, model=model)):
            self._past[choice.model] = loaded
            self._needs_all_memory.discard(choice)
            self._hooks.on_loaded()

    def _answer(self, claim: _Claim) -> None:
        choice = None if self._closed else self._choice_of(claim)
        process = self._process_of(choice) if choice else None
        if process and claim.choice:
            self._named.add(process)
        if process and process.stage == "ready" and claim.asker < self._leaving.get(process, math.inf):
            claim.is_waiting, claim.process = False, process
        elif not choice:
            claim.is_waiting = False
        elif claim.asker is Asker.BACKGROUND:  # it waits only for a model that is on its way
            claim.is_waiting = (self._is_due and choice == self._wanted) or bool(process and process.stage != "ready")

    def _choice_of(self, claim: _Claim) -> Choice | None:
        """A download is too long to wait for while the old model can answer."""
        coming = self._process_of(self._wanted) if self._wanted else None
        is_far = coming and coming.stage == "checking" and coming.progress and coming.progress.stage == "downloading"
        return claim.choice or (self._working if is_far else None) or self._wanted

    def _supervise(self) -> None:
        with self.changed:
            while not self._closed or self._processes:
                self._has_changed, before = False, ([each.stage for each in self._processes], self._leaving)
                again_at = math.inf if self._closed else self._advance(time.monotonic())
                if before != ([each.stage for each in self._processes], self._leaving):
                    self.note_change()
                if not self._has_changed:
                    self.changed.wait(min(again_at - time.monotonic(), threading.TIMEOUT_MAX))

    def _advance(self, now: float) -> float:
        """Returns when to come back, if nothing happens before."""
        demands = self._demands()
        self._leaving = {each: Asker.OWNER for each in self._processes if each.is_loaded and self._is_left_over(each)}
        for process in self._processes:
            is_awaited = any(demand.choice == process.awaited for demand in demands)
            if not (is_awaited or process.is_loaded or (process.stage == "loading" and process in self._named)):
                process.stop()
        times = [self._start_after] if self._start_after > now else []
        due = [demand for demand in demands if not (times and demand.choice == self._wanted)]
        # One at a time, except that the owner's choice may be a long download.
        for demand in due[: 2 if due and due[0].asker is Asker.OWNER else 1]:
            if (at := self._meet(demand, now)) is not None:
                times.append(at)
                break
        for process in self._processes:
            users = {claim.asker for claim in self._claims if claim.process is process}
            is_gone = process in self._leaving and users <= {Asker.BACKGROUND}
            at = now if is_gone else self._idle_at(process) if process.stage == "ready" and not users else math.inf
            if at <= now:
                process.stop()
            else:
                times.append(at)
        return min(times, default=math.inf)

    def _demands(self) -> list[_Demand]:
        """The most pressing one for each model that is wanted and not ready, in order."""
        demands = [
            _Demand(claim.asker, claim.since, choice)
            for claim in self._claims
            if claim.is_waiting and claim.asker is not Asker.BACKGROUND and (choice := self._choice_of(claim))
        ]
        if self._is_due and self._wanted:
            demands.append(_Demand(Asker.OWNER, 0.0, self._wanted))
        first: dict[Choice, _Demand] = {}
        for demand in sorted(demands, key=lambda demand: demand[:2]):
            first.setdefault(demand.choice, demand)
        return [demand for demand in first.values() if not self._ready(demand.choice)]

    def _meet(self, demand: _Demand, now: float) -> float | None:
        """Take its next step. Returns when the one after is due, or None while it is still being checked."""
        choice, engines = demand.choice, self._engines()
        if not (process := self._process_of(choice)):
            resizable = (each for each in engines if each.is_loaded and choice.differs_only_in_size(each.choice))
            if not (process := next(resizable, None)):
                self._start(choice)
                return None
            if process.stage == "ready":
                process.resize(choice)
        if process.stage != "checked":
            return None if process.stage == "checking" else math.inf
        if any(each.stage == "loading" for each in engines):  # what is free is not known until that has ended
            return math.inf
        loaded = {self._resident(each, demand): each for each in engines if each.is_loaded}
        need = EVERYTHING if choice in self._needs_all_memory else process.need
        free = _free_bytes(engines, going=[each for each in engines if not each.is_loaded])
        switch = plan_switch(demand.asker, demand.since, need, list(loaded), free, self._most_models)
        if switch.at > now:
            return switch.at
        self._leaving |= {loaded[resident]: demand.asker for resident in switch.leaving}
        if not switch.leaving and len(loaded) == len(engines):
            self._last_beside_others = process if loaded else None
            process.load()
        return math.inf

    def _start(self, choice: Choice) -> None:
        try:
            self._processes += (EngineProcess(self, choice, checks_first=bool(self._processes)),)
        except OSError as error:
            self.note_failure(None, choice, _CANNOT_START.format(error))
        except UnicodeError:
            self.note_failure(None, choice, _NOT_TEXT)
        self.note_change()

    def _resident(self, process: EngineProcess, demand: _Demand) -> Resident:
        running = {claim.asker: math.inf for claim in self._claims if claim.process is process}
        running.pop(Asker.BACKGROUND, None)
        is_succeeded = demand.asker is Asker.OWNER and process not in self._named
        return Resident(
            footprint=process.footprint(),
            loaded_at=process.loaded_at,
            load_seconds=process.load_seconds,
            used_at=process.used_at | running,
            is_replaced=is_succeeded or process.choice.model == demand.choice.model,
        )

    def _is_left_over(self, process: EngineProcess) -> bool:
        """It was only ever the current model, and no longer is."""
        current = [choice.model for choice in (self._wanted, self._working) if choice]
        return process not in self._named and process.choice.model not in current

    def _idle_at(self, process: EngineProcess) -> float:
        minutes = self.settings_of(process.choice.model).idle_minutes
        return max([process.loaded_at, *process.used_at.values()]) + 60 * minutes if minutes else math.inf

    def _engines(self) -> list[EngineProcess]:
        """Those that hold memory, and may have pages in the cache folder."""
        return [process for process in self._processes if process.load_began]

    def _process_of(self, choice: Choice) -> EngineProcess | None:
        return next((each for each in self._processes if each.awaited == choice and each.stage != "stopping"), None)

    def _ready(self, choice: Choice) -> bool:
        return bool((process := self._process_of(choice)) and process.stage == "ready")

    def _describe(self) -> State:
        models, handles = dict(self._past), {name: past.model for name, past in self._past.items()}
        for *_, choice in self._demands():
            models[choice.model] = ModelState(choice, "waiting", handles.get(choice.model))
        for process in sorted(self._processes, key=lambda each: each.is_loaded):
            if process.stage != "stopping":
                name = process.choice.model
                is_held_up = process.stage == "checked" and any(each.is_loaded for each in self._processes)
                presence: Presence = "loaded" if process.is_loaded else "waiting" if is_held_up else "loading"
                models[name] = ModelState(process.choice, presence, handles.get(name), process.progress)
        working = models.get(self._working.model) if self._working else None
        coming = self._process_of(self._wanted) if self._wanted else None
        statuses = [process.status for process in self._processes if process.status]
        return State(
            phase="none" if not self._wanted else "loading" if self._is_due else "ready",
            choice=self._wanted,
            working=self._working,
            model=working.model if working and (working.presence == "loaded" or not self._is_due) else None,
            progress=coming.progress if coming else None,
            error=self._error,
            engine=add_up(statuses) if statuses else None,
            models=models,
        )


def _free_bytes(engines: list[EngineProcess], going: list[EngineProcess]) -> dict[str, int]:
    """On each device, once those that are `going` have exited and the others have filled their caches."""
    free = free_bytes()
    for process in engines:
        footprint = process.footprint()
        free["cpu"] -= footprint["cpu"] - process.resident_bytes()
        if process in going:
            free = {device: size + footprint.get(device, 0) for device, size in free.items()}
    return free
