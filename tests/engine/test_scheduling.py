"""Drives the scheduler, the pool and the tiers at random, with a model whose cache can be checked exactly."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fireside.engine.kv_cache.block_pool import PagePool
from fireside.engine.kv_cache.block_store import Frames
from fireside.engine.kv_cache.tiers import Budgets, Tiers
from fireside.engine.messages import Priority
from fireside.engine.scheduler import PATIENCE_STEPS, SLOTS, Scheduler, Sequence
from fireside.kernels.paging import PAGE_TOKENS

CONTEXT = 4 * PAGE_TOKENS
PAGE_BYTES = 8 * PAGE_TOKENS
conversations = st.sampled_from("abc")


def digests(sequence, tokens):
    """What each position's cache should hold: it depends on the scope and on every token so far."""
    values, value = [], ord(sequence.cache_salt or "-")
    for token in tokens:
        values.append(value := hash((value, token)))
    return values


class Machine:
    """A scheduler whose steps write digests into real frames, and check all those before them."""

    def __init__(self, pages, chunk, budgets):
        self.cache = torch.zeros(1, pages, PAGE_TOKENS, dtype=torch.int64)
        self.tiers = Tiers(budgets)
        self.pool = PagePool(Frames(self.cache), self.tiers, "digests", most_recalled_pages=6)
        self.scheduler = Scheduler(self.pool, chunk, fair_rows=2)
        self.in_flight = []

    @property
    def open(self):
        return self.scheduler.running + self.scheduler.waiting

    def step(self, run_ahead=False):
        plan = self.scheduler.plan()
        cache = self.cache[0].numpy()
        for work in plan:
            sequence, end = work.sequence, work.start + work.rows
            tokens = sequence.tokens + [self.sample(sequence)] * (end - len(work.draft) - len(sequence.tokens))
            expected = digests(sequence, [*tokens, *work.draft][:end])
            frames = sequence.lease.frames
            assert cache[frames].reshape(-1)[: work.start].tolist() == expected[: work.start]
            for position in range(work.start, end):
                cache[frames[position // PAGE_TOKENS], position % PAGE_TOKENS] = expected[position]
        self.settle()
        self.in_flight = plan
        if not run_ahead or any(work.draft for work in plan):
            self.settle()

    def sample(self, sequence):
        return digests(sequence, sequence.tokens)[-1] % 2

    def settle(self):
        plan, self.in_flight = self.in_flight, []
        for work in plan:
            sequence = work.sequence
            if sequence not in self.open:
                continue
            if work.outputs:
                sequence.pending_tokens -= 1
                for guess in (*work.draft, None):
                    sequence.tokens.append(self.sample(sequence))
                    if sequence.tokens[-1] != guess:
                        break
                if work.draft:
                    sequence.computed = len(sequence.tokens) - 1
            assert len(sequence.tokens) <= sequence.limit
            if len(sequence.tokens) == sequence.limit and (work.outputs or work.start + work.rows == sequence.limit):
                self.scheduler.remove(sequence)
            else:
                self.scheduler.publish(sequence)


class RandomUse(RuleBasedStateMachine):
    @initialize(
        pages=st.integers(4, 9),
        chunk=st.sampled_from([9, 40, 200]),
        host_pages=st.sampled_from([0, 2, 6, 99]),
        disk_pages=st.sampled_from([0, 3, 99]),
    )
    def begin(self, pages, chunk, host_pages, disk_pages):
        self.folder = tempfile.TemporaryDirectory()
        self.setup = pages, chunk, Budgets(host_pages * PAGE_BYTES, disk_pages * PAGE_BYTES, Path(self.folder.name))
        self.machine = Machine(*self.setup)
        self.histories = [[]]

    @rule(
        data=st.data(),
        kept=st.integers(0, CONTEXT) | st.just(CONTEXT),
        added=st.tuples(st.integers(0, 3), st.integers(1, 90)),
        reply=st.integers(1, 70),
        priority=st.sampled_from([Priority.INTERACTIVE, Priority.INTERACTIVE, Priority.BACKGROUND, Priority.PREFETCH]),
        conversation=conversations,
    )
    def send(self, data, kept, added, reply, rank, conversation):
        token, count = added
        tokens = (data.draw(st.sampled_from(self.histories))[:kept] + [token] * count)[: CONTEXT - 1]
        self.histories.append(tokens)
        self.machine.scheduler.add(
            Sequence(
                tokens=tokens,
                limit=len(tokens) if rank == Priority.PREFETCH else min(len(tokens) + reply, CONTEXT),
                priority=rank,
                user=conversation,
                cache_salt="x" if conversation == "c" else "y",
                conversation=conversation,
                keeps_pages=rank != Priority.BACKGROUND,
            )
        )

    @rule(count=st.integers(1, 40), run_ahead=st.booleans())
    def step(self, count, run_ahead):
        for _ in range(count):
            self.machine.step(run_ahead)

    @rule(draft=st.lists(st.integers(0, 1), min_size=1, max_size=7))
    def speculate(self, draft):
        self.machine.settle()
        for sequence in self.machine.scheduler.decoding():
            sequence.draft = tuple(draft)
        self.machine.step()

    @precondition(lambda self: self.machine.open)
    @rule(data=st.data())
    def cancel(self, data):
        self.machine.scheduler.remove(data.draw(st.sampled_from(self.machine.open)))

    @rule(conversation=conversations)
    def forget(self, conversation):
        for sequence in self.machine.open:
            if sequence.conversation == conversation:
                self.machine.scheduler.remove(sequence)
        self.machine.pool.forget({conversation})
        assert all(
            page.conversations - {conversation} == page.conversations != set() for page in self.machine.tiers.index
        )

    @rule()
    def evict(self):
        self.machine.pool.evict_all()

    @rule(pages=st.integers(1, 9))
    def idle(self, pages):
        for _ in range(pages):
            self.machine.pool.back_up_next(partial_pages=True)
        self.machine.tiers.finish_writes()

    @rule(damage=st.booleans(), recall=st.booleans())
    def restart(self, damage, recall):
        self.machine.tiers.close()
        self.machine = Machine(*self.setup)
        for path in sorted(Path(self.folder.name).iterdir())[: 2 * damage]:
            path.write_bytes(b"?" * 8 + path.read_bytes()[8:])
        if recall:
            self.machine.pool.recall_next()

    @invariant()
    def every_frame_has_exactly_one_use(self):
        pool, leases = self.machine.pool, [sequence.lease for sequence in self.machine.scheduler.running]
        resident = [page for page in self.machine.tiers.index if page.frame is not None]
        private = [frame for lease in leases for frame in lease.frames[len(lease.pages) :]]
        assert sorted(pool._free + private + [page.frame for page in resident]) == list(range(pool.frames.count))
        holders = Counter(page for lease in leases for page in lease.pages)
        assert {page: page.holders for page in self.machine.tiers.index if page.holders} == holders
        assert set(pool._resting) == set(resident) - set(holders)

    @invariant()
    def tiers_keep_their_budgets_and_list_what_they_hold(self):
        tiers = self.machine.tiers
        for shelf in (tiers.host, tiers.disk):
            assert sum(shelf.sizes.values()) == shelf.used_bytes <= shelf.budget
        assert {page for page in tiers.index if page.frame is None} <= {*tiers.host.sizes, *tiers.disk.sizes}
        assert {*tiers.host.sizes, *tiers.disk.sizes} <= set(tiers.index)

    def teardown(self):
        if not hasattr(self, "machine"):
            return
        for _ in range(2 * CONTEXT * len(self.machine.open)):
            self.machine.step(run_ahead=True)
        assert not self.machine.open, "a request starved"
        assert self.machine.pool.available_pages == self.machine.pool.frames.count
        self.machine.tiers.finish_writes()
        assert len(list(Path(self.folder.name).iterdir())) == len(self.machine.tiers.disk.sizes)
        self.machine.tiers.close()
        self.folder.cleanup()


TestRandomUse = RandomUse.TestCase
TestRandomUse.settings = settings(max_examples=120, stateful_step_count=40, deadline=None, derandomize=True)


def finishes_among_endless_replies(sequence, steps):
    machine = Machine(4, 40, Budgets())
    machine.scheduler.add(Sequence(tokens=[1] * 9, limit=20))
    machine.step()
    machine.scheduler.add(sequence)
    for step in range(steps):
        if len(machine.open) < 4:
            machine.scheduler.add(Sequence(tokens=[step] * 9, limit=20 + step % 7))
        machine.step()
    return sequence not in machine.open


def test_small_requests_cannot_keep_out_one_that_needs_the_whole_pool():
    assert finishes_among_endless_replies(Sequence(tokens=[0] * (CONTEXT - 5), limit=CONTEXT), steps=50)


def test_a_side_job_gives_way_to_replies_but_not_for_ever():
    def side_job():
        return Sequence(tokens=[0] * 50, limit=55, priority=Priority.BACKGROUND)

    assert not finishes_among_endless_replies(side_job(), steps=PATIENCE_STEPS)
    assert finishes_among_endless_replies(side_job(), steps=PATIENCE_STEPS + 50)


@pytest.mark.parametrize("pages", [8, 400], ids=["short of pages", "short of slots"])
def test_one_persons_flood_does_not_hold_up_another(pages):
    machine = Machine(pages, 64, Budgets())
    flood = [Sequence(tokens=[n] * 40, limit=CONTEXT, user="script") for n in range(SLOTS + 20)]
    for sequence in flood:
        machine.scheduler.add(sequence)
    for _ in range(30):
        machine.step()
    assert machine.scheduler.queue == sorted(machine.scheduler.waiting, key=flood.index) != []

    chat = Sequence(tokens=[999] * 12, limit=32, user="reader")
    machine.scheduler.add(chat)
    rows = []
    while chat in machine.open:
        machine.step(run_ahead=True)
        rows.append(sum(work.rows for work in machine.in_flight))
    assert len(rows) <= 3 + 20 + 1  # its prompt at half of each small chunk, and then a token in every step
    assert max(rows) <= 64 // 8 + 2 + 1
