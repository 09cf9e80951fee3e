"""Turns the scheduler's plans into steps of the model."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from fireside.distributed.driver import Driver
from fireside.distributed.messages import StepInput
from fireside.engine.job import Job, Outputs
from fireside.engine.kv_cache.block_store import BlockStore
from fireside.engine.sampling.sampler import device_sampling
from fireside.engine.scheduler import Work
from fireside.engine.settings import Sampling
from fireside.kernels.interface import Batch, DeviceSampler, DeviceSampling
from fireside.kernels.paging import SLOTS, Sizes, Span
from fireside.model.decoder import Decoder
from fireside.model.runner import ModelRunner, upload

Plan = list[Work[Job]]


@dataclass(frozen=True)
class Step:
    """A launched step. On a GPU it may still be running."""

    plan: Plan
    sampled_on_device: list[bool]  # for each work
    logits: Tensor
    sampled: Tensor  # on the host, once `finished`
    finished: torch.cuda.Event | None
    can_run_ahead: bool  # whether the next step can be launched before this one's outputs are seen
    driver: Driver | None

    def outputs(self) -> list[Outputs]:
        """Wait for the step, and return the outputs of each work."""
        if self.finished:
            self.finished.synchronize()
        if self.driver:
            self.driver.check()  # a GPU that stopped waiting for a dead rank has left nonsense
        tokens = self.sampled.tolist() if any(self.sampled_on_device) else []
        results: list[Outputs] = []
        start = 0
        for work, on_device in zip(self.plan, self.sampled_on_device, strict=True):
            rows = slice(start, start + work.outputs)
            results.append(self.logits[rows].cpu().numpy() if work.outputs and not on_device else tokens[rows])
            start = rows.stop
        return results


class Executor:
    """Keeps the device's tables in step with the jobs, sending only what has changed."""

    def __init__(self, decoder: Decoder, sizes: Sizes) -> None:
        self._sampler, self._device, self._driver = decoder.kernels.sampler, decoder.kernels.device, decoder.driver
        self._on_gpu, self._vocabulary = self._device.type == "cuda", decoder.config.vocabulary
        # A step with layers on the CPU is all but over once it is launched, so running ahead would only delay tokens.
        self._is_mixed = len(decoder.device_types) > 1
        self._sampled = torch.zeros(SLOTS, dtype=torch.int32, device=self._device)
        # Two, because the next step is launched before this one's tokens are read.
        self._host_sampled = [torch.zeros(SLOTS, dtype=torch.int32, pin_memory=self._on_gpu) for _ in range(2)]
        greedy = device_sampling(Sampling(temperature=0), seed=0, prompt_tokens=0, biases={})
        idle_settings = self._sampler.encode(greedy) if self._sampler else torch.zeros(0)
        self._settings = idle_settings.repeat(SLOTS, 1).to(self._device)
        self._slot_settings: list[DeviceSampling] = [greedy] * SLOTS
        sample = partial(_sample, self._sampler, self._settings, self._sampled) if self._sampler else None
        self.runner = runner = ModelRunner(decoder, sizes, sample)
        self.stores = [
            BlockStore(
                runner.cache_of(group), group, self._driver, [each.block_bytes[group] for each in runner.workers]
            )
            for group in range(len(runner.groups))
        ]

    def launch(self, plan: Plan) -> Step:
        outputs = sum(work.outputs for work in plan)
        can_sample = self._sampler is not None and outputs <= SLOTS
        spans = [Span(work.sequence.slot, work.start, work.rows) for work in plan]
        step = StepInput(spans, [work.sequence.adapter for work in plan], [], [])
        on_device = [self._update_slot(work, can_sample, step) for work in plan]
        if outputs == sum(work.rows for work in plan) <= SLOTS:
            logits = self.runner.replay(step)
        else:
            self.runner.forward(step)
            logits = self._compute_logits(plan, any(on_device))

        self._host_sampled.reverse()
        if any(on_device):
            self._host_sampled[0].copy_(self._sampled, non_blocking=True)
        finished = torch.cuda.current_stream(self._device).record_event() if self._on_gpu else None
        can_run_ahead = can_sample and all(
            not work.draft and (sampled or not work.outputs) for work, sampled in zip(plan, on_device, strict=True)
        )
        return Step(
            plan, on_device, logits, self._host_sampled[0], finished, can_run_ahead and not self._is_mixed, self._driver
        )

    def _update_slot(self, work: Work[Job], can_sample: bool, step: StepInput) -> bool:
        """Bring the device's tables up to date for this work, and say whether the device samples for it."""
        job = work.sequence
        assert job.blocks
        for group, table in enumerate(job.blocks.attention):
            if table.uploaded < len(table.blocks):
                step.block_tables.append((group, job.slot, table.uploaded, table.blocks[table.uploaded :]))
                table.uploaded = len(table.blocks)
        if job.blocks.state:
            step.states.append(job.blocks.state.access)
        if job.uploaded_tokens < len(job.tokens) or work.draft:
            start = min(job.uploaded_tokens, len(job.tokens))
            new_tokens = [*job.tokens[start:], *work.draft]
            upload(new_tokens, self.runner.token_table[job.slot, start : start + len(new_tokens)])
            job.uploaded_tokens = len(job.tokens)
        if not work.outputs:
            return False

        sampling = job.device_sampling(work.start + work.rows) if can_sample else None
        if self._sampler and sampling and sampling is not self._slot_settings[job.slot]:
            self._slot_settings[job.slot] = sampling
            upload(self._sampler.encode(sampling), self._settings[job.slot])
        # A device sampler writes the token after every output row, and only one sampled for the job is right.
        job.uploaded_tokens = work.start + work.rows - work.outputs + 1 + (sampling is not None)
        return sampling is not None

    def _compute_logits(self, plan: Plan, sample: bool) -> Tensor:
        ends = accumulate(work.rows for work in plan)
        wanted = [row for work, end in zip(plan, ends, strict=True) for row in range(end - work.outputs, end)]
        if 0 < len(wanted) <= SLOTS:
            return self.runner.compute_logits(wanted, sample)
        # A whole chunk's logits would take memory that no plan has counted, so they gather on the host.
        logits = torch.empty(len(wanted), self._vocabulary)
        for start in range(0, len(wanted), SLOTS):
            logits[start : start + SLOTS] = self.runner.compute_logits(wanted[start : start + SLOTS])
        return logits


def _sample(sampler: DeviceSampler, settings: Tensor, sampled: Tensor, logits: Tensor, batch: Batch) -> None:
    sampler.sample(logits, batch, settings, sampled[: len(logits)])
