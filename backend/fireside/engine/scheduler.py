"""Decides what each step computes. It works on lists and integers, never on tensors."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from fireside.engine.kv_cache.block_table import CachedSequence
from fireside.engine.kv_cache.manager import KVCacheManager, SequenceBlocks
from fireside.engine.picture_runs import PictureRun
from fireside.engine.shared_chunk import SharedChunk
from fireside.engine_api.messages import Priority
from fireside.kernels.paging import PAGE_TOKENS, SLOTS

PREFETCH_CHUNK_DIVISOR = 16  # a chunk is this much smaller in a prefetch, since a message may come at any moment
MAX_LOGIT_ROWS = 256  # in a prefill that keeps every row's logits, which take up to a megabyte each
PATIENCE_STEPS = 1024  # after which a background request no longer gives way
WATCHFUL_CHUNK_DIVISOR = 32
WATCHFUL_STEPS = 1024  # for which API calls keep to short steps after a person's last work, in case more follows


@dataclass(eq=False, kw_only=True)
class Sequence(CachedSequence):
    limit: int  # the length at which it ends; no more than it has already, if it is only prefilled
    priority: Priority = Priority.INTERACTIVE
    user: str = ""
    from_api: bool = False
    wants_all_logits: bool = False
    picture_runs: tuple[PictureRun, ...] = ()

    draft: tuple[int, ...] = ()  # for the next step to verify
    pending_tokens: int = 0  # sampled by launched steps, but not yet in `tokens`
    computed: int = 0  # tokens that are in its blocks, or launched
    cached_tokens: int | None = None  # of those, how many it found when it first ran
    blocks: SequenceBlocks | None = None
    slot: int = 0
    uploaded_tokens: int = 0  # how many the device's token table has right
    arrival: int = 0
    earlier_requests: int = 0  # open sequences of the same user and kind that arrived before it
    last_step: int = 0  # in which it decoded
    steps_passed_over: int = 0

    @property
    def length(self) -> int:
        return len(self.tokens) + self.pending_tokens


S = TypeVar("S", bound=Sequence)


@dataclass(slots=True)  # a frozen one takes four times as long to make
class Work(Generic[S]):
    """One sequence's rows in a step."""

    sequence: S
    start: int
    rows: int
    outputs: int  # how many of the last rows give logits
    draft: tuple[int, ...] = ()  # the tokens of the last rows, where those are draft tokens


