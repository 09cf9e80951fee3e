"""Draft tokens from the model's multi-token prediction layers.

On a GPU they go from the sampler to the token table, and the host hears of them while they are being verified. The next
drafts follow at once, from as many of these as the device finds accepted, so it is busy while the host plans its step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from fireside.engine.generation import Generation
from fireside.engine.job import Job
from fireside.engine.kv_cache.manager import SequenceBlocks
from fireside.engine.scheduler import Work
from fireside.kernels.sampling import DeviceSampler, Draw, Sample
from fireside.model.config import MTP_TOKENS
from fireside.model.mtp import MtpRunner
from fireside.model.runner import ModelRunner, upload

UNDRAFTED = -1  # stands in a draft for a token that is yet to be made

# A head with only the first tokens of the vocabulary serves while they are this share of a reply's latest.
SHORT_HEAD_COVERAGE = 0.85
COVERAGE_TOKENS = 48

Wait = Callable[[], list[Sample]]


class _Start(NamedTuple):
    reply: Generation
    position: int  # of the token that the draft follows
    room: int  # for draft tokens, in its blocks
    unverified: tuple[int, ...] = ()  # the draft before, from that position on; this one follows what is accepted of it


@dataclass
class _Drafts:
    """Those that are made together."""

    starts: list[_Start] = field(default_factory=list)  # the most room first
    head: int = 0
    by_depth: list[Wait] = field(default_factory=list)

    def __post_init__(self) -> None:
        # By their blocks, since a reply that has gone back has new ones.
        self.rows: dict[SequenceBlocks | None, int] = {start.reply.blocks: row for row, start in enumerate(self.starts)}

    def serve(self, works: list[Work[Job]]) -> bool:
        """Drafts may grow only while all are wanted, since another's slot may hold other tokens by now."""
        longest = MTP_TOKENS if len(works) == len(self.starts) else len(self.by_depth)
        return all(
            (row := self.rows.get(work.sequence.blocks)) is not None
            and len(work.draft) <= min(longest, self.starts[row].room)
            for work in works
        )


class MtpProposer:
    def __init__(self, runner: ModelRunner, sampler: DeviceSampler | None) -> None:
        assert runner.mtp
        self._mtp, self._token_table, self._sampler = runner.mtp, runner.token_table, sampler
        self._offsets: dict[int, int] = {}  # for each slot of the last step: a position's row, less that position
        self._drafts = _Drafts()

    def can_draft(self, job: Job) -> bool:
        """A draft starts from a hidden state that the last step has left."""
        return job.slot in self._offsets

    def head_for(self, jobs: Sequence[Job]) -> int:
        if len(widths := self._mtp.head_widths) == 1:
            return 0
        recent = [token for job in jobs for token in job.tokens[-COVERAGE_TOKENS:]]
        return int(sum(map(widths[1].__gt__, recent)) >= SHORT_HEAD_COVERAGE * len(recent))

    def launch(self, plan: list[Work[Job]]) -> None:
        """Before each step, once its blocks are on the device: make whatever its drafts still lack."""
        works = [work for work in plan if UNDRAFTED in work.draft]
        if not self._drafts.serve(works):
            self._begin([_Start(_reply_of(work), work.start, len(work.draft)) for work in works])
        self.deepen(max((len(work.draft) for work in works), default=0))
        self._offsets, row = {}, 0
        for work in plan:
            self._offsets[work.sequence.slot] = row - work.start
            row += work.rows

    def with_drafts(self, plan: list[Work[Job]]) -> list[Work[Job]]:
        """Waits for the tokens of the last launch."""
        drafts, self._drafts = self._drafts, _Drafts()
        by_depth = [wait() for wait in drafts.by_depth]

        def filled(work: Work[Job]) -> Work[Job]:
            row = drafts.rows[work.sequence.blocks]
            return replace(work, draft=tuple(max(samples[row].token, 0) for samples in by_depth[: len(work.draft)]))

        return [filled(work) if UNDRAFTED in work.draft else work for work in plan]

    def begin_next(self, sampled: list[Work[Job]]) -> None:
        """Follows the sampler of a step. The replies may gain blocks, which must reach the device before `deepen`."""
        starts = []
        for work in sampled:
            reply, end = _reply_of(work), work.start + work.rows
            assert reply.blocks
            if room := reply.blocks.look_ahead(end, min(MTP_TOKENS, reply.limit - end - 1)):
                starts.append(_Start(reply, end - len(work.draft), room, work.draft))
        self._begin(starts)

    def _begin(self, starts: list[_Start]) -> None:
        starts = sorted(starts, key=lambda start: -start.room)
        self._drafts = _Drafts(starts, self.head_for([start.reply for start in starts]))
        slots, positions = [start.reply.slot for start in starts], [start.position for start in starts]
        rows = [self._offsets[slot] + position - 1 for slot, position in zip(slots, positions, strict=True)]
        lines = self._uploaded(MtpRunner.describe(slots, rows, positions)).view(len(self._mtp.rows), len(starts))
        if longest := max((len(start.unverified) for start in starts), default=0):
            lines[1:] += self._count_accepted(starts, longest)
        self._mtp.rows[:, : len(starts)] = lines

    def _count_accepted(self, starts: list[_Start], longest: int) -> Tensor:
        """The sampler has written its own tokens over each draft, so those that are still there were accepted."""
        table, places, drafted = self._token_table, list[int](), list[int]()
        for reply, position, _, draft in starts:
            first, padding = reply.slot * table.stride(0) + position, longest - len(draft)
            places += [*range(first, first + len(draft)), *[0] * padding]
            drafted += [*draft, *[UNDRAFTED] * padding]
        both = self._uploaded(places + drafted)
        is_there = table.view(-1).index_select(0, both[: len(places)]) == both[len(places) :]
        return is_there.view(-1, longest).cumprod(1).sum(1)

    def _uploaded(self, values: list[int]) -> Tensor:
        upload(values, tensor := self._token_table.new_empty(len(values)))
        return tensor

    def deepen(self, tokens: int) -> None:
        """Make each draft so long, as far as it has room."""
        drafts = self._drafts
        for depth in range(len(drafts.by_depth), tokens):
            if not (replies := [start.reply for start in drafts.starts if start.room > depth]):
                return
            logits = self._mtp.draft(depth, len(replies), drafts.head)
            drafts.by_depth.append(self._on_device(replies, logits, depth) or self._on_host(replies, logits))

    def _on_device(self, replies: list[Generation], logits: Tensor, depth: int) -> Wait | None:
        if not (self._sampler and all(reply.device_sampling for reply in replies)):
            return None
        draws = []
        for row, reply in enumerate(replies):
            assert reply.device_sampling
            self._sampler.configure(reply.slot, reply.device_sampling)
            draws.append(Draw(row, reply.slot, 0, None, reply.sampler.surprise_limit(len(reply.tokens) - 1)))
        return self._sampler.launch(logits, draws, self._mtp.positions(depth))

    def _on_host(self, replies: list[Generation], logits: Tensor) -> Wait:
        earlier, samples = [wait() for wait in self._drafts.by_depth], list[Sample]()
        for row, (reply, own) in enumerate(zip(replies, logits.cpu().numpy(), strict=True)):
            history = reply.tokens + [each[row].token for each in earlier]
            samples.append(Sample(reply.sampler.draft(own, history)))
            upload([samples[row].token], self._token_table, reply.slot, len(history))
        return partial(list, samples)


def _reply_of(work: Work[Job]) -> Generation:
    assert isinstance(work.sequence, Generation)
    return work.sequence
