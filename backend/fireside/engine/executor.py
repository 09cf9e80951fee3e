"""Turns the scheduler's plans into steps of the model."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from fireside.distributed.driver import Driver
from fireside.distributed.messages import StepInput
from fireside.engine.job import Job, Outputs
from fireside.engine.kv_cache.block_store import BlockStore
from fireside.engine.mtp import UNDRAFTED, MtpProposer
from fireside.engine.picture_encoder import PictureEncoder
from fireside.engine.sampling.sampler import device_sampling
from fireside.engine.scheduler import Work
from fireside.engine_api.settings import Sampling
from fireside.kernels.paging import SLOTS, Sizes, Span
from fireside.kernels.sampling import MAX_VOCABULARY, DeviceSampler, Draw, Sample
from fireside.model.decoder import Decoder
from fireside.model.runner import ModelRunner, upload
from fireside.text.tokenizer import Tokenizer

Plan = list[Work[Job]]


@dataclass(frozen=True)
class Step:
    """A launched step. On a GPU it may still be running."""

    works: list[tuple[Work[Job], Tensor | slice]]  # each with its logits, or with its place among the samples
    wait: Callable[[], list[Sample]]
    can_run_ahead: bool  # whether the next step can be launched before this one's outputs are seen
    driver: Driver | None

    def outputs(self) -> list[tuple[Work[Job], Outputs]]:
        samples = self.wait()
        if self.driver:
            self.driver.check()  # a GPU that stopped waiting for a dead rank has left nonsense
        return [(work, samples[own] if isinstance(own, slice) else own.cpu().numpy()) for work, own in self.works]


class Executor:
    """Keeps the device's tables in step with the jobs, sending only what has changed."""

    def __init__(self, decoder: Decoder, sizes: Sizes, tokenizer: Tokenizer) -> None:
        self._device, self._driver, self._vocabulary = decoder.kernels.device, decoder.driver, decoder.config.vocabulary
        # A step with layers on the CPU is all but over once it is launched, so running ahead would only delay tokens.
        self._is_mixed = len(decoder.device_types) > 1
        self._offloading = decoder.offloading
        self.runner = runner = ModelRunner(decoder, sizes)
        self.pictures = PictureEncoder(decoder.vision, decoder.tower) if decoder.vision and decoder.tower else None
        self._sampler: DeviceSampler | None = None
        if decoder.kernels.new_sampler and self._vocabulary <= MAX_VOCABULARY:
            spellings = list(map(tokenizer.token_bytes, range(self._vocabulary)))
            self._sampler = decoder.kernels.new_sampler(runner.token_table, spellings, tokenizer.end_ids)
        self.mtp = MtpProposer(runner, self._sampler) if runner.mtp else None
        self.stores = [
            BlockStore(
                runner.cache_of(group), group, self._driver, [each.block_bytes[group] for each in runner.workers]
            )
            for group in range(len(runner.groups))
        ]

    def warm_up(self) -> None:
        logits = self.runner.warm_up()
        if self._sampler:
            self._sampler.configure(0, device_sampling(Sampling(temperature=0), seed=0, prompt_tokens=0, biases={}))
            self._sampler.launch(logits, [Draw(0, 0, 0)])()

    def forward(self, plan: Plan) -> Tensor:
        """Launch the model, and return the logits of the plan's outputs."""
        # Where an expert runs changes its rounding, so none moves during a reply that is meant to be repeatable.
        for kernels in self._offloading:
            if not any(work.sequence.is_seeded for work in plan):
                kernels.adapt(sum(work.rows for work in plan))
        spans = [Span(work.sequence.slot, work.start, work.rows) for work in plan]
        step = StepInput(spans, [work.sequence.adapter for work in plan], [], [])
        for work in plan:
            self._update_slot(work, step)
        if self.mtp:
            self.runner.upload_block_tables(step.block_tables)
            step.block_tables.clear()
            self.mtp.launch(plan)
        embeddings = self.pictures.prepare(plan, step) if self.pictures else {}
        if not embeddings and sum(work.outputs for work in plan) == sum(work.rows for work in plan) <= SLOTS:
            return self.runner.replay(step)
        self.runner.forward(step, embeddings)
        return self._compute_logits(plan)

    def sample(self, plan: Plan, logits: Tensor) -> Step:
        """Follows `forward` once the jobs have had the outputs of the step before, on which their masks depend."""
        # A CPU has no sampler, and so skips `len`: its first call into PyTorch after a step is slow.
        sampler = self._sampler if self._sampler and len(logits) <= SLOTS else None
        works, draws, row, can_run_ahead = list[tuple[Work[Job], Tensor | slice]](), list[Draw](), 0, bool(sampler)
        for work in self.mtp.with_drafts(plan) if self.mtp else plan:
            job, row = work.sequence, row + work.outputs
            if not job.blocks:  # it has just ended, or gone back
                continue
            own = []
            if sampler and work.outputs and job.device_sampling and not job.wants_all_logits:
                sampler.configure(job.slot, job.device_sampling)
                own = job.device_draws(work, row - work.outputs)
            on_host = work.outputs and not own
            works.append(
                (work, logits[row - work.outputs : row] if on_host else slice(len(draws), len(draws) + len(own)))
            )
            draws += own
            can_run_ahead &= not (on_host or work.draft or self._is_mixed)
            if work.outputs:  # a device writes a token after every draw, and only the first is sure to stand
                job.uploaded_tokens = work.start + work.rows - work.outputs + 1 + bool(own)
        wait = sampler.launch(logits, draws) if sampler and draws else self._fence()
        depth = max(len(work.draft) * (UNDRAFTED in work.draft) for work in plan) if self.mtp else 0
        if depth and all(isinstance(own, slice) for _, own in works):  # drafts take the place of the logits
            self._draft_ahead([work for work, _ in works if work.outputs], depth)
        return Step(works, wait, can_run_ahead, self._driver)

    def _draft_ahead(self, sampled: Plan, tokens: int) -> None:
        """The next step will most likely want drafts as long as this one's."""
        assert self.mtp
        self.mtp.begin_next(sampled)
        self.runner.upload_block_tables([blocks for work in sampled for blocks in _new_blocks(work.sequence)])
        self.mtp.deepen(tokens)

    def _fence(self) -> Callable[[], list[Sample]]:
        """What waits for a step in which the device samples nothing."""
        finished = torch.cuda.current_stream(self._device).record_event() if self._device.type == "cuda" else None

        def wait() -> list[Sample]:
            if finished:
                finished.synchronize()
            return []

        return wait

    def _update_slot(self, work: Work[Job], step: StepInput) -> None:
        """Bring the device's tables up to date for this work."""
        job = work.sequence
        assert job.blocks
        step.block_tables.extend(_new_blocks(job))
        if job.blocks.state:
            step.states.append(job.blocks.state.access)
        draft = () if UNDRAFTED in work.draft else work.draft
        if job.uploaded_tokens < len(job.tokens) or draft:
            start = min(job.uploaded_tokens, len(job.tokens))
            upload([*job.tokens[start:], *draft], self.runner.token_table, job.slot, start)
            job.uploaded_tokens = len(job.tokens)

    def _compute_logits(self, plan: Plan) -> Tensor:
        ends = accumulate(work.rows for work in plan)
        wanted = [row for work, end in zip(plan, ends, strict=True) for row in range(end - work.outputs, end)]
        if 0 < len(wanted) <= SLOTS:
            return self.runner.compute_logits(wanted)
        # A whole chunk's logits would take memory that no plan has counted, so they gather on the host.
        logits = torch.empty(len(wanted), self._vocabulary)
        for start in range(0, len(wanted), SLOTS):
            logits[start : start + SLOTS] = self.runner.compute_logits(wanted[start : start + SLOTS])
        return logits


def _new_blocks(job: Job) -> list[tuple[int, int, int, list[int]]]:
    """What the device's block tables lack, which the caller must upload. See `StepInput`."""
    assert job.blocks
    lacking = []
    for group, table in enumerate(job.blocks.attention):
        if table.uploaded < len(table.blocks):
            lacking.append((group, job.slot, table.uploaded, table.blocks[table.uploaded :]))
            table.uploaded = len(table.blocks)
    return lacking
