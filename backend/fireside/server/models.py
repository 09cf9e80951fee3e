"""Which models there are, which one to load with what options, and how it is doing."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil
from msgspec.structs import replace

from fireside.chat.store import preferences
from fireside.chat.store.database import Database
from fireside.checkpoints.hub_id import parse_hub_id
from fireside.engine_api import messages
from fireside.engine_api.settings import Sampling
from fireside.errors import FiresideError, ModelError
from fireside.gpus import visible_gpus
from fireside.host_memory import free_host_bytes
from fireside.loader.info import ModelInfo
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.progress import Progress
from fireside.text.chat_format import PROMPT_FORMATS
from fireside.validation import parse
from fireside.worker.downloads import Download, Downloads
from fireside.worker.supervisor import Choice, Supervisor

# Flags that describe one model, and so apply only to the one that the server was started with.
MODEL_SPECIFIC = frozenset(
    {"draft", "lora", "mix_layers", "prompt_format", "compress_pos_emb", "rope_alpha", "rope_theta"}
)


class ListedModel(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    name: str
    source: Literal["folder", "hub"]
    bytes: int
    needs_bytes: int | None
    fits: bool | None
    spills: bool
    problem: str | None
    loaded: bool
    options: ModelOptions


class ModelStatus(msgspec.Struct, frozen=True, kw_only=True):
    state: Literal["none", "loading", "ready"]
    name: str | None
    options: ModelOptions
    progress: Progress | None
    error: str | None
    info: ModelInfo | None
    sampling: Sampling
    can_reason: bool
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
    queued_replies: int


class Models:
    """Flags hold for the whole run, over the options saved for a model, and are never saved themselves."""

    def __init__(
        self,
        database: Database,
        supervisor: Supervisor,
        downloads: Downloads,
        folders: Sequence[Path],
        count_queued: Callable[[], int],
    ) -> None:
        self._database = database
        self._supervisor = supervisor
        self._downloads = downloads
        self._folders = folders
        self._flags: Mapping[str, object] = {}
        self._first_model: str | None = None
        self._used: dict[str, ModelOptions] = {}  # in this run, where a choice in the page may have overruled a flag
        self._count_queued = count_queued

    def last_used(self) -> str | None:
        return next(iter(self._remembered()), None)

    def load(self, model: str, given: Mapping[str, object] | None) -> None:
        """An option that is given as None takes its default, even if a flag has set it."""
        model = full_name(model)
        if given is None:
            options = self._options_for(model, self._remembered())
        else:
            values = {**self._flags_for(model), **given}
            options = parse(ModelOptions, {name: value for name, value in values.items() if value is not None})
        self._supervisor.load(Choice(model, options))

    def load_at_start(self, model: str | None, flags: Mapping[str, object]) -> None:
        choice = starting_choice(model, flags, self._remembered())
        self._flags, self._first_model = flags, choice.model
        self._supervisor.load(choice)

    def remember(self, choice: Choice) -> None:
        model, options = choice.model, choice.options
        self._used[model] = options
        saved = self._remembered().get(model, ModelOptions())
        flagged = [name for name, value in self._flags_for(model).items() if getattr(options, name) == value]
        with self._database.write() as db:
            preferences.remember_model(db, model, replace(options, **{name: getattr(saved, name) for name in flagged}))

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
            can_reason=bool(state.model and state.model.chat_format(None).can_reason),
        )
        used = MemoryStatus(self._supervisor.resident_bytes(), free_host_bytes(), psutil.virtual_memory().total)
        return Status(time.time(), model, state.engine, used, self._downloads.listed(), self._count_queued())

    def listed(self) -> list[ListedModel]:
        from fireside.loader.catalog import estimate, list_models  # it would slow the start

        remembered = self._remembered()
        elsewhere = [path.parent if path.is_file() else path for path in map(Path, remembered) if path.is_absolute()]
        free_bytes, running = self._free_bytes(), self._supervisor.state.model
        found = []
        for local in list_models([*self._folders, *elsewhere]):
            options, problem, needs = self._options_for(local.model, remembered), local.problem, None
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
                    loaded=bool(running and running.info.path == local.path),
                    options=options,
                )
            )
        return found

    def _free_bytes(self) -> dict[str, int]:
        """On each device, once the present model is unloaded."""
        free = {f"cuda:{index}": gpu.free_bytes for index, gpu in enumerate(visible_gpus())}
        free["cpu"] = free_host_bytes() + self._supervisor.resident_bytes()
        model, choice = self._supervisor.state.model, self._supervisor.state.working
        for placement in model.info.plan.placements if model and choice and not choice.options.ray else ():
            if placement.device != "cpu" and placement.device in free:
                free[placement.device] += placement.total_bytes
        return free

    def _options_for(self, model: str, remembered: Mapping[str, ModelOptions]) -> ModelOptions:
        return self._used.get(model) or replace(remembered.get(model, ModelOptions()), **self._flags_for(model))

    def _flags_for(self, model: str) -> dict[str, object]:
        is_first = model == self._first_model
        return {name: value for name, value in self._flags.items() if is_first or name not in MODEL_SPECIFIC}

    def _remembered(self) -> dict[str, ModelOptions]:
        with self._database.read() as db:
            return preferences.models(db)


def starting_choice(model: str | None, flags: Mapping[str, object], remembered: Mapping[str, ModelOptions]) -> Choice:
    model = full_name(model or next(iter(remembered), DEFAULT_MODEL))
    return Choice(model, replace(remembered.get(model, ModelOptions()), **flags))


def full_name(model: str) -> str:
    """A path that will mean the same from any working directory, or the id that an address stands for."""
    with suppress(OSError, RuntimeError, ValueError):
        if (path := Path(model).expanduser()).exists():
            return str(path.absolute())
    return str(parse_hub_id(model.strip()) or model)
