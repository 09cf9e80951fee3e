"""Decides what each step computes. It works on lists and integers, never on tensors."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from fireside.engine.kv_cache.block_pool import Lease, PagePool
from fireside.engine.messages import Priority
from fireside.kernels.paging import PAGE_TOKENS, SLOTS

SHARED_CHUNK_DIVISOR = 8  # a chunk is this much smaller when someone is kept waiting by it
IDLE_CHUNK_DIVISOR = 16  # and this much when it is read ahead, since a message may come at any moment
PATIENCE_STEPS = 1024  # after which a side job no longer gives way


@dataclass(eq=False, kw_only=True)
class Sequence:
    tokens: list[int]
    limit: int  # the length at which it ends; no more than it has already, if it only reads
    priority: Priority = Priority.INTERACTIVE
    user: str = ""
    cache_salt: str = ""
    conversation: str = ""
    keeps_pages: bool = True
    wants_all_logits: bool = False

    draft: tuple[int, ...] = ()  # guesses at what follows, for the next step to check
    pending_tokens: int = 0  # picks of launched steps that have not yet reached `tokens`
    computed: int = 0  # tokens whose keys and values are computed, or launched
    cached_tokens: int | None = None  # of those, how many it found when it first ran
    lease: Lease | None = None
    slot: int = 0
    arrival: int = 0  # the order of arrival
    earlier_requests: int = 0  # open sequences of the same person and rank that arrived before it
    last_step: int = 0  # in which it decoded
    steps_passed_over: int = 0

    @property
    def length(self) -> int:
        return len(self.tokens) + self.pending_tokens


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

    def __init__(self, pool: PagePool, chunk: int, fair_rows: int) -> None:
        """`fair_rows` is how many of one person's sequences decode in a step while others have work too."""
        self.running: list[S] = []
        self.waiting: list[S] = []
        self.queue: list[S] = []  # the replies that the last plan had no room for, the next one first
        self._pool = pool
        self._chunk = chunk
        self._fair_rows = fair_rows
        self._free_slots = list(reversed(range(SLOTS)))
        self._arrivals = count()
        self._steps = 0
        self._priority = Priority.INTERACTIVE  # whose turn it is
        self._contested = False  # whether several people have work of that rank

    def add(self, sequence: S) -> None:
        sequence.arrival = next(self._arrivals)
        self.waiting.append(sequence)

    def remove(self, sequence: S) -> None:
        if sequence.lease:
            self.preempt(sequence)
        self.waiting.remove(sequence)

    def preempt(self, sequence: S) -> None:
        """Send a running sequence back to wait. Its pages stay cached unless others need the room."""
        assert sequence.lease
        self._pool.release(sequence.lease, sequence.tokens[: sequence.computed] if sequence.keeps_pages else [])
        self._free_slots.append(sequence.slot)
        sequence.lease, sequence.draft = None, ()
        self.running.remove(sequence)
        self.waiting.append(sequence)

    def plan(self) -> list[Work[S]]:
        """The next step. Sequences are moved on as if it had run, so the one after can be planned at once."""
        self._steps += 1
        self._take_stock()
        self._admit()
        decoding = self._plan_decoding()
        shared = decoding or self._contested or self._priority != Priority.INTERACTIVE
        divisor = IDLE_CHUNK_DIVISOR if self._priority == Priority.PREFETCH else SHARED_CHUNK_DIVISOR if shared else 1
        plan = decoding + self._plan_reading(max(self._chunk // divisor, 1))
        for work in plan:
            work.sequence.computed += work.rows
            work.sequence.draft = ()
            if work.outputs and not work.sequence.wants_all_logits:
                work.sequence.pending_tokens += 1
        return plan

    def decoding(self) -> list[S]:
        """The sequences whose next row is their last token, and whose turn it is."""
        ready = [s for s in self.running if s.priority == self._priority and s.computed + 1 == s.length < s.limit]
        return _each_persons(self._fair_rows, sorted(ready, key=lambda s: s.last_step)) if self._contested else ready

    def publish(self, sequence: S) -> None:
        """Share what a running sequence has read so far."""
        if sequence.lease and sequence.keeps_pages:
            self._pool.publish(sequence.lease, sequence.tokens[: sequence.computed])

    def _take_stock(self) -> None:
        everyone = sorted(self.running + self.waiting, key=lambda sequence: sequence.arrival)
        self._priority = min((sequence.priority for sequence in everyone), default=Priority.PREFETCH)
        seen = Counter[tuple[Priority, str]]()
        for sequence in everyone:
            if sequence.priority == Priority.BACKGROUND > self._priority:
                sequence.steps_passed_over += 1
                if sequence.steps_passed_over > PATIENCE_STEPS:
                    sequence.priority = Priority.INTERACTIVE
            elif sequence.priority > self._priority and sequence.lease:
                self.preempt(sequence)  # what it has read ahead is most likely what the newcomer wants
            sequence.earlier_requests = seen[sequence.priority, sequence.user]
            seen[sequence.priority, sequence.user] += 1
        self._contested = sum(rank == self._priority for rank, _ in seen) > 1

    def _admit(self) -> None:
        line = sorted((sequence for sequence in self.waiting if sequence.priority == self._priority), key=_precedence)
        self.queue = []
        for place, sequence in enumerate(line):
            if not self._gains_by_waiting(sequence) and not self._make_room_and_start(sequence):
                # Those behind it wait too, or small requests could keep a large one out for ever.
                self.queue = line[place:] if self._priority == Priority.INTERACTIVE else []
                return

    def _make_room_and_start(self, sequence: S) -> bool:
        if sequence.pending_tokens:
            return False
        while not self._start(sequence):
            last = max(self.running, key=_precedence)
            if (last.priority, last.earlier_requests) <= (sequence.priority, sequence.earlier_requests):
                return False
            self.preempt(last)
        return True

    def _gains_by_waiting(self, sequence: S) -> bool:
        """Whether another is about to read a page that this one needs as well."""
        for other in self.running:
            end = (other.computed // PAGE_TOKENS + 1) * PAGE_TOKENS
            reading = end <= len(other.tokens) and other.keeps_pages and other.priority == sequence.priority
            if reading and other.cache_salt == sequence.cache_salt and other.tokens[:end] == sequence.tokens[:end]:
                return True
        return False

    def _plan_decoding(self) -> list[Work[S]]:
        ready = self.decoding()
        for sequence in ready:
            while sequence.lease and not self._pool.grow(sequence.lease, sequence.length):
                self.preempt(max(self.running, key=_precedence))

        plan: list[Work[S]] = []
        spare_rows = SLOTS - len(ready)
        for sequence in ready:
            if sequence.lease:
                draft = sequence.draft[: min(spare_rows, sequence.limit - sequence.length - 1)]
                if draft and not self._pool.grow(sequence.lease, sequence.length + len(draft)):
                    draft = ()
                spare_rows -= len(draft)
                sequence.last_step = self._steps
                plan.append(Work(sequence, sequence.computed, 1 + len(draft), 1 + len(draft), draft))
        return plan

    def _plan_reading(self, budget: int) -> list[Work[S]]:
        """Share the chunk evenly, so that a short turn is not held up by a long prompt."""

        def unread(sequence: S) -> int:
            return len(sequence.tokens) - sequence.computed

        def generates(sequence: S) -> bool:
            return len(sequence.tokens) < sequence.limit

        # A last token that is to give a pick is planned as decoding.
        readers = sorted(
            (s for s in self.running if s.priority == self._priority and unread(s) > generates(s)), key=_precedence
        )
        readers = sorted((_each_persons(1, readers) if self._contested else readers)[:budget], key=unread)
        plan: list[Work[S]] = []
        for place, sequence in enumerate(readers):
            rows = min(unread(sequence), budget // (len(readers) - place))
            budget -= rows
            picks = generates(sequence) and rows == unread(sequence)
            plan.append(Work(sequence, sequence.computed, rows, rows if sequence.wants_all_logits else int(picks)))
        return plan

    def _start(self, sequence: S) -> bool:
        lease = (
            self._pool.lease(sequence.tokens, sequence.cache_salt, sequence.conversation) if self._free_slots else None
        )
        if lease is None:
            return False
        sequence.lease, sequence.slot, sequence.computed = lease, self._free_slots.pop(), lease.cached_tokens
        if sequence.cached_tokens is None:
            sequence.cached_tokens = lease.cached_tokens
        self.waiting.remove(sequence)
        self.running.append(sequence)
        return True


def _precedence(sequence: Sequence) -> tuple[Priority, int, int]:
    """Who goes first. Everyone's first request comes before anyone's second."""
    return sequence.priority, sequence.earlier_requests, sequence.arrival


def _each_persons(most: int, sequences: Iterable[S]) -> list[S]:
    """The first `most` of each person."""
    taken = Counter[str]()
    chosen = []
    for sequence in sequences:
        taken[sequence.user] += 1
        if taken[sequence.user] <= most:
            chosen.append(sequence)
    return chosen
