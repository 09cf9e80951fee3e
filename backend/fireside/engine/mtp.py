"""Draft tokens from the model's multi-token prediction layers, made just before the step that verifies them.

On a GPU they go from the sampler to the token table, and the host hears of them while that step runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from fireside.engine.generation import Generation
from fireside.engine.job import Job
from fireside.engine.scheduler import Work
from fireside.kernels.sampling import DeviceSampler, Draw, Sample
from fireside.model.mtp import MtpRunner
from fireside.model.runner import ModelRunner, upload

UNDRAFTED = -1  # stands in a draft for a token that is yet to be made

# A head with only the first tokens of the vocabulary serves while they are this share of a reply's latest.
SHORT_HEAD_COVERAGE = 0.85
COVERAGE_TOKENS = 48


class MtpProposer:
    def __init__(self, runner: ModelRunner, sampler: DeviceSampler | None) -> None:
        assert runner.mtp
        self._mtp, self._token_table, self._sampler = runner.mtp, runner.token_table, sampler
        self._offsets: dict[int, int] = {}  # for each slot of the last step: a position's row, less that position
        self._works: list[Work[Job]] = []  # those being drafted for, the longest draft first
        self._drafts: list[Callable[[], list[Sample]]] = []  # for each depth

    def can_draft(self, job: Job) -> bool:
        """A draft starts from a hidden state that the last step has left."""
        return job.slot in self._offsets

    def head_for(self, jobs: Sequence[Job]) -> int:
        if len(widths := self._mtp.head_widths) == 1:
            return 0
        recent = [token for job in jobs for token in job.tokens[-COVERAGE_TOKENS:]]
        return int(sum(map(widths[1].__gt__, recent)) >= SHORT_HEAD_COVERAGE * len(recent))

    def launch(self, plan: list[Work[Job]]) -> None:
        """Before each step, once its blocks are on the device."""
        works = sorted((work for work in plan if UNDRAFTED in work.draft), key=lambda work: -work.rows)
        self._works, self._drafts = works, []
        if works:
            self._draft(works)
        self._offsets, row = {}, 0
        for work in plan:
            self._offsets[work.sequence.slot] = row - work.start
            row += work.rows

    def with_drafts(self, plan: list[Work[Job]]) -> list[Work[Job]]:
        """Waits for the tokens of the last launch."""
        by_depth = [wait() for wait in self._drafts]
        drafts = {
            work.sequence: tuple(max(samples[index].token, 0) for samples in by_depth[: len(work.draft)])
            for index, work in enumerate(self._works)
        }
        self._works, self._drafts = [], []
        return [replace(work, draft=drafts[work.sequence]) if work.sequence in drafts else work for work in plan]

    def _draft(self, works: list[Work[Job]]) -> None:
        replies = [work.sequence for work in works if isinstance(work.sequence, Generation)]
        slots, positions = [reply.slot for reply in replies], [work.start for work in works]
        rows = [self._offsets[slot] + position - 1 for slot, position in zip(slots, positions, strict=True)]
        upload(MtpRunner.describe(rows, slots, positions), self._mtp.rows.view(-1))
        head = self.head_for(replies)
        sampler = self._sampler if all(reply.device_sampling for reply in replies) else None
        histories = [] if sampler else [reply.tokens.copy() for reply in replies]
        for reply in replies:
            if sampler and reply.device_sampling:
                sampler.configure(reply.slot, reply.device_sampling)
        limits = [reply.sampler.surprise_limit(len(reply.tokens) - 1) for reply in replies]
        for depth in range(len(works[0].draft)):
            count = sum(len(work.draft) > depth for work in works)
            logits = self._mtp.draft(depth, count, head)
            if sampler:
                draws = [Draw(row, slots[row], positions[row] + depth, None, limits[row]) for row in range(count)]
                self._drafts.append(sampler.launch(logits, draws))
                continue
            for reply, history, own in zip(replies, histories, logits.cpu().numpy(), strict=False):
                history.append(reply.sampler.draft(own, history))
                upload(history[-1:], self._token_table[reply.slot, len(history) - 1 : len(history)])
            self._drafts.append(partial(list, [Sample(history[-1]) for history in histories]))
