"""Schedule, run, update: one model's steps, on the caller's thread."""

from dataclasses import dataclass

from fireside.engine.frames import Frames
from fireside.engine.job import Job
from fireside.engine.pool import PagePool
from fireside.engine.runner import Runner, Step
from fireside.engine.scheduler import Rank, Scheduler, Work
from fireside.engine.sizing import Sizes
from fireside.engine.tiers import Tiers
from fireside.errors import FiresideError
from fireside.kernels.paging import PAGE_TOKENS
from fireside.model.decoder import Decoder

# Raise this when the bytes of a page change for the same weights and tokens, to retire pages on disk.
PAGE_FORMAT = 1


@dataclass
class Totals:
    generated_tokens: int = 0
    read_tokens: int = 0  # of prompts
    reused_tokens: int = 0


class Stepper:
    def __init__(self, decoder: Decoder, sizes: Sizes, tiers: Tiers) -> None:
        config, kernels = decoder.config, decoder.kernels
        cache = kernels.new_cache(config.layers, sizes.pages, config.kv_heads, config.head_size, sizes.cache_bits)
        identity = f"{decoder.fingerprint} {kernels.name} {sizes.cache_bits} {PAGE_TOKENS} {PAGE_FORMAT}"
        self.pool = PagePool(Frames(cache), tiers, identity)
        self.scheduler = Scheduler[Job](self.pool, sizes.chunk, sizes.fair_rows)
        self.totals = Totals()
        self._runner = Runner(decoder, cache, sizes.context, sizes.chunk)
        self._has_adapters = bool(decoder.adapters)
        self._in_flight: Step | None = None

    @property
    def jobs(self) -> list[Job]:
        return self.scheduler.running + self.scheduler.waiting

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting or self._in_flight)

    @property
    def awaited(self) -> bool:
        """Whether there is work beyond reading ahead."""
        return any(job.rank != Rank.IDLE for job in self.jobs)

    @property
    def running_ahead(self) -> bool:
        return self._in_flight is not None

    def warm_up(self) -> None:
        """Record the commonest step, so that its kernels are compiled before anyone waits for them."""
        self._runner.prepare(rows=1, one_row_each=True, adapted=self._has_adapters)

    def drain(self) -> list[Job]:
        """Move the pages to the lower tiers, and give up the jobs for another stepper to finish."""
        self.settle()
        jobs = self.jobs
        for job in jobs:
            self.scheduler.remove(job)
        self.pool.evict_all()
        return jobs

    def advance(self) -> None:
        """Launch a step, then attend to the one before it, so that a GPU never waits for Python."""
        plan = self.scheduler.plan()
        self._tell_places()
        step = self._runner.launch(plan) if plan else None
        self.settle()
        self._in_flight = step
        if step and not step.can_run_ahead:
            self.settle()

    def settle(self) -> None:
        """Wait for the step in flight, if any, and hand its outputs to the jobs."""
        step, self._in_flight = self._in_flight, None
        if step is None:
            return
        for work, outputs in zip(step.plan, step.outputs(), strict=True):
            job = work.sequence
            if job.done:  # it ended after this step was launched
                continue
            known_tokens = len(job.tokens)
            try:
                job.absorb(work, outputs)
            except FiresideError as error:
                job.keeps_pages = False
                job.fail(str(error))
            self._count(work, len(job.tokens) - known_tokens)
            if job.done:
                self.scheduler.remove(job)
            elif job.rewound:
                job.rewound = False
                self.scheduler.preempt(job)
            elif work.rows > work.outputs:
                self.scheduler.publish(job)

    def _tell_places(self) -> None:
        places = {job: place for place, job in enumerate(self.scheduler.queue, 1)}
        for job in self.jobs:
            if places.get(job, 0) != job.place_in_queue:
                job.note_place(places.get(job, 0))

    def _count(self, work: Work[Job], generated_tokens: int) -> None:
        self.totals.generated_tokens += max(generated_tokens, 0)
        if work.start == work.sequence.cached_tokens:
            self.totals.reused_tokens += work.start
        if work.start == work.sequence.cached_tokens or work.rows > work.outputs:
            self.totals.read_tokens += work.rows
