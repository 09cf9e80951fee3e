"""Several replicas behind the methods of one `Engine`."""

import atexit
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from ray.util.placement_group import PlacementGroup

from fireside.engine.kv_cache.page_files import PageFiles
from fireside.engine.limits import check_tokens
from fireside.engine_api.messages import Event, Failed, GenerationRequest, ReplicaStatus, Status, add_up
from fireside.errors import CLOSED, FiresideError, ModelError
from fireside.loader.info import ModelInfo
from fireside.options import ModelOptions
from fireside.progress import OnProgress, Progress, ignore_progress
from fireside.text.tokenizer import Tokenizer, load_tokenizer
from fireside.worker.backoff import Backoff
from fireside.worker.cluster.connection import joined
from fireside.worker.cluster.replica import IDLE, Replica, ReplicaLostError
from fireside.worker.cluster.reservation import reserved
from fireside.worker.cluster.routing import Router
from fireside.worker.cluster.tokenizer_files import save_tokenizer_files
from fireside.worker.protocol import Forget, Resize

if TYPE_CHECKING:
    from fireside.engine.sampling.noise import Floats

NONE_ALIVE = "Every replica has died, and others are starting. Try again soon."
TOTALS = ("generated_tokens", "read_tokens", "reused_tokens")


@dataclass
class ReplicaSlot:
    """A placement group, which outlives the replicas that run in it."""

    group: PlacementGroup
    replica: Replica
    is_ready: bool = False
    restarts: int = 0
    error: str | None = None
    earlier: Status = IDLE  # the totals of those that died


