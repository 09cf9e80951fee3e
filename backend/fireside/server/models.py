"""Which models there are, which one to load with what options, and how it is doing."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from fireside.chat.store import preferences
from fireside.chat.store.database import Database
from fireside.engine import messages
from fireside.engine.settings import Sampling
from fireside.errors import FiresideError, ModelError
from fireside.gpus import visible_gpus
from fireside.host_memory import free_host_bytes
from fireside.loader.info import ModelInfo
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.progress import Progress
from fireside.text.chat_format import PROMPT_FORMATS
from fireside.worker.downloads import Download, Downloads
from fireside.worker.supervisor import Choice, Supervisor


class ListedModel(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    name: str
    source: Literal["folder", "hub"]
    bytes: int
    needs_bytes: int | None
    fits: bool | None
    spills: bool
    problem: str | None
    options: ModelOptions


class ModelStatus(msgspec.Struct, frozen=True, kw_only=True):
    state: Literal["none", "loading", "ready"]
    name: str | None
    options: ModelOptions
    progress: Progress | None
    error: str | None
    info: ModelInfo | None
    sampling: Sampling
    prompt_formats: tuple[str, ...] = PROMPT_FORMATS


class MemoryStatus(msgspec.Struct, frozen=True):
    engine_bytes: int
    free_bytes: int
    total_bytes: int


class Status(msgspec.Struct, frozen=True):
    time: float
    model: ModelStatus
    engine: messages.Status | None
    memory: MemoryStatus
    downloads: list[Download]


class Models:
    def __init__(
        self, database: Database, supervisor: Supervisor, downloads: Downloads, folders: Sequence[Path]
    ) -> None:
        self._database = database
        self._supervisor = supervisor
        self._downloads = downloads
        self._folders = folders
        self._for_this_run: Choice | None = None

    def last_used(self) -> str | None:
        return next(iter(self._remembered()), None)

    def load(self, model: str, options: ModelOptions | None) -> None:
        model = _full_name(model)
        self._for_this_run = None
        self._supervisor.load(Choice(model, options or self._remembered().get(model, ModelOptions())))

    def load_at_start(self, model: str | None, flags: Mapping[str, object]) -> None:
        self._for_this_run = starting_choice(model, flags, self._remembered())
        self._supervisor.load(self._for_this_run)

    def remember(self, choice: Choice) -> None:
        kept = self._remembered().get(choice.model, ModelOptions())
        with self._database.write() as db:
            preferences.remember_model(db, choice.model, kept if choice == self._for_this_run else choice.options)

    def status(self) -> Status:
        state = self._supervisor.state
        model = ModelStatus(
            state=state.phase,
            name=state.choice.model if state.choice else None,
            options=state.choice.options if state.choice else ModelOptions(),
            progress=state.progress,
            error=state.error,
            info=state.model.info if state.model else None,
            sampling=state.model.sampling if state.model else Sampling(),
        )
        used = MemoryStatus(self._supervisor.resident_bytes(), free_host_bytes(), psutil.virtual_memory().total)
        return Status(time.time(), model, state.engine, used, self._downloads.listed())

    def listed(self) -> list[ListedModel]:
        from fireside.loader.catalog import estimate, list_models  # it would slow the start

        remembered = self._remembered()
        elsewhere = [path.parent if path.is_file() else path for path in map(Path, remembered) if path.is_absolute()]
        free_bytes = self._free_bytes()
        found = []
        for local in list_models([*self._folders, *elsewhere]):
            options, problem, needs = remembered.get(local.model, ModelOptions()), local.problem, None
            try:
                needs = None if problem or options.ray else estimate(local.model, options, free_bytes)
            except ModelError as error:
                problem = str(error)
            except FiresideError:  # its options no longer suit this computer, and loading will say how
                pass
            found.append(
                ListedModel(
                    model=local.model,
                    name=local.name,
                    source="folder" if Path(local.model).is_absolute() else "hub",
                    bytes=local.disk_bytes,
                    needs_bytes=needs.needs_bytes if needs else None,
                    fits=needs.fits if needs else None,
                    spills=bool(needs and needs.spills),
                    problem=problem,
                    options=options,
                )
            )
        return found

    def _free_bytes(self) -> dict[str, int]:
        """On each device, once the present model is unloaded."""
        free = {f"cuda:{index}": gpu.free_bytes for index, gpu in enumerate(visible_gpus())}
        free["cpu"] = free_host_bytes() + self._supervisor.resident_bytes()
        model, choice = self._supervisor.state.model, self._supervisor.state.choice
        for share in model.info.plan.placements if model and choice and not choice.options.ray else ():
            if share.device != "cpu" and share.device in free:
                free[share.device] += share.total_bytes
        return free

    def _remembered(self) -> dict[str, ModelOptions]:
        with self._database.read() as db:
            return preferences.models(db)


def starting_choice(model: str | None, flags: Mapping[str, object], remembered: Mapping[str, ModelOptions]) -> Choice:
    """Flags hold for this run only, over the options that were chosen in the page."""
    model = _full_name(model or next(iter(remembered), DEFAULT_MODEL))
    return Choice(model, msgspec.structs.replace(remembered.get(model, ModelOptions()), **flags))


def _full_name(model: str) -> str:
    """A path that will mean the same from any working directory."""
    with suppress(OSError, RuntimeError, ValueError):
        if (path := Path(model).expanduser()).exists():
            return str(path.absolute())
    return model
