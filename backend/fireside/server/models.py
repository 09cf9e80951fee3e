"""What the Models and Status pages show and change."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
import psutil
from msgspec.structs import replace

from fireside.chat.errors import NotFoundError
from fireside.chat.models.choosing import NamedModel
from fireside.chat.models.on_disk import ModelsOnDisk
from fireside.chat.models.saved import SavedModels, full_name
from fireside.chat.store import models
from fireside.chat.store.database import Database
from fireside.chat.store.models import ModelUsers
from fireside.engine_api import messages
from fireside.engine_api.settings import Sampling
from fireside.errors import FiresideError, ModelError, OptionError
from fireside.host_memory import free_host_bytes
from fireside.loader.info import ModelInfo
from fireside.options import DEFAULT_MODEL, ModelOptions
from fireside.progress import Progress
from fireside.text.chat_format import PROMPT_FORMATS, load_chat_format
from fireside.text.tokenizer import load_tokenizer
from fireside.validation import parse
from fireside.worker.choice import ModelSettings
from fireside.worker.downloads import Download, Downloads
from fireside.worker.state import ModelState, Presence
from fireside.worker.supervisor import Supervisor

if TYPE_CHECKING:
    from fireside.loader.catalog import LocalModel

Phase = Literal["none", "loading", "ready"]


class ListedModel(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    name: str
    source: Literal["folder", "hub"]
    program: str | None  # another that holds it
    bytes: int
    needs_bytes: int | None
    fits: bool | None
    spills: bool
    problem: str | None
    loaded: bool
    options: ModelOptions


class ModelChoice(NamedModel, frozen=True):
    sampling: Sampling  # what a conversation starts from


class ModelProfile(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    options: ModelOptions
    recommended: Sampling
    settings: ModelSettings
    users: ModelUsers


class ModelStatus(msgspec.Struct, frozen=True, kw_only=True):
    state: Phase
    presence: Presence
    name: str | None
    options: ModelOptions
    progress: Progress | None
    error: str | None
    info: ModelInfo | None
    sampling: Sampling
    can_reason: bool
    is_starter: bool  # the small model of a first start
    prompt_formats: tuple[str, ...] = PROMPT_FORMATS


class MemoryStatus(msgspec.Struct, frozen=True):
    engine_bytes: int
    free_bytes: int
    total_bytes: int


class Status(msgspec.Struct, frozen=True):
    time: float
    model: ModelStatus
    other_models: list[ModelStatus]
    engine: messages.Status | None
    memory: MemoryStatus
    downloads: list[Download]
    queued_replies: int


class ModelManager:
    def __init__(
        self,
        database: Database,
        supervisor: Supervisor,
        saved: SavedModels,
        on_disk: ModelsOnDisk,
        downloads: Downloads,
        count_queued: Callable[[], int],
    ) -> None:
        self._database, self._supervisor, self._saved, self._on_disk = database, supervisor, saved, on_disk
        self._downloads, self._count_queued = downloads, count_queued

    def load(self, model: str, options: Mapping[str, object] | None) -> None:
        self._supervisor.load(self._saved.choice(full_name(model), options))

    def profile(self, model: str) -> ModelProfile:
        model = full_name(model)
        with self._database.read() as db:
            users = models.users(db, model)
        return ModelProfile(
            model=model,
            options=self._saved.choice(model).options,
            recommended=parse(Sampling, self._files_of(model).sampling_defaults),
            settings=self._saved.settings(model),
            users=users,
        )

    def choice(self, named: NamedModel) -> ModelChoice:
        sampling = self._saved.settings(named.model).sampling
        with suppress(NotFoundError):  # the current one is still on its way
            sampling = self._files_of(named.model).sampling_defaults | sampling
        return ModelChoice(named.name, named.model, parse(Sampling, sampling))

    def change(
        self, model: str, options: Mapping[str, object] | None, settings: ModelSettings | None, users: ModelUsers | None
    ) -> None:
        """All is checked before any is saved. New options load the current model again, and another at its next use."""
        model = full_name(model)
        choice, files = self._saved.choice(model, options), self._files_of(model)
        if settings:
            parse(Sampling, settings.sampling)
            if settings.chat_template not in ("", self._saved.settings(model).chat_template):
                _check_template(files, settings.chat_template)
            self._saved.save_settings(model, settings)
            self._supervisor.reconfigure(model)
        if users:
            with self._database.write() as db:
                models.save_users(db, model, users)
        if options is not None:
            if (current := self._supervisor.state.choice) and current.model == model:
                self._supervisor.load(choice)
            else:
                self._saved.remember(choice, is_current=False)

    def status(self) -> Status:
        state = self._supervisor.state
        others = dict(state.models)
        if state.choice:
            known = others.pop(state.choice.model, ModelState(state.choice))
            current = _status_of(state.phase, ModelState(state.choice, known.presence, state.model, state.progress))
        else:
            current = _status_of("none", None)
        listed = [_status_of(_PHASES[each.presence], each) for each in others.values()]
        used = MemoryStatus(self._supervisor.resident_bytes(), free_host_bytes(), psutil.virtual_memory().total)
        current = replace(current, error=state.error)
        return Status(time.time(), current, listed, state.engine, used, self._downloads.listed(), self._count_queued())

    def listed(self) -> list[ListedModel]:
        from fireside.loader.catalog import program_of  # these would slow the start
        from fireside.loader.estimating import estimate

        self._on_disk.mark_stale()
        free_bytes, known = self._supervisor.bytes_when_empty(), self._supervisor.state.models
        found = []
        for local in self._on_disk.listed():
            options, problem, needs = self._saved.choice(local.model).options, local.problem, None
            try:
                needs = None if problem or options.ray else estimate(local.model, options, free_bytes)
            except ModelError as error:
                problem = str(error)
            except FiresideError:  # its options no longer suit this computer, and loading will say how
                pass
            program = program_of(local.model)
            found.append(
                ListedModel(
                    model=local.model,
                    name=local.name,
                    source="folder" if program or Path(local.model).is_absolute() else "hub",
                    program=program,
                    bytes=local.disk_bytes,
                    needs_bytes=needs.needs_bytes if needs else None,
                    fits=needs.fits if needs else None,
                    spills=bool(needs and needs.spills),
                    problem=problem,
                    loaded=local.model in known and known[local.model].presence == "loaded",
                    options=options,
                )
            )
        return found

    def _files_of(self, model: str) -> "ModelInfo | LocalModel":
        if (known := self._supervisor.state.models.get(model)) and known.model:
            return known.model.info
        if not (local := next((each for each in self._on_disk.listed() if each.model == model), None)):
            raise NotFoundError("There is no such model on this computer. GET /api/models lists them.")
        return local


def _check_template(files: "ModelInfo | LocalModel", template: str) -> None:
    path, vision = Path(files.path), files.vision if isinstance(files, ModelInfo) else None
    try:
        load_chat_format(path, load_tokenizer(path), None, vision, template)
    except ModelError as error:
        raise OptionError(
            f"That chat template cannot be used: {error.__cause__ or error}. Mend it, or clear it."
        ) from None


_PHASES: dict[Presence, Phase] = {"unloaded": "ready", "waiting": "loading", "loading": "loading", "loaded": "ready"}


def _status_of(phase: Phase, state: ModelState | None) -> ModelStatus:
    model = state.model if state else None
    return ModelStatus(
        state=phase,
        presence=state.presence if state else "unloaded",
        name=state.choice.model if state else None,
        options=state.choice.options if state else ModelOptions(),
        progress=state.progress if state else None,
        error=state.error if state else None,
        info=model.info if model else None,
        sampling=model.sampling if model else Sampling(),
        is_starter=bool(state and state.choice.model == DEFAULT_MODEL),
        can_reason=bool(model and model.chat_format().can_reason),
    )
