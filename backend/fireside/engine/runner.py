"""Turns a plan into tensors and kernel calls."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from fireside.engine.job import Job, Outputs
from fireside.engine.pool import Lease
from fireside.engine.scheduler import SLOTS, Work
from fireside.kernels.interface import Batch, DeviceSampling
from fireside.kernels.paging import Span, pages_for
from fireside.model.decoder import Decoder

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

    def outputs(self) -> list[Outputs]:
        """Wait for the step, and return the outputs of each work."""
        if self.finished:
            self.finished.synchronize()
        picks = self.picks.tolist() if any(self.picked_on_device) else []
        results: list[Outputs] = []
        start = 0
        for work, on_device in zip(self.plan, self.picked_on_device, strict=True):
            rows = slice(start, start + work.outputs)
            results.append(self.logits[rows].cpu().numpy() if work.outputs and not on_device else picks[rows])
            start = rows.stop
        return results


class Runner:
    """Owns the buffers of a step. They never move, so that decode steps can be replayed."""

    def __init__(self, decoder: Decoder, cache: Tensor, context: int, chunk: int) -> None:
        self._decoder = decoder
        self._cache = cache
        self._sampler = decoder.kernels.sampler
        self._device = decoder.kernels.device
        self._on_gpu = self._device.type == "cuda"
        self._slots = [_Slot() for _ in range(SLOTS)]
        self._replays: dict[tuple[int, bool, bool], Callable[[], None]] = {}

        most_rows = chunk + SLOTS
        self._scratch = decoder.new_scratch(most_rows)
        self._logits = torch.empty(SLOTS, decoder.config.vocabulary, device=self._device)
        self._rows = self._integers(2 * most_rows)  # a step's slots, then its positions
        self._adapters = self._integers(most_rows)
        self._token_table = self._integers(SLOTS, context + 1)
        self._page_table = self._integers(SLOTS, pages_for(context))
        self._picks = self._integers(SLOTS)
        # Two, because the next step is launched before this one's picks are read.
        self._host_picks = [torch.zeros(SLOTS, dtype=torch.int32, pin_memory=self._on_gpu) for _ in range(2)]
        idle_settings = self._sampler.encode(_GREEDY) if self._sampler else self._integers(0)
        self._settings = idle_settings.repeat(SLOTS, 1).to(self._device)

    def launch(self, plan: Plan) -> Step:
        slots = [work.sequence.slot for work in plan for _ in range(work.rows)]
        positions = [position for work in plan for position in range(work.start, work.start + work.rows)]
        outputs = sum(work.outputs for work in plan)
        can_pick = self._sampler is not None and outputs <= SLOTS
        on_device = [self._update_slot(work, can_pick) for work in plan]
        self._upload(slots + positions, self._rows[: 2 * len(slots)])
        if adapted := any(work.sequence.adapter >= 0 for work in plan):
            self._upload(
                [work.sequence.adapter for work in plan for _ in range(work.rows)], self._adapters[: len(slots)]
            )

        logits = self._logits if outputs <= SLOTS else self._logits.new_empty(outputs, self._logits.shape[1])
        if outputs == len(slots) <= SLOTS:
            self.prepare(outputs, one_row_each=outputs == len(plan), adapted=adapted)()
        else:
            self._run(plan, logits[:outputs], any(on_device), adapted)

        self._host_picks.reverse()
        if any(on_device):
            self._host_picks[0].copy_(self._picks, non_blocking=True)
        finished = torch.cuda.current_stream().record_event() if self._on_gpu else None
        can_run_ahead = can_pick and all(
            not work.draft and (picked or not work.outputs) for work, picked in zip(plan, on_device, strict=True)
        )
        return Step(plan, on_device, logits, self._host_picks[0], finished, can_run_ahead)

    def _update_slot(self, work: Work[Job], can_pick: bool) -> bool:
        """Bring the device's tables up to date for this work, and say whether the device picks for it."""
        job = work.sequence
        assert job.lease
        slot = self._slots[job.slot]
        if slot.lease is not job.lease:
            slot.lease, slot.frames, slot.tokens = job.lease, [], 0
        if slot.frames != job.lease.frames:
            slot.frames = job.lease.frames.copy()
            self._upload(slot.frames, self._page_table[job.slot, : len(slot.frames)])
        if slot.tokens < len(job.tokens) or work.draft:
            start = min(slot.tokens, len(job.tokens))
            news = [*job.tokens[start:], *work.draft]
            self._upload(news, self._token_table[job.slot, start : start + len(news)])
            slot.tokens = len(job.tokens)
        if not work.outputs:
            return False

        sampling = job.device_sampling() if can_pick else None
        if self._sampler and sampling and sampling is not slot.sampling:
            slot.sampling = sampling
            self._upload(self._sampler.encode(sampling), self._settings[job.slot])
        # A device sampler writes the token after every output row, and only a pick of its own is sure to be right.
        slot.tokens = work.start + work.rows - work.outputs + 1 + (sampling is not None)
        return sampling is not None

    def prepare(self, rows: int, one_row_each: bool, adapted: bool) -> Callable[[], None]:
        """The replay of a step whose every row gives logits."""
        key = rows, one_row_each, adapted
        if key not in self._replays:
            decoder, cache, sampler = self._decoder, self._cache, self._sampler
            batch, scratch = self._batch(rows, one_row_each, None, adapted), self._scratch.first(rows)
            logits, picks, settings = self._logits[:rows], self._picks[:rows], self._settings

            def step() -> None:
                decoder.read(batch, cache, scratch)
                decoder.predict(scratch.hidden, logits)
                if sampler:
                    sampler.sample(logits, batch, settings, picks)

            self._replays[key] = decoder.kernels.record(step)
        return self._replays[key]

    def _run(self, plan: Plan, logits: Tensor, picks_wanted: bool, adapted: bool) -> None:
        ends = list(accumulate(work.rows for work in plan))
        spans = [Span(work.sequence.slot, work.start, work.rows) for work in plan]
        batch, scratch = self._batch(ends[-1], ends[-1] == len(plan), spans, adapted), self._scratch.first(ends[-1])
        self._decoder.read(batch, self._cache, scratch)
        if not len(logits):
            return
        wanted = self._integers(len(logits))
        self._upload(
            [row for work, end in zip(plan, ends, strict=True) for row in range(end - work.outputs, end)], wanted
        )
        self._decoder.predict(scratch.hidden.index_select(0, wanted), logits)
        if self._sampler and picks_wanted:
            slots, positions = batch.slots.index_select(0, wanted), batch.positions.index_select(0, wanted)
            picking = Batch(slots, positions, self._token_table, self._page_table, False, None)
            self._sampler.sample(logits, picking, self._settings, self._picks[: len(logits)])

    def _batch(self, rows: int, one_row_each: bool, spans: list[Span] | None, adapted: bool) -> Batch:
        slots, positions = self._rows[:rows], self._rows[rows : 2 * rows]
        adapters = self._adapters[:rows] if adapted else None
        return Batch(slots, positions, self._token_table, self._page_table, one_row_each, spans, adapters)

    def _integers(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.int32, device=self._device)

    def _upload(self, values: list[int] | Tensor, target: Tensor) -> None:
        """From pinned memory, since a copy from any other would wait for the steps already launched."""
        source = torch.from_numpy(np.asarray(values, np.int32))  # NumPy reads a long list several times as fast
        target.copy_(source.pin_memory() if self._on_gpu else source, non_blocking=True)


_GREEDY = DeviceSampling(
    seed=0,
    prompt_tokens=0,
    temperature=0,
    top_k=0,
    top_p=1,
    min_p=0,
    repetition_penalty=1,
    repetition_range=0,
    repetition_decay=0,
    presence_penalty=0,
    frequency_penalty=0,
    biases={},
)
