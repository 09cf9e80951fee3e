"""Schedule, run, update: one model's steps, on the caller's thread."""

import time
from dataclasses import dataclass

from fireside.engine.executor import Executor, Step
from fireside.engine.job import Job
from fireside.engine.kv_cache.manager import KVCacheManager
from fireside.engine.kv_cache.tiers import Tiers
from fireside.engine.scheduler import Scheduler, Work
from fireside.engine_api.messages import Priority
from fireside.errors import FiresideError
from fireside.kernels.paging import Sizes
from fireside.model.decoder import Decoder
from fireside.placement.plan import Plan
from fireside.text.tokenizer import Tokenizer

FAIR_ROWS = {"cuda": 16, "cpu": 3}  # about as many as make a step little slower than one row does


@dataclass
class Totals:
    generated_tokens: int = 0
    read_tokens: int = 0  # of prompts
    reused_tokens: int = 0


class EngineCore:
    def __init__(self, decoder: Decoder, plan: Plan, tiers: Tiers, tokenizer: Tokenizer) -> None:
        sizes = Sizes(plan.context, plan.prefill_chunk, plan.pages, plan.cache_bits)
        self.executor = Executor(decoder, sizes, tokenizer)
        fingerprint = f"{decoder.fingerprint} {plan.cache_bits}"
        self.cache = KVCacheManager(self.executor.runner.groups, self.executor.stores, tiers, fingerprint)
        self.scheduler = Scheduler[Job](self.cache, plan.prefill_chunk, FAIR_ROWS[plan.slowest_device])
        self.mtp = self.executor.mtp
        self.totals = Totals()
        self._in_flight: Step | None = None
        self._is_timed = plan.slowest_device == "cuda"  # a CPU takes longer than anyone would like even for one row
        self._step_began = 0.0

    @property
    def jobs(self) -> list[Job]:
        return self.scheduler.running + self.scheduler.waiting

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting or self._in_flight)

    @property
    def awaited(self) -> bool:
        """Whether there is work beyond prefetching."""
        return any(job.priority != Priority.PREFETCH for job in self.jobs)

    @property
    def running_ahead(self) -> bool:
        return self._in_flight is not None

    def forget(self, owners: set[str]) -> None:
        self.cache.forget(owners)
        if self.executor.pictures:
            self.executor.pictures.forget()

    def close(self) -> None:
        """Once settled: give up the jobs, move the pages to the lower tiers, and free the device's memory."""
        for job in self.jobs:
            self.scheduler.remove(job)
        self.cache.close()
        del self.executor, self.mtp

    def advance(self) -> None:
        """Launch the model, attend to the step before, and launch the sampler, so that a GPU never waits for Python."""
        if not self._in_flight:
            self._step_began = time.perf_counter()
        plan = self.scheduler.plan()
        self._report_queue()
        logits = self.executor.forward(plan) if plan else None
        self.settle()
        if logits is not None:
            self._in_flight = self.executor.sample(plan, logits)
            if not self._in_flight.can_run_ahead:
                self.settle()

    def settle(self) -> None:
        """Wait for the step in flight, if any, and hand its outputs to the jobs."""
        step, self._in_flight = self._in_flight, None
        if step is None:
            return
        results = step.outputs()
        if self._is_timed:
            began, self._step_began = self._step_began, time.perf_counter()
            prefilled = sum(work.rows - work.outputs for work, _ in results)
            self.scheduler.shared_chunk.observe(prefilled, self._step_began - began)
        for work, outputs in results:
            job = work.sequence
            if job.done:  # it was cancelled after this step was launched
                continue
            known_tokens = len(job.tokens)
            try:
                job.update(work, outputs)
            except FiresideError as error:
                job.keeps_pages = False
                job.fail(str(error))
            self._count(work, len(job.tokens) - known_tokens)
            if job.done:
                self.scheduler.remove(job)
            elif job.rewound:
                job.rewound, job.pending_tokens = False, 0  # a row that is launched already goes unsampled
                if job.blocks:
                    self.scheduler.preempt(job)

    def _report_queue(self) -> None:
        positions = {job: position for position, job in enumerate(self.scheduler.queue, 1)}
        for job in self.jobs:
            if positions.get(job, 0) != job.queue_position:
                job.note_position(positions.get(job, 0))

    def _count(self, work: Work[Job], generated_tokens: int) -> None:
        self.totals.generated_tokens += max(generated_tokens, 0)
        if work.start == work.sequence.cached_tokens:
            self.totals.reused_tokens += work.start
        if work.start == work.sequence.cached_tokens or work.rows > work.outputs:
            self.totals.read_tokens += work.rows
