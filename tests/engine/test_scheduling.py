"""Drives the scheduler and the KV cache at random, with a model whose cache can be checked exactly."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fireside.engine.kv_cache.block_store import BlockStore
from fireside.engine.kv_cache.manager import KVCacheManager
from fireside.engine.kv_cache.tiers import Budgets, Tiers
from fireside.engine.scheduler import PATIENCE_STEPS, SLOTS, WATCHFUL_STEPS, Scheduler, Sequence
from fireside.engine.shared_chunk import SharedChunk
from fireside.engine_api.messages import Priority
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.model.cache_spec import AttentionSpec, RecurrentSpec, plan_groups

CONTEXT = 8 * PAGE_TOKENS
PAGE_BYTES = 8 * PAGE_TOKENS
FULL, WINDOW, STATE = AttentionSpec(1, 2), AttentionSpec(1, 2, window=40), RecurrentSpec(2 * PAGE_TOKENS)
owners = st.sampled_from("abc")


def digests(sequence, tokens):
    """What each position's cache should hold: it depends on the cache salt and on every token so far."""
    values, value = [], ord(sequence.cache_salt or "-")
    for token in tokens:
        values.append(value := hash((value, token)))
    return values


class Machine:
    """A scheduler whose steps write digests into real blocks, and check all those that a kernel would read."""

    def __init__(self, pages, chunk, budgets, specs=(FULL,), context=CONTEXT):
        groups = plan_groups(specs, context, chunk, pages)
        caches = [torch.zeros(1, group.blocks, PAGE_TOKENS, dtype=torch.int64) for group in groups]
        self.caches = [cache[0].numpy() for cache in caches]
        self.tiers = Tiers(budgets)
        self.cache = KVCacheManager(groups, [BlockStore([each.view(torch.uint8)]) for each in caches], self.tiers, "")
        self.scheduler = Scheduler(self.cache, chunk, fair_rows=2)
        self.in_flight = []

    @property
    def open(self):
        return self.scheduler.running + self.scheduler.waiting

    def step(self, run_ahead=False):
        plan = self.scheduler.plan()
        accesses = [work.sequence.blocks.state.access for work in plan if work.sequence.blocks.state]
        touched = Counter(block for read, writes in accesses for block in {read, *writes.values()})
        assert all(touched[block] == 1 for _, writes in accesses for block in writes.values())
        for work in plan:
            sequence, end = work.sequence, work.start + work.rows
            tokens = sequence.tokens + [self.sample(sequence)] * (end - len(work.draft) - len(sequence.tokens))
            self.compute(sequence.blocks, work.start, digests(sequence, [*tokens, *work.draft][:end]))
        self.settle()
        self.in_flight = plan
        if not run_ahead or any(work.draft for work in plan):
            self.settle()

    def compute(self, blocks, start, expected):
        for table, cache in zip(blocks.attention, self.caches, strict=False):
            for position in range(start, len(expected)):
                cache[table.blocks[position // PAGE_TOKENS], position % PAGE_TOKENS] = expected[position]
            seen = slice(max(start + 1 - (table.pool.group.window or len(expected)), 0), len(expected))
            assert cache[table.blocks].reshape(-1)[seen].tolist() == expected[seen]
        if blocks.state:
            read, writes = blocks.state.access
            assert self.caches[-1][read, 0] == expected[start - 1] if start else read == -1
            for position, block in writes.items():
                self.caches[-1][block] = expected[position - 1]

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
                for drafted in (*work.draft, None):
                    sequence.tokens.append(self.sample(sequence))
                    if sequence.tokens[-1] != drafted:
                        break
                if work.draft:
                    sequence.computed = len(sequence.tokens) - 1
            assert len(sequence.tokens) <= sequence.limit
            if len(sequence.tokens) == sequence.limit and (work.outputs or work.start + work.rows == sequence.limit):
                self.scheduler.remove(sequence)


class RandomUse(RuleBasedStateMachine):
    @initialize(
        pages=st.sampled_from([8, 9, 12, 18]),
        chunk=st.sampled_from([9, 40, 200]),
        host_pages=st.sampled_from([0, 2, 6, 99]),
        disk_pages=st.sampled_from([0, 3, 99]),
        specs=st.sampled_from([(FULL,), (WINDOW,), (FULL, WINDOW), (FULL, STATE), (STATE, WINDOW, FULL)]),
    )
    def begin(self, pages, chunk, host_pages, disk_pages, specs):
        self.folder = tempfile.TemporaryDirectory()
        budgets = Budgets(host_pages * PAGE_BYTES, disk_pages * PAGE_BYTES, Path(self.folder.name))
        self.setup = pages, chunk, budgets, specs
        self.machine = Machine(*self.setup)
        self.histories = [[]]

    @rule(
        data=st.data(),
        kept=st.integers(0, CONTEXT) | st.just(CONTEXT),
        added=st.tuples(st.integers(0, 3), st.integers(1, 150)),
        reply=st.integers(1, 70),
        priority=st.sampled_from([Priority.INTERACTIVE, *Priority]),
        from_api=st.booleans(),
        owner=owners,
        spacing=st.sampled_from([7, 33, 50, 999]),
        cache_ttl=st.sampled_from([None, None, 0]),
    )
    def send(self, data, kept, added, reply, priority, from_api, owner, spacing, cache_ttl):
        token, count = added
        tokens = (data.draw(st.sampled_from(self.histories))[:kept] + [token] * count)[: CONTEXT - 1]
        self.histories.append(tokens)
        self.machine.scheduler.add(
            Sequence(
                tokens=tokens,
                limit=len(tokens) if priority == Priority.PREFETCH else min(len(tokens) + reply, CONTEXT),
                priority=priority,
                from_api=from_api and priority == Priority.INTERACTIVE,
                user=owner,
                cache_salt="x" if owner == "c" else "y",
                owner=owner,
                cache_ttl=cache_ttl,
                restore_points=tuple(range(spacing, len(tokens), spacing)),
                keeps_pages=priority != Priority.BACKGROUND,
            )
        )

    @rule(count=st.integers(1, 60), run_ahead=st.booleans())
    def step(self, count, run_ahead):
        for _ in range(count):
            self.machine.step(run_ahead)

    @rule(draft=st.lists(st.integers(0, 1), min_size=1, max_size=7))
    def speculate(self, draft):
        self.machine.settle()
        for sequence in self.machine.scheduler.decoding():
            sequence.draft = tuple(draft)
        self.machine.step()

    @rule(count=st.integers(1, 60))
    def rewind(self, count):
        self.machine.settle()
        for sequence in self.machine.scheduler.decoding()[:1]:
            del sequence.tokens[max(len(sequence.tokens) - count, sequence.prompt_tokens) :]
            sequence.computed = len(sequence.tokens) - 1
            self.machine.scheduler.preempt(sequence)
            sequence.tokens.append(9)  # so that it does not merely find the same pages again
            sequence.limit = min(sequence.limit + 1, CONTEXT)
            if len(sequence.tokens) == sequence.limit:
                self.machine.scheduler.remove(sequence)

    @precondition(lambda self: self.machine.open)
    @rule(data=st.data())
    def cancel(self, data):
        self.machine.scheduler.remove(data.draw(st.sampled_from(self.machine.open)))

    @rule(owner=owners)
    def forget(self, owner):
        for sequence in self.machine.open:
            if sequence.owner == owner:
                self.machine.scheduler.remove(sequence)
        self.machine.cache.forget({owner})
        assert not any(owner in page.owners for page in self.machine.tiers.index)

    @rule()
    def evict(self):
        for pool in self.machine.cache.pools:
            pool.evict_all()

    @rule(pages=st.integers(1, 20))
    def idle(self, pages):
        for _ in range(pages):
            self.machine.cache.back_up_next(volatile=True)
        self.machine.tiers.finish_writes()

    @rule(damage=st.booleans(), preload=st.booleans())
    def restart(self, damage, preload):
        self.machine.tiers.close()
        self.machine = Machine(*self.setup)
        for path in sorted(Path(self.folder.name).iterdir())[:: 3 if damage else 99][1:]:
            path.write_bytes(b"?" * 8 + path.read_bytes()[8:])
        while preload and self.machine.cache.preload_next():
            pass

    @invariant()
    def every_block_has_exactly_one_use(self):
        for number, pool in enumerate(self.machine.cache.pools):
            tables = [sequence.blocks.tables[number] for sequence in self.machine.scheduler.running]
            pages = [page for page in self.machine.tiers.index if page.group == pool.key]
            resident = [page for page in pages if page.block is not None]
            private = [block for table in tables for block in private_blocks(table)]
            assert sorted(pool._free + private + [page.block for page in resident]) == list(range(pool.group.blocks))
            held = Counter(page for table in tables for page in table.pages.values())
            assert {page: page.ref_count for page in pages if page.ref_count} == held
            assert set(pool.evictable) == set(resident) - set(held)
            assert all(page.owners or page.ref_count for page in pages)

    @invariant()
    def tiers_keep_their_budgets_and_list_what_they_hold(self):
        tiers = self.machine.tiers
        for tier in (tiers.host, tiers.disk):
            assert sum(tier.sizes.values()) == tier.used_bytes <= tier.budget
        assert {page for page in tiers.index if page.block is None} <= {*tiers.host.sizes, *tiers.disk.sizes}
        assert {*tiers.host.sizes, *tiers.disk.sizes} <= set(tiers.index)
        assert all(page.expires > 0 for page in tiers.disk.sizes)

    def teardown(self):
        if not hasattr(self, "machine"):
            return
        for _ in range(2 * CONTEXT * len(self.machine.open)):
            self.machine.step(run_ahead=True)
        assert not self.machine.open, "a request starved"
        assert all(pool.available == pool.group.blocks for pool in self.machine.cache.pools)
        self.machine.tiers.finish_writes()
        assert len(list(Path(self.folder.name).iterdir())) == len(self.machine.tiers.disk.sizes)
        self.machine.tiers.close()
        self.folder.cleanup()


def private_blocks(table):
    if table.pool.group.recurrent:
        blocks = [block for position, block in table.blocks.items() if position not in table.pages]
        return blocks + [table.reserved] * (table.reserved is not None)
    return [block for index, block in enumerate(table.blocks) if index >= table.first and index not in table.pages]


TestRandomUse = RandomUse.TestCase
TestRandomUse.settings = settings(max_examples=200, stateful_step_count=40, deadline=None, derandomize=True)


def finishes_among_endless_replies(sequence, steps):
    machine = Machine(pages_for(CONTEXT), 40, Budgets())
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


def test_a_background_request_gives_way_to_replies_but_not_for_ever():
    def background():
        return Sequence(tokens=[0] * 50, limit=55, priority=Priority.BACKGROUND)

    assert not finishes_among_endless_replies(background(), steps=PATIENCE_STEPS)
    assert finishes_among_endless_replies(background(), steps=PATIENCE_STEPS + 50)


@pytest.mark.parametrize("pages", [8, 999], ids=["short of pages", "short of slots"])
def test_one_users_flood_does_not_hold_up_another(pages):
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


def flooded(pages):
    """By one person's API calls, as many as the server starts."""
    machine = Machine(pages, 64, Budgets(), context=2 * WATCHFUL_STEPS)
    for n in range(SLOTS):
        machine.scheduler.add(Sequence(tokens=[n] * 9, limit=2 * WATCHFUL_STEPS, user="ann", from_api=True))
    for _ in range(80):
        machine.step()
    return machine


def steps_of(machine, sequence):
    """The rows of its own and of others in each step, until it has ended."""
    machine.scheduler.add(sequence)
    steps = []
    while sequence in machine.open:
        machine.step(run_ahead=True)
        own = sum(work.rows for work in machine.in_flight if work.sequence is sequence)
        steps.append((own, sum(work.rows for work in machine.in_flight) - own))
    return steps[:-1]


@pytest.mark.parametrize("pages", [2 * WATCHFUL_STEPS // PAGE_TOKENS, 999], ids=["short of pages", "short of slots"])
def test_api_calls_stand_still_for_their_own_authors_prompt_and_then_go_on_beside_the_reply(pages):
    steps = steps_of(flooded(pages), Sequence(tokens=[999] * 100, limit=110, user="ann"))
    assert steps[:2] == [(64, 0), (36, 0)]
    assert [own for own, _ in steps[2:]] == [1] * 9
    assert all(0 < others <= 2 + 64 // 32 for _, others in steps[2:])


@pytest.mark.parametrize("priority", [Priority.BACKGROUND, Priority.PREFETCH])
def test_work_between_a_persons_turns_and_api_calls_do_not_stop_each_other(priority):
    steps = steps_of(flooded(999), Sequence(tokens=[999] * 20, limit=20, user="ann", priority=priority))
    assert steps
    assert all(own and others for own, others in steps)


def test_api_calls_keep_to_short_steps_only_for_a_while_after_a_person_has_typed():
    machine = flooded(999)
    steps_of(machine, Sequence(tokens=[999] * 4, limit=4, user="ann", priority=Priority.PREFETCH))
    rows = []
    for _ in range(WATCHFUL_STEPS + 5):
        machine.step(run_ahead=True)
        rows.append(sum(work.rows for work in machine.in_flight))
    assert max(rows[: WATCHFUL_STEPS - 5]) <= 2 + 64 // 16
    assert rows[-1] >= SLOTS


@pytest.mark.parametrize(("picture", "waits"), [([7], True), ([8], False), ([7, *[0] * 2 * PAGE_TOKENS, 9], True)])
def test_a_prompt_waits_for_anothers_page_only_if_their_pictures_are_the_same(picture, waits):
    scheduler = Machine(18, 9, Budgets()).scheduler
    for hashed in ([7], picture):
        scheduler.add(Sequence(tokens=[0] * 3 * PAGE_TOKENS, hashed_prefix=hashed, limit=CONTEXT))
    scheduler.plan()
    assert len(scheduler.waiting) == waits


def test_a_shared_chunk_follows_the_time_that_its_steps_take():
    def seconds(rows, row_seconds):
        return 0.008 + rows * row_seconds

    chunk = SharedChunk(2048)
    for row_seconds, expected in [(1e-6, 2048), (3e-5, 1536), (1.4e-4, 320), (1e-2, 64)]:
        for _ in range(8):
            chunk.observe(chunk.rows, seconds(chunk.rows, row_seconds))
        assert chunk.rows == expected
    chunk.observe(2048, 0.01)
    chunk.observe(20, 0.01)  # a prompt's last few rows
    assert chunk.rows == 2048
    chunk.observe(0, 0.01)
    assert chunk.rows == 256