class Cluster:
    """Replicas keep no pages on disk, so that none of a deleted conversation can stay on a machine that was away."""

    info: ModelInfo
    tokenizer: Tokenizer

    def __init__(
        self,
        model: str,
        options: ModelOptions,
        on_progress: OnProgress,
        cache_folder: Path | None,
        on_change: Callable[[], None],
    ) -> None:
        assert options.ray
        self._model, self._cache_folder, self._on_change = model, cache_folder, on_change
        self._slots: list[ReplicaSlot] = []
        self._router = Router[Replica]()
        self._lock = threading.RLock()  # for the router and the slots
        self._resizing = threading.RLock()
        self._closed = threading.Event()
        self._held = ExitStack()
        try:
            self._held.enter_context(joined(options.ray))
            groups = self._held.enter_context(reserved(options))
            on_progress(Progress("loading"))
            self._options = replace(options, ray=None, replicas=1)
            self._slots = [ReplicaSlot(group, Replica(group, on_change)) for group in groups]
            self._load(on_progress)
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)  # so that it comes before Ray's own
        for slot in self._slots:
            slot.is_ready = True
            threading.Thread(target=self._restart_when_lost, args=(slot,), name="slot", daemon=True).start()

    def compile_ahead(self) -> None:
        """Each replica has begun to."""

    def submit(self, request: GenerationRequest, emit: Callable[[Event], None]) -> None:
        check_tokens(request.prompt, self.info.context - 1, self.info)
        self.info.adapter_index(request.sampling.adapter)
        with self._lock:
            if open_requests := {replica: replica.open_requests for replica in self._alive()}:
                self._router.choose(request, open_requests).submit(request, emit)
            else:
                emit(Failed(request.id, NONE_ALIVE, "lost"))

    def cancel(self, request_id: int) -> None:
        for slot in self._slots:
            slot.replica.cancel(request_id)

    def logits(self, tokens: list[int], adapter: str | None = None) -> "Floats":
        if not (alive := self._alive()):
            raise FiresideError(NONE_ALIVE)
        logits: Floats = min(alive, key=lambda replica: replica.open_requests).call("logits", tokens, adapter)
        return logits.copy()  # Ray's is read-only

    def status(self) -> Status:
        """As the replicas last reported it."""
        with self._lock:
            alive = self._alive()
            parts = [slot.earlier for slot in self._slots] + [replica.status for replica in alive]
            return replace(add_up(parts), replicas=tuple(map(_status_of, self._slots)))

    def forget(self, *owners: str) -> None:
        with self._lock:
            alive = self._alive()
            holders = {replica for each in owners for replica in self._router.forget(each, alive)}
        for replica in holders:
            with suppress(ReplicaLostError):  # and its pages with it
                replica.ask(Forget(list(owners)))
        if self._cache_folder:  # from a time when the model ran here
            PageFiles(self._cache_folder).forget(*owners)

    def resize(self, context: int | None, prefill_chunk: int | None) -> ModelInfo:
        """If one replica has no room, all stay as they were."""
        with self._resizing:
            wanted = replace(self._options, context=context or self.info.context, prefill_chunk=prefill_chunk)
            alive = self._alive()
            for done, replica in enumerate(alive):
                try:
                    _resize(replica, wanted)
                except FiresideError:
                    for resized in alive[:done]:
                        _resize(resized, self._options)
                    raise
            self._options = wanted
            cache_bytes = alive[0].info.cache_bytes if alive else self.info.cache_bytes
            self.info = replace(self.info.with_context(wanted.context or self.info.context), cache_bytes=cache_bytes)
            return self.info

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._lock:
            self._closed.set()
            for slot in self._slots:
                slot.replica.end(CLOSED)
        self._held.close()

    def _load(self, on_progress: OnProgress) -> None:
        """All at once, showing the progress of the first that is not done."""
        replicas = [slot.replica for slot in self._slots]
        loading = list(replicas)

        def show(replica: Replica, progress: Progress) -> None:
            if loading[:1] == [replica]:
                on_progress(progress)

        pool = ThreadPoolExecutor(len(replicas))
        loads = {pool.submit(each.load, self._model, self._options, partial(show, each)): each for each in replicas}
        pool.shutdown(wait=False)
        for load in as_completed(loads):
            load.result()
            loading.remove(loads[load])

        smallest = min(replicas, key=lambda replica: replica.info.context)
        home = save_tokenizer_files(Path(smallest.info.path), smallest.call("tokenizer_files", smallest.info.path))
        self.info = replace(smallest.info, path=str(home))
        self.tokenizer = load_tokenizer(home)
        self._options = replace(self._options, context=self.info.context)
        for replica in replicas:
            self._check_is_same_model(replica)
            if replica.info.context != self.info.context:
                _resize(replica, self._options)

    def _check_is_same_model(self, replica: Replica) -> None:
        if (replica.info.parameters, replica.info.vocabulary) != (self.info.parameters, self.info.vocabulary):
            raise ModelError(f"{self._model} is not the same model on every machine. Copy it to {replica.machine}.")

    def _restart_when_lost(self, slot: ReplicaSlot) -> None:
        """If the slot's machine has gone, Ray moves its group to another as soon as one has room."""
        backoff = Backoff()
        backoff.note_ready()
        while slot.replica.ended.wait():
            with self._lock:
                totals = {name: getattr(slot.earlier, name) + getattr(slot.replica.status, name) for name in TOTALS}
                slot.is_ready, slot.error, slot.earlier = False, slot.replica.exit_reason, replace(IDLE, **totals)
            self._on_change()
            self._closed.wait(backoff.note_failure())
            with self._lock:
                if self._closed.is_set():
                    return
                slot.replica = Replica(slot.group, self._on_change)
                slot.restarts += 1
            self._on_change()
            try:
                self._load_replacement(slot)
                backoff.note_ready()
            except FiresideError as error:
                slot.replica.end(str(error))

    def _load_replacement(self, slot: ReplicaSlot) -> None:
        slot.replica.load(self._model, options := self._options, ignore_progress)
        self._check_is_same_model(slot.replica)
        with self._resizing:
            if options != self._options:
                _resize(slot.replica, self._options)
            slot.is_ready, slot.error = True, None
        self._on_change()

    def _alive(self) -> list[Replica]:
        if self._closed.is_set():
            raise FiresideError(CLOSED)
        return [slot.replica for slot in self._slots if slot.is_ready and not slot.replica.exit_reason]


def _resize(replica: Replica, options: ModelOptions) -> None:
    with suppress(ReplicaLostError):  # its successor will be given the new size
        replica.ask(Resize(options.context, options.prefill_chunk))


def _status_of(slot: ReplicaSlot) -> ReplicaStatus:
    replica = slot.replica
    is_ready = slot.is_ready and not replica.exit_reason
    status = replica.status if is_ready else IDLE
    return ReplicaStatus(
        state="ready" if is_ready else "starting",
        machine=replica.machine,
        running=status.running,
        waiting=status.waiting,
        generated_tokens=slot.earlier.generated_tokens + status.generated_tokens,
        restarts=slot.restarts,
        error=replica.exit_reason or slot.error,
    )
