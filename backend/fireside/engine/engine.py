"""The owner of the model, its cache and its scheduler. Others send it requests and hear its events."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple, TypeVar

import msgspec
import torch

from fireside.distributed.launching import Launcher
from fireside.engine.core import EngineCore
from fireside.engine.generation import Generation
from fireside.engine.job import Job
from fireside.engine.kv_cache.budgets import choose_budgets
from fireside.engine.kv_cache.tiers import Tiers
from fireside.engine.sampling.grammar import Grammars
from fireside.engine.sampling.noise import Floats
from fireside.engine.scoring import Scoring
from fireside.engine.speculative.draft_model import DraftModel
from fireside.engine.speculative.speculator import Speculator
from fireside.engine_api.messages import Event, GenerationRequest, Priority, Status
from fireside.errors import CLOSED, DeviceError, FiresideError, describe_failure
from fireside.kernels.paging import PAGE_TOKENS
from fireside.loader.device_memory import measure_all
from fireside.loader.info import ModelInfo
from fireside.loader.loading import load_model, replan
from fireside.model.cache_spec import RecurrentSpec
from fireside.model.decoder import Decoder
from fireside.options import ModelOptions
from fireside.placement.plan import Plan
from fireside.progress import OnProgress, Progress, ignore_progress
from fireside.text.tokenizer import Tokenizer, load_tokenizer

log = logging.getLogger(__name__)
T = TypeVar("T")

CLOSING_SECONDS = 2.5  # for writing pages to disk
# A prefetched prompt ends in the template's closing tokens, which the next keystroke moves. Recurrent state cannot go
# back before them, so with such layers a prefetch stops this much short.
PREFETCH_MARGIN = 16


class LoadedModel(NamedTuple):
    decoder: Decoder
    info: ModelInfo
    tokenizer: Tokenizer


class Engine:
    """The public methods may be called from any thread. All the others run on the engine's own."""

    def __init__(
        self,
        model: str | LoadedModel,
        options: ModelOptions,
        on_progress: OnProgress = ignore_progress,
        cache_folder: Path | None = None,
        launcher: Launcher | None = None,
    ) -> None:
        """`launcher` starts the workers of `options.tensor_parallel`. They are subprocesses without one."""
        self._decoder, self.info, self.tokenizer = (
            _load(model, options, on_progress, launcher) if isinstance(model, str) else model
        )
        self._options, self._driver = options, self._decoder.driver
        self._device = self._decoder.kernels.device
        self._gpus = {stage.kernels.device for stage in self._decoder.stages if stage.kernels.device.type == "cuda"}
        self._is_recurrent = any(isinstance(spec, RecurrentSpec) for spec in self._decoder.config.cache_specs)
        self._inbox = SimpleQueue[Callable[[], None]]()
        # So that nothing enters the inbox behind the order to stop. Reentrant, because the garbage collector may
        # cancel a dropped stream on a thread that holds it.
        self._inbox_lock = threading.RLock()
        self._open = self._running = True
        self._closed_because = CLOSED
        try:
            self._set_up(on_progress, cache_folder)
        except BaseException:
            self._decoder.close()
            raise
        self._thread = threading.Thread(target=self._serve, name="fireside-engine", daemon=True)
        self._thread.start()
        try:
            if self._gpus:
                on_progress(Progress("compiling"))
                self._call(lambda: self._core.executor.warm_up())
        except BaseException:
            self.close()
            raise

    def compile_ahead(self) -> None:
        """For an engine that people share, where one's first long prompt must not stop the others while it compiles."""
        if self._gpus:
            self._post(self._compile_ahead)

    def submit(self, request: GenerationRequest, emit: Callable[[Event], None]) -> None:
        """Raises at once if the request is bad. `emit` is called on the engine's thread, and must not block."""
        if request.priority == Priority.PREFETCH and self._is_recurrent:
            request = msgspec.structs.replace(request, prompt=request.prompt[:-PREFETCH_MARGIN] or request.prompt)
        job = Generation(request, emit, self.tokenizer, self.info, self._grammars)
        self._post(lambda: self._add(job))

    def cancel(self, request_id: int) -> None:
        """Does nothing if the request has ended."""
        with suppress(FiresideError):  # closing has ended it
            self._post(lambda: self._cancel(lambda job: job.request.id == request_id))

    def logits(self, tokens: list[int], adapter: str | None = None) -> Floats:
        job = Scoring(tokens, self.info, adapter)
        self._post(lambda: self._add(job))
        try:
            return job.result.result()
        except KeyboardInterrupt:
            self._post(lambda: self._abandon([job], "Interrupted."))
            raise

    def status(self) -> Status:
        return self._call(self._status)

    def forget(self, *owners: str) -> None:
        """End their requests, and delete their pages from every tier. A call goes through the whole cache once."""
        self._call(lambda: self._forget(set(owners)))

    def resize(self, context: int | None, prefill_chunk: int | None) -> ModelInfo:
        """Change either without reloading the weights. None keeps the context, or restores the default chunk."""
        self._call(lambda: self._resize(context or self.info.context, prefill_chunk))
        return self.info

    def peak_bytes(self) -> int:
        """The most that each device or rank has held, added up."""
        devices = [each.device for each in self.info.plan.placements] if self._driver else self.info.devices
        return self._call(lambda: sum(usage.peak_bytes for usage in measure_all(devices, self._driver)))

    def close(self) -> None:
        """Cancel all requests, write what pages there is time for, and free the memory."""
        with self._inbox_lock:
            if self._open:
                self._open = False
                self._inbox.put(self._stop)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _set_up(self, on_progress: OnProgress, cache_folder: Path | None) -> None:
        options, plan = self._options, self.info.plan
        self._grammars = Grammars(self.tokenizer, self.info.vocabulary)
        name = options.draft_in_use
        draft = (
            DraftModel(name, options, self.info, self.tokenizer, on_progress)
            if name and not self._decoder.mtp
            else None
        )
        self._speculator = Speculator(self._decoder, self.info, draft) if options.speculate else None
        self._tiers = Tiers(choose_budgets(plan, options, cache_folder))
        if self._driver:
            self._driver.failure.add_done_callback(lambda _: self._inbox.put(lambda: None))  # wakes this thread
        self._build(self._decoder, plan)

    def _post(self, command: Callable[[], None]) -> None:
        with self._inbox_lock:
            if not self._open:
                raise FiresideError(self._closed_because)
            self._inbox.put(command)

    def _call(self, function: Callable[[], T]) -> T:
        result = Future[T]()

        def command() -> None:
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

        self._post(command)
        return result.result()

    def _serve(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        try:
            while self._running:
                self._do_next()
        except BaseException as error:
            if isinstance(error, DeviceError):
                self._closed_because = str(error)
            self.close()
            while self._running:  # so that nobody is left waiting for an answer
                self._inbox.get()()
            raise

    def _do_next(self) -> None:
        """Commands come first, then steps that someone waits for, then writing pages, and last prefetching."""
        core, until_expiry = self._core, self._tiers.expire()
        if self._driver:
            self._driver.check()
        if not self._inbox.empty():
            self._inbox.get()()
        elif not core.awaited and (core.cache.back_up_next(volatile=False) or self._tiers.writing):
            self._tiers.finish_writes(until=lambda: not self._inbox.empty())
        elif core.busy:
            if not core.scheduler.running:
                time.sleep(1e-4)  # hands the GIL back to a thread that is half way through submitting a batch
            if self._inbox.empty():
                self._step()
        elif not core.cache.preload_next():
            with suppress(Empty):
                self._inbox.get(timeout=until_expiry)()

    def _step(self) -> None:
        try:
            if self._speculator:
                self._speculator.propose(self._core)
            self._core.advance()
        except Exception as error:
            log.exception("A step failed")
            self._abandon(self._core.jobs, describe_failure(error))
            for gpu in self._gpus:
                torch.cuda.synchronize(gpu)  # raises again after a fault that only a new process can mend

    def _compile_ahead(self) -> None:
        try:
            self._core.executor.runner.compile_ahead()
        except Exception:  # a size of step that cannot run fails only the requests that come to it
            log.exception("Kernels could not be compiled ahead")

    def _add(self, job: Job) -> None:
        job.limit = min(job.limit, self.info.context)
        if isinstance(job, Generation) and len(job.tokens) >= self.info.context:
            job.finish("context")  # which has shrunk since the request was checked
        elif len(job.tokens) > self.info.context:
            job.fail(f"The context has shrunk to {self.info.context:,} tokens, which is less than the prompt.")
        else:
            self._core.scheduler.add(job)

    def _cancel(self, chosen: Callable[[Generation], bool]) -> None:
        for job in self._core.jobs:
            if isinstance(job, Generation) and chosen(job):
                self._core.scheduler.remove(job)
                job.finish("cancelled")

    def _abandon(self, jobs: list[Job], message: str) -> None:
        for job in jobs:
            if not job.done:
                job.keeps_pages = False  # its latest rows may not have been computed
                self._core.scheduler.remove(job)
                if isinstance(job, Generation):
                    job.fail(message, "lost" if self._driver and self._driver.has_ended else "engine")
                else:
                    job.fail(message)

    def _forget(self, owners: set[str]) -> None:
        self._cancel(lambda job: job.owner in owners)
        self._core.forget(owners)
        self._tiers.finish_writes()

    def _status(self) -> Status:
        pool, scheduler = self._core.cache.pools[0], self._core.scheduler
        return Status(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting),
            pool_tokens=pool.group.blocks * PAGE_TOKENS,
            active_tokens=(pool.group.blocks - pool.available) * PAGE_TOKENS,
            cached_tokens=len(pool.evictable) * PAGE_TOKENS,
            host_cache_bytes=self._tiers.host.used_bytes,
            disk_cache_bytes=self._tiers.disk.used_bytes,
            **vars(self._core.totals),
        )

    def _build(self, decoder: Decoder, plan: Plan) -> None:
        self._core, self._decoder = EngineCore(decoder, plan, self._tiers, self.tokenizer), decoder
        cache_bytes = self._core.cache.total_bytes
        self.info = msgspec.structs.replace(self.info.with_context(plan.context), plan=plan, cache_bytes=cache_bytes)

    def _resize(self, context: int, prefill_chunk: int | None) -> None:
        options = msgspec.structs.replace(self._options, context=context, prefill_chunk=prefill_chunk)
        plan = replan(self._decoder, self.info.plan, options)
        decoder = self._decoder.with_context(context)
        self._core.settle()
        jobs, totals = self._core.jobs, self._core.totals
        try:
            self._core.close()  # the old cache must go before the new one is made
            failure = self._build_or_go_back(decoder, plan)
        except Exception as error:
            self._closed_because = f"{describe_failure(error)} The model has no cache left, so load it again."
            for job in jobs:
                job.fail(self._closed_because)
            self.close()
            raise DeviceError(self._closed_because) from error
        self._core.totals = totals
        for job in jobs:
            self._add(job)
        if failure:
            raise DeviceError(failure)

    def _build_or_go_back(self, decoder: Decoder, plan: Plan) -> str | None:
        """Returns why it went back, such as for memory that was free when the plan was made."""
        try:
            self._build(decoder, plan)
            return None
        except Exception as error:
            failure = describe_failure(error)
        self._build(self._decoder, self.info.plan)  # out here, where the error no longer holds what was allocated
        return failure

    def _stop(self) -> None:
        self._running = False
        if self._closed_because == CLOSED:
            self._cancel(lambda _: True)
        self._abandon(self._core.jobs, self._closed_because)
        deadline = time.monotonic() + CLOSING_SECONDS

        def out_of_time() -> bool:
            return time.monotonic() > deadline

        cache = self._core.cache
        with suppress(DeviceError):  # a rank has failed, and its part of each page is lost
            while not out_of_time() and (cache.back_up_next(volatile=True) or self._tiers.writing):
                self._tiers.finish_writes(until=out_of_time)
        self._tiers.close()
        self._decoder.close()
        del cache, self._core, self._decoder, self._tiers, self._speculator
        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)
            torch.cuda.empty_cache()


def _load(model: str, options: ModelOptions, on_progress: OnProgress, launcher: Launcher | None) -> LoadedModel:
    decoder, info = load_model(model, options, on_progress, launcher)
    try:
        return LoadedModel(decoder, info, load_tokenizer(Path(info.path)))
    except BaseException:
        decoder.close()
        raise
