"""The owner of the model, its cache and its scheduler. Others send it requests and hear its events."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

import msgspec
import torch

from fireside.engine.draft_model import DraftModel
from fireside.engine.grammar import Grammars
from fireside.engine.job import Job
from fireside.engine.messages import Event, Request, Status
from fireside.engine.reply import Reply
from fireside.engine.sampling import Floats
from fireside.engine.scoring import Scoring
from fireside.engine.sizing import Sizes, choose_budgets, choose_sizes
from fireside.engine.speculation import Speculator
from fireside.engine.stepper import Stepper
from fireside.engine.tiers import Tiers
from fireside.errors import FiresideError
from fireside.kernels.paging import PAGE_TOKENS
from fireside.model.decoder import Decoder
from fireside.model.info import ModelInfo
from fireside.model.loading import load_model
from fireside.model.options import ModelOptions
from fireside.progress import OnProgress, Progress, ignore_progress
from fireside.text.tokenizer import Tokenizer, load_tokenizer

log = logging.getLogger(__name__)
T = TypeVar("T")

CLOSING_SECONDS = 2.5  # for writing pages to disk
CLOSED = "The model has been closed. Load it again."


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
    ) -> None:
        self._decoder, self.info, self.tokenizer = (
            _load(model, options, on_progress) if isinstance(model, str) else model
        )
        self._options = options
        self._grammars = Grammars(self.tokenizer, self.info.vocabulary)
        self._device = self._decoder.kernels.device
        draft = DraftModel(options.draft, options, self.info, self.tokenizer, on_progress) if options.draft else None
        self._speculator = Speculator(self.info, self._device.type, draft) if options.speculate else None
        sizes = choose_sizes(self._decoder, options, self.info.context)
        self._tiers = Tiers(choose_budgets(self._decoder, options, cache_folder))
        self._build(sizes)
        self._inbox = SimpleQueue[Callable[[], None]]()
        self._door = threading.Lock()  # so that nothing enters the inbox behind the order to stop
        self._open = self._running = True
        self._thread = threading.Thread(target=self._serve, name="fireside-engine", daemon=True)
        self._thread.start()
        try:
            if self._device.type == "cuda":
                on_progress(Progress("compiling"))
                self._call(lambda: self._stepper.warm_up())
        except BaseException:
            self.close()
            raise

    def submit(self, request: Request, emit: Callable[[Event], None]) -> None:
        """Raises at once if the request is bad. `emit` is called on the engine's thread, and must not block."""
        reply = Reply(request, emit, self.tokenizer, self.info, self._grammars)
        self._post(lambda: self._add(reply))

    def cancel(self, request_id: int) -> None:
        """Does nothing if the request has ended."""
        with self._door:
            if self._open:
                self._inbox.put(lambda: self._cancel(lambda reply: reply.request.id == request_id))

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

    def forget(self, conversation: str) -> None:
        """End the conversation's requests, and delete its pages from every tier."""
        self._call(lambda: self._forget(conversation))

    def resize(self, context: int | None, prefill_chunk: int | None) -> ModelInfo:
        """Change either without reloading the weights. None keeps the context, or restores the default chunk."""
        self._call(lambda: self._resize(context or self.info.context, prefill_chunk))
        return self.info

    def close(self) -> None:
        """Cancel all requests, write what pages there is time for, and free the memory."""
        with self._door:
            if self._open:
                self._open = False
                self._inbox.put(self._stop)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _post(self, command: Callable[[], None]) -> None:
        with self._door:
            if not self._open:
                raise FiresideError(CLOSED)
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
        except BaseException:
            self.close()
            while self._running:  # so that nobody is left waiting for an answer
                self._inbox.get()()
            raise

    def _do_next(self) -> None:
        """Commands come first, then steps that someone waits for, then writing pages, and last reading ahead."""
        stepper = self._stepper
        if not self._inbox.empty():
            self._inbox.get()()
        elif not stepper.awaited and (stepper.pool.back_up_next(partial_pages=False) or self._tiers.writing):
            self._tiers.finish_writes(until=lambda: not self._inbox.empty())
        elif stepper.busy:
            self._step()
        else:
            self._inbox.get()()

    def _step(self) -> None:
        try:
            if self._speculator:
                self._speculator.propose(self._stepper)
            self._stepper.advance()
        except Exception as error:
            log.exception("A step failed")
            self._abandon(self._stepper.jobs, _describe(error))
            if self._device.type == "cuda":
                torch.cuda.synchronize()  # raises again after a fault that only a new process can mend

    def _add(self, job: Job) -> None:
        job.limit = min(job.limit, self.info.context)
        if isinstance(job, Reply) and len(job.tokens) >= self.info.context:  # which has shrunk since it was checked
            job.finish("context")
        elif len(job.tokens) > self.info.context:
            job.fail(f"The context has shrunk to {self.info.context:,} tokens, which is less than the prompt.")
        else:
            self._stepper.scheduler.add(job)

    def _cancel(self, chosen: Callable[[Reply], bool]) -> None:
        for job in self._stepper.jobs:
            if isinstance(job, Reply) and chosen(job):
                self._stepper.scheduler.remove(job)
                job.finish("cancelled")

    def _abandon(self, jobs: list[Job], message: str) -> None:
        for job in jobs:
            if not job.done:
                job.keeps_pages = False  # its latest rows may not have been computed
                self._stepper.scheduler.remove(job)
                job.fail(message)

    def _forget(self, conversation: str) -> None:
        self._cancel(lambda reply: reply.conversation == conversation)
        self._stepper.pool.forget(conversation)
        self._tiers.finish_writes()

    def _status(self) -> Status:
        pool, scheduler = self._stepper.pool, self._stepper.scheduler
        return Status(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting),
            pool_tokens=pool.frames.count * PAGE_TOKENS,
            active_tokens=(pool.frames.count - pool.available_pages) * PAGE_TOKENS,
            cached_tokens=pool.resting_pages * PAGE_TOKENS,
            host_cache_bytes=self._tiers.host.used_bytes,
            disk_cache_bytes=self._tiers.disk.used_bytes,
            **vars(self._stepper.totals),
        )

    def _build(self, sizes: Sizes) -> None:
        self._stepper = Stepper(self._decoder, sizes, self._tiers)
        frames = self._stepper.pool.frames
        self.info = msgspec.structs.replace(
            self.info, context=sizes.context, cache_bytes=frames.count * frames.frame_bytes
        )

    def _resize(self, context: int, prefill_chunk: int | None) -> None:
        options = msgspec.structs.replace(self._options, prefill_chunk=prefill_chunk)
        sizes = choose_sizes(self._decoder, options, context, reclaimable_bytes=self.info.cache_bytes)
        self._decoder, self._options = self._decoder.with_context(context), options
        jobs, totals = self._stepper.drain(), self._stepper.totals
        del self._stepper  # the old cache must go before the new one is made
        self._build(sizes)
        self._stepper.totals = totals
        for job in jobs:
            self._add(job)

    def _stop(self) -> None:
        self._running = False
        self._cancel(lambda _: True)
        self._abandon(self._stepper.jobs, CLOSED)
        deadline = time.monotonic() + CLOSING_SECONDS

        def out_of_time() -> bool:
            return time.monotonic() > deadline

        while not out_of_time() and (self._stepper.pool.back_up_next(partial_pages=True) or self._tiers.writing):
            self._tiers.finish_writes(until=out_of_time)
        self._tiers.close()
        del self._stepper, self._decoder, self._tiers, self._speculator
        if self._device.type == "cuda":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()


def _load(model: str, options: ModelOptions, on_progress: OnProgress) -> LoadedModel:
    decoder, info = load_model(model, options, on_progress)
    return LoadedModel(decoder, info, load_tokenizer(Path(info.path)))


def _describe(error: Exception) -> str:
    if isinstance(error, FiresideError):
        return str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return "The device ran out of memory. Lower --prefill-chunk or --cache-tokens, or close other programs."
    return f"The model failed with {type(error).__name__}: {str(error).partition(chr(10))[0]}. Load it again."
