"""Decides what each step computes. It works on lists and integers, never on tensors."""

from bisect import insort
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Generic, TypeVar

from fireside.engine.pool import Lease, PagePool
from fireside.kernels.paging import PAGE_TOKENS

SLOTS = 64  # sequences that run at once, and also the most rows in a decode step
SHARED_CHUNK_DIVISOR = 8  # a chunk is this much smaller when someone is, or may soon be, kept waiting by it
PATIENCE_STEPS = 1024  # after which a side job no longer gives way


class Rank(IntEnum):
    """Only the first rank that has work gets to run."""

    REPLY = 0
    SIDE = 1
    IDLE = 2


@dataclass(eq=False, kw_only=True)
class Sequence:
    tokens: list[int]
    limit: int  # the length at which it ends; no more than it has already, if it only reads
    rank: Rank = Rank.REPLY
    scope: str = ""
    conversation: str = ""
    keeps_pages: bool = True
    wants_all_logits: bool = False

    draft: tuple[int, ...] = ()  # guesses at what follows, for the next step to check
    unseen: int = 0  # picks of launched steps that have not yet reached `tokens`
    read: int = 0  # tokens whose keys and values are computed, or launched
    cached_tokens: int | None = None  # of those, how many it found when it first ran
    lease: Lease | None = None
    slot: int = 0
    ticket: int = 0
    steps_passed_over: int = 0

    @property
    def length(self) -> int:
        return len(self.tokens) + self.unseen


S = TypeVar("S", bound=Sequence)


@dataclass(frozen=True)
class Work(Generic[S]):
    """One sequence's rows in a step."""

    sequence: S
    start: int
    rows: int
    outputs: int  # how many of the last rows give logits
    draft: tuple[int, ...] = ()  # the tokens of the last rows, where those are guesses


