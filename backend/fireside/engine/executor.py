"""Turns the scheduler's plans into steps of the model."""

from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from fireside.distributed.driver import Driver
from fireside.distributed.messages import Rows
from fireside.engine.job import Job, Outputs
from fireside.engine.kv_cache.block_pool import Lease
from fireside.engine.kv_cache.block_store import Frames
from fireside.engine.sampling.sampler import device_sampling
from fireside.engine.scheduler import Work
from fireside.engine.settings import Sampling
from fireside.kernels.interface import Batch, DeviceSampler, DeviceSampling
from fireside.kernels.paging import SLOTS, Span
from fireside.model.decoder import Decoder
from fireside.model.runner import Forward, upload
from fireside.placement.estimate import Sizes

Plan = list[Work[Job]]


@dataclass
class _Slot:
    """What the device's tables hold for one slot, so that only changes are sent."""

    lease: Lease | None = None
    frames: list[int] = field(default_factory=list)
    tokens: int = 0  # how many are right
    sampling: DeviceSampling | None = None


@dataclass(frozen=True)
class Step:
    """A launched step. On a GPU it may still be running."""

    plan: Plan
    picked_on_device: list[bool]  # for each work
    logits: Tensor
    picks: Tensor  # on the host, once `finished`
    finished: torch.cuda.Event | None
    can_run_ahead: bool  # whether the next step can be launched before this one's outputs are seen
    driver: Driver | None

    def outputs(self) -> list[Outputs]:
        """Wait for the step, and return the outputs of each work."""
        if self.finished:
            self.finished.synchronize()
        if self.driver:
            self.driver.check()  # a GPU that stopped waiting for a dead rank has left nonsense
        picks = self.picks.tolist() if any(self.picked_on_device) else []
        results: list[Outputs] = []
        start = 0
        for work, on_device in zip(self.plan, self.picked_on_device, strict=True):
            rows = slice(start, start + work.outputs)
            results.append(self.logits[rows].cpu().numpy() if work.outputs and not on_device else picks[rows])
            start = rows.stop
        return results


class Executor:
    """Keeps the device's tables in step with the jobs."""

    def __init__(self, decoder: Decoder, sizes: Sizes) -> None:
        self._sampler, self._device, self._driver = decoder.kernels.sampler, decoder.kernels.device, decoder.driver
        self._on_gpu, self._vocabulary = self._device.type == "cuda", decoder.config.vocabulary
        # A step with layers on the CPU is all but over once it is launched, so running ahead would only delay tokens.
        self._is_mixed = len(decoder.device_types) > 1
        self._slots = [_Slot() for _ in range(SLOTS)]
        self._picks = torch.zeros(SLOTS, dtype=torch.int32, device=self._device)
        # Two, because the next step is launched before this one's picks are read.
        self._host_picks = [torch.zeros(SLOTS, dtype=torch.int32, pin_memory=self._on_gpu) for _ in range(2)]
        greedy = device_sampling(Sampling(temperature=0), seed=0, prompt_tokens=0, biases={})
        idle_settings = self._sampler.encode(greedy) if self._sampler else torch.zeros(0)
        self._settings = idle_settings.repeat(SLOTS, 1).to(self._device)
        pick = partial(_sample, self._sampler, self._settings, self._picks) if self._sampler else None
        self.forward = Forward(decoder, sizes, pick)
        self.frames = Frames(*self.forward.caches, driver=self._driver, remote_bytes=self.forward.workers_frame_bytes)

    def launch(self, plan: Plan) -> Step:
        outputs = sum(work.outputs for work in plan)
        can_pick = self._sampler is not None and outputs <= SLOTS
        spans = [Span(work.sequence.slot, work.start, work.rows) for work in plan]
        rows = Rows(spans, [work.sequence.adapter for work in plan], {})
        on_device = [self._update_slot(work, can_pick, rows.frames) for work in plan]
        if outputs == sum(work.rows for work in plan) <= SLOTS:
            logits = self.forward.replay(rows)
        else:
            self.forward.read(rows)
            logits = self._predict(plan, any(on_device))

        self._host_picks.reverse()
        if any(on_device):
            self._host_picks[0].copy_(self._picks, non_blocking=True)
        finished = torch.cuda.current_stream(self._device).record_event() if self._on_gpu else None
        can_run_ahead = can_pick and all(
            not work.draft and (picked or not work.outputs) for work, picked in zip(plan, on_device, strict=True)
        )
        return Step(
            plan, on_device, logits, self._host_picks[0], finished, can_run_ahead and not self._is_mixed, self._driver
        )

    def _update_slot(self, work: Work[Job], can_pick: bool, new_frames: dict[int, list[int]]) -> bool:
        """Bring the device's tables up to date for this work, and say whether the device picks for it."""
        job = work.sequence
        assert job.lease
        slot = self._slots[job.slot]
        if slot.lease is not job.lease:
            slot.lease, slot.frames, slot.tokens = job.lease, [], 0
        if slot.frames != job.lease.frames:
            slot.frames = new_frames[job.slot] = job.lease.frames.copy()
        if slot.tokens < len(job.tokens) or work.draft:
            start = min(slot.tokens, len(job.tokens))
            news = [*job.tokens[start:], *work.draft]
            upload(news, self.forward.token_table[job.slot, start : start + len(news)])
            slot.tokens = len(job.tokens)
        if not work.outputs:
            return False

        sampling = job.device_sampling() if can_pick else None
        if self._sampler and sampling and sampling is not slot.sampling:
            slot.sampling = sampling
            upload(self._sampler.encode(sampling), self._settings[job.slot])
        # A device sampler writes the token after every output row, and only a pick of its own is sure to be right.
        slot.tokens = work.start + work.rows - work.outputs + 1 + (sampling is not None)
        return sampling is not None

    def _predict(self, plan: Plan, pick: bool) -> Tensor:
        ends = accumulate(work.rows for work in plan)
        wanted = [row for work, end in zip(plan, ends, strict=True) for row in range(end - work.outputs, end)]
        if 0 < len(wanted) <= SLOTS:
            return self.forward.predict(wanted, pick)
        # A whole chunk's logits would take memory that no plan has counted, so they gather on the host.
        logits = torch.empty(len(wanted), self._vocabulary)
        for start in range(0, len(wanted), SLOTS):
            logits[start : start + SLOTS] = self.forward.predict(wanted[start : start + SLOTS])
        return logits


def _sample(sampler: DeviceSampler, settings: Tensor, picks: Tensor, logits: Tensor, batch: Batch) -> None:
    sampler.sample(logits, batch, settings, picks[: len(logits)])