class Scheduler(Generic[S]):
    """Every pool must hold a whole sequence. Then the oldest can always go on, and none starves."""

    def __init__(self, cache: KVCacheManager, chunk: int, fair_rows: int) -> None:
        """`fair_rows` is how many of one user's sequences decode in a step while others have work too."""
        self.running: list[S] = []
        self.waiting: list[S] = []
        self.queue: list[S] = []  # the interactive ones that the last plan had no room for, the next one first
        self.shared_chunk = SharedChunk(chunk)
        self._cache = cache
        self._chunk = chunk
        self._fair_rows = fair_rows
        self._free_slots = list(reversed(range(SLOTS)))
        self._arrivals = count()
        self._steps = 0
        self._priority = Priority.INTERACTIVE  # whose turn it is among people; API calls run beside any
        self._contested = False  # whether several users have a turn
        self._watchful_until = 0  # a step

    def add(self, sequence: S) -> None:
        sequence.arrival = next(self._arrivals)
        self.waiting.append(sequence)

    def remove(self, sequence: S) -> None:
        if sequence.blocks:
            self.preempt(sequence)
        self.waiting.remove(sequence)

    def preempt(self, sequence: S) -> None:
        """Send a running sequence back to wait. Its pages stay cached unless others need the room."""
        assert sequence.blocks
        sequence.blocks.free(sequence.computed if sequence.keeps_pages else 0)
        self._free_slots.append(sequence.slot)
        sequence.blocks, sequence.draft = None, ()
        self.running.remove(sequence)
        self.waiting.append(sequence)

    def plan(self) -> list[Work[S]]:
        """The next step. Sequences are moved on as if it had run, so the one after can be planned at once."""
        self._steps += 1
        for sequence in self.running:
            assert sequence.blocks
            sequence.blocks.commit(sequence.computed)
        self._take_stock()
        if self.waiting or self.queue:
            self._admit()
        decoding = self.decoding()
        prefilling = self._prefilling() if len(decoding) < len(self.running) else []
        budget = self._prefill_budget(decoding, prefilling)
        if any(sequence.wants_all_logits for sequence in self.running):
            budget = min(budget, MAX_LOGIT_ROWS)
        prefilling = prefilling[:budget]
        if whole := next(filter(_indivisible_rows, prefilling), None):
            prefilling, budget = [whole], max(budget, _indivisible_rows(whole))
        # Each gets its first row before any gets more, since only a first row is worth preempting another for.
        for sequence in decoding + prefilling:
            while sequence.blocks and not _reserve(sequence, sequence.blocks):
                self.preempt(max(self.running, key=_precedence))
        plan = self._plan_decode(decoding) + (self._plan_prefill(prefilling, budget) if prefilling else [])
        for sequence in self.running:
            sequence.draft = ()
        for work in plan:
            work.sequence.computed += work.rows
            if work.outputs and not work.sequence.wants_all_logits:
                work.sequence.pending_tokens += 1
        return plan

    def decoding(self) -> list[S]:
        """The sequences whose next row is their last token, and whose turn it is."""
        ready = [s for s in self._in_turn() if s.computed + 1 == s.length < s.limit]
        return _each_users(self._fair_rows, sorted(ready, key=lambda s: s.last_step)) if self._contested else ready

    def _prefilling(self) -> list[S]:
        ready = sorted(filter(_prefills, self._in_turn()), key=_precedence)
        return _each_users(1 if self._contested else SLOTS, ready)

    def _in_turn(self) -> list[S]:
        """API calls stand still while a person waits for a first token."""
        people = [s for s in self.running if not s.from_api and s.priority == self._priority]
        if self._priority == Priority.INTERACTIVE and any(map(_prefills, people)):
            return people
        return people + [sequence for sequence in self.running if sequence.from_api]

    def _prefill_budget(self, decoding: list[S], prefilling: list[S]) -> int:
        is_awaited = any(not s.from_api and s.priority == Priority.INTERACTIVE for s in prefilling)
        if any(s.priority == Priority.PREFETCH for s in prefilling):
            return max(self._chunk // PREFETCH_CHUNK_DIVISOR, 1)
        if self._is_watchful and not is_awaited:
            return max(self._chunk // WATCHFUL_CHUNK_DIVISOR, 1)
        is_shared = len({s.user for s in self._in_turn()}) > 1 if self._is_watchful else self._contested
        if decoding or is_shared or any(s.priority != Priority.INTERACTIVE for s in prefilling):
            return self.shared_chunk.rows
        return self._chunk

    @property
    def _is_watchful(self) -> bool:
        return self._steps < self._watchful_until

    def _take_stock(self) -> None:
        everyone = sorted(self.running + self.waiting, key=lambda sequence: sequence.arrival)
        people = [sequence for sequence in everyone if not sequence.from_api]
        self._priority = min((sequence.priority for sequence in people), default=Priority.PREFETCH)
        if len(people) == len(everyone):
            self._watchful_until = 0
        elif people:
            self._watchful_until = self._steps + WATCHFUL_STEPS
        seen: dict[tuple[bool, Priority, str], int] = {}
        for sequence in everyone:
            if sequence.priority > self._priority and not sequence.from_api:
                self._pass_over(sequence)
            sequence.earlier_requests = seen.get(key := (sequence.from_api, sequence.priority, sequence.user), 0)
            seen[key] = sequence.earlier_requests + 1
        users = sum(from_api or priority == self._priority for from_api, priority, _ in seen)
        self._contested = users > 1 or self._is_watchful

    def _pass_over(self, sequence: S) -> None:
        if sequence.priority == Priority.BACKGROUND:
            sequence.steps_passed_over += 1
            if sequence.steps_passed_over > PATIENCE_STEPS:
                sequence.priority = Priority.INTERACTIVE
        elif sequence.blocks:
            self.preempt(sequence)  # what it has prefetched is most likely what the newcomer wants

    def _admit(self) -> None:
        line = sorted((s for s in self.waiting if s.from_api or s.priority == self._priority), key=_precedence)
        self.queue = []
        for position, sequence in enumerate(line):
            if not self._gains_by_waiting(sequence) and not self._make_room_and_start(sequence):
                # Those behind it wait too, or small requests could keep a large one out for ever.
                self.queue = [each for each in line[position:] if each.priority == Priority.INTERACTIVE]
                return

    def _make_room_and_start(self, sequence: S) -> bool:
        if sequence.pending_tokens:
            return False
        while not self._start(sequence):
            last = max(self.running, key=_precedence)
            if _precedence(last)[:-1] <= _precedence(sequence)[:-1]:
                return False
            self.preempt(last)
        return True

    def _gains_by_waiting(self, sequence: S) -> bool:
        """Whether another is about to prefill a page that this one needs as well."""
        for other in self.running:
            end = (other.computed // PAGE_TOKENS + 1) * PAGE_TOKENS
            prefills = (
                end <= len(other.tokens) and other.keeps_pages and _precedence(other)[:2] == _precedence(sequence)[:2]
            )
            if prefills and other.cache_salt == sequence.cache_salt and other.cache_ids(end) == sequence.cache_ids(end):
                return True
        return False

    def _plan_decode(self, sequences: list[S]) -> list[Work[S]]:
        plan: list[Work[S]] = []
        spare_rows = SLOTS - len(sequences)
        for sequence in sequences:
            if sequence.blocks:
                draft = sequence.draft and sequence.draft[: min(spare_rows, sequence.limit - sequence.length - 1)]
                rows = sequence.blocks.extend(sequence.computed, 1 + len(draft), drafting=True)
                spare_rows -= rows - 1
                sequence.last_step = self._steps
                plan.append(Work(sequence, sequence.computed, rows, rows, draft[: rows - 1]))
        return plan

    def _plan_prefill(self, sequences: list[S], budget: int) -> list[Work[S]]:
        """Share the chunk evenly, so that a short turn is not held up by a long prompt."""
        plan: list[Work[S]] = []
        for served, sequence in enumerate(sorted(sequences, key=_uncomputed)):
            if sequence.blocks:
                wanted = min(_before_next_picture(sequence), budget // (len(sequences) - served))
                rows = sequence.blocks.extend(sequence.computed, wanted, drafting=False)
                budget -= rows
                samples = len(sequence.tokens) < sequence.limit and rows == _uncomputed(sequence)
                plan.append(
                    Work(sequence, sequence.computed, rows, rows if sequence.wants_all_logits else int(samples))
                )
        return plan

    def _start(self, sequence: S) -> bool:
        if not self._free_slots or not (blocks := self._cache.allocate(sequence)):
            return False
        sequence.blocks, sequence.slot = blocks, self._free_slots.pop()
        sequence.computed, sequence.uploaded_tokens = blocks.cached_tokens, 0
        if sequence.cached_tokens is None:
            sequence.cached_tokens = blocks.cached_tokens
        self.waiting.remove(sequence)
        self.running.append(sequence)
        return True


def _precedence(sequence: Sequence) -> tuple[bool, Priority, int, int]:
    """Who goes first. People come before API calls, and everyone's first request before anyone's second."""
    return sequence.from_api, sequence.priority, sequence.earlier_requests, sequence.arrival


def _prefills(sequence: Sequence) -> bool:
    """A last token that is to give a sample counts as decoding."""
    length = len(sequence.tokens)
    return length - sequence.computed > (length < sequence.limit)


def _uncomputed(sequence: Sequence) -> int:
    return len(sequence.tokens) - sequence.computed


def _before_next_picture(sequence: Sequence) -> int:
    """A step runs the tower at most once for a sequence, so that others and Stop wait no longer than that takes."""
    starts = (run.positions.start for run in sequence.picture_runs if run.positions.start > sequence.computed)
    return min(next(starts, len(sequence.tokens)), len(sequence.tokens)) - sequence.computed


def _indivisible_rows(sequence: Sequence) -> int:
    runs = (run.positions for run in sequence.picture_runs if run.is_indivisible)
    return next((run.stop - sequence.computed for run in runs if sequence.computed in run), 0)


def _reserve(sequence: Sequence, blocks: SequenceBlocks) -> bool:
    """Room for the fewest rows with which it can go on."""
    rows = _indivisible_rows(sequence) if sequence.picture_runs else 0
    return blocks.reserve(sequence.computed) and (not rows or blocks.extend(sequence.computed, rows, False) == rows)


def _each_users(most: int, sequences: Iterable[S]) -> list[S]:
    """The first `most` of each user, whose API calls count apart."""
    taken = Counter[tuple[str, bool]]()
    chosen = []
    for sequence in sequences:
        taken[user := (sequence.user, sequence.from_api)] += 1
        if taken[user] <= most:
            chosen.append(sequence)
    return chosen