class Scheduler(Generic[S]):
    """The pool must hold a whole context. Then the oldest sequence can always go on, and none starves."""

    def __init__(self, pool: PagePool, chunk: int) -> None:
        self.running: list[S] = []
        self.waiting: list[S] = []
        self._pool = pool
        self._chunk = chunk
        self._free_slots = list(reversed(range(SLOTS)))
        self._tickets = count()
        self._rank = Rank.REPLY

    def add(self, sequence: S) -> None:
        sequence.ticket = next(self._tickets)
        self.waiting.append(sequence)

    def remove(self, sequence: S) -> None:
        if sequence.lease:
            self._stop(sequence)
        else:
            self.waiting.remove(sequence)

    def plan(self) -> list[Work[S]]:
        """The next step. Sequences are moved on as if it had run, so the one after can be planned at once."""
        rank = self._rank = self._choose_rank()
        self._admit(rank)
        decoding = self._plan_decoding()
        shared = decoding or rank != Rank.REPLY
        plan = decoding + self._plan_reading(
            rank, max(self._chunk // SHARED_CHUNK_DIVISOR, 1) if shared else self._chunk
        )
        for work in plan:
            work.sequence.read += work.rows
            work.sequence.draft = ()
            if work.outputs and not work.sequence.wants_all_logits:
                work.sequence.unseen += 1
        return plan

    def decoding(self) -> list[S]:
        """The sequences whose next row is their last token, among those that were last given a turn."""
        return [s for s in self.running if s.rank == self._rank and s.read + 1 == s.length < s.limit]

    def publish(self, sequence: S) -> None:
        """Share what a running sequence has read so far."""
        if sequence.lease and sequence.keeps_pages:
            self._pool.publish(sequence.lease, sequence.tokens[: sequence.read])

    def _choose_rank(self) -> Rank:
        everyone = self.running + self.waiting
        rank = min((sequence.rank for sequence in everyone), default=Rank.IDLE)
        for sequence in everyone:
            if sequence.rank == Rank.SIDE > rank:
                sequence.steps_passed_over += 1
                if sequence.steps_passed_over > PATIENCE_STEPS:
                    sequence.rank = Rank.REPLY
            elif sequence.rank > rank and sequence.lease:
                self._preempt(sequence)  # what it has read ahead is most likely what the newcomer wants
        return rank

    def _admit(self, rank: Rank) -> None:
        for sequence in [sequence for sequence in self.waiting if sequence.rank == rank]:
            if sequence.unseen:
                return
            if self._gains_by_waiting(sequence):
                continue
            while not self._start(sequence):
                outranked = [other for other in self.running if other.rank > rank]
                if not outranked:
                    return  # those behind it wait too, or small requests could keep a large one out for ever
                self._preempt(outranked[-1])

    def _gains_by_waiting(self, sequence: S) -> bool:
        """Whether another is about to read a page that this one needs as well."""
        for other in self.running:
            end = (other.read // PAGE_TOKENS + 1) * PAGE_TOKENS
            reading = end <= len(other.tokens) and other.keeps_pages and other.rank == sequence.rank
            if reading and other.scope == sequence.scope and other.tokens[:end] == sequence.tokens[:end]:
                return True
        return False

    def _plan_decoding(self) -> list[Work[S]]:
        ready = self.decoding()
        for sequence in ready:
            while sequence.lease and not self._pool.grow(sequence.lease, sequence.length):
                self._preempt(max(self.running, key=lambda other: (other.rank, other.ticket)))

        plan: list[Work[S]] = []
        spare_rows = SLOTS - len(ready)
        for sequence in ready:
            if sequence.lease:
                draft = sequence.draft[: min(spare_rows, sequence.limit - sequence.length - 1)]
                if draft and not self._pool.grow(sequence.lease, sequence.length + len(draft)):
                    draft = ()
                spare_rows -= len(draft)
                plan.append(Work(sequence, sequence.read, 1 + len(draft), 1 + len(draft), draft))
        return plan

    def _plan_reading(self, rank: Rank, budget: int) -> list[Work[S]]:
        """Share the chunk evenly, so that a short turn is not held up by a long prompt."""

        def unread(sequence: S) -> int:
            return len(sequence.tokens) - sequence.read

        def generates(sequence: S) -> bool:
            return len(sequence.tokens) < sequence.limit

        # A last token that is to give a pick has been planned as decoding.
        readers = [s for s in self.running if s.rank == rank and unread(s) > int(generates(s))]
        readers = sorted(readers[:budget], key=unread)
        plan: list[Work[S]] = []
        for place, sequence in enumerate(readers):
            rows = min(unread(sequence), budget // (len(readers) - place))
            budget -= rows
            picks = generates(sequence) and rows == unread(sequence)
            plan.append(Work(sequence, sequence.read, rows, rows if sequence.wants_all_logits else int(picks)))
        return plan

    def _start(self, sequence: S) -> bool:
        lease = self._pool.lease(sequence.tokens, sequence.scope, sequence.conversation) if self._free_slots else None
        if lease is None:
            return False
        sequence.lease, sequence.slot, sequence.read = lease, self._free_slots.pop(), lease.cached_tokens
        if sequence.cached_tokens is None:
            sequence.cached_tokens = lease.cached_tokens
        self.waiting.remove(sequence)
        insort(self.running, sequence, key=_ticket)
        return True

    def _stop(self, sequence: S) -> None:
        assert sequence.lease
        self._pool.release(sequence.lease, sequence.tokens[: sequence.read] if sequence.keeps_pages else [])
        self._free_slots.append(sequence.slot)
        self.running.remove(sequence)
        sequence.lease, sequence.draft = None, ()

    def _preempt(self, sequence: S) -> None:
        """Send it back to wait. Its pages stay cached unless others need the room."""
        self._stop(sequence)
        insort(self.waiting, sequence, key=_ticket)


def _ticket(sequence: Sequence) -> int:
    return sequence.ticket
