"""The recurrent state of one sequence. It cannot be rewound, so states are kept wherever it may have to go back to.

A kernel loads the state from one block and may store it to others after any row, so keeping one copies nothing.
"""

from collections.abc import Collection

from fireside.engine.kv_cache.block_pool import BlockPool
from fireside.engine.kv_cache.block_table import BlockTable, CachedSequence
from fireside.engine.kv_cache.pages import Page, PageChain
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.model.cache_spec import ROLLBACK_TOKENS

CHECKPOINT_TOKENS = ROLLBACK_TOKENS // 2  # a reply keeps its last two, so the older is about this far back or more


class StateTable(BlockTable):
    """States are listed by the number of tokens that they have seen."""

    def __init__(self, pool: BlockPool, sequence: CachedSequence, chain: PageChain) -> None:
        super().__init__(pool, sequence, chain)
        self.blocks: dict[int, int] = {}
        self.reserved: int | None = None  # for the next step to write, unless it can overwrite what it reads
        self.access: tuple[int, dict[int, int]] = -1, {}  # the block that the planned step reads, and those it writes
        self._matches: dict[int, Page] = {}
        self._restore_points: Collection[int] = ()

    def match(self, limit: int) -> list[range]:
        for index in range(pages_for(limit)):
            for tokens, page in self.pool.children(self._chain.parent(index)).items():
                if tokens == self._chain.tokens(index, limit)[: len(tokens)]:
                    self._matches[index * PAGE_TOKENS + len(tokens)] = page
        return [range(length, length + 1) for length in self._matches]

    def blocks_needed(self, length: int) -> int:
        return 1 + (length > 0 and not self._matches[length].ref_count)

    def _claim(self, length: int, restore_points: Collection[int]) -> None:
        self._restore_points = restore_points
        for position, page in sorted(self._matches.items()):
            if position == length:
                self.pages[position] = self._own(page)
                self.pool.hold(page)
            else:
                self._keep_if(position in restore_points, page, is_recent=position >= self._recent)

    def load(self, length: int) -> bool:
        if not self.pool.fetch(list(self.pages.values())):
            return False
        self.blocks = {position: page.block for position, page in self.pages.items() if page.block is not None}
        return self.reserve(length)

    def reserve(self, start: int) -> bool:
        is_kept = start in self.pages or (self._is_checkpoint(start) and self._has_spare())
        if self.reserved is None and (is_kept or start not in self.blocks):
            if not self.pool.available:
                return False
            self.reserved = self.pool.take()
        return True

    def extend(self, start: int, rows: int, drafting: bool) -> int:
        read, writes, end = self.blocks.get(start, -1), {}, start + rows
        for position in range(start + 1, end):
            if drafting or position in self._restore_points:
                if not (self._has_spare() if drafting else self.pool.available):
                    end = position  # the step stops here, in the reserved block
                    break
                writes[position] = self.pool.take()
            elif self._is_checkpoint(position) and self._has_spare():
                writes[position] = self.pool.take()
        writes[end] = self.blocks.pop(start) if self.reserved is None else self.reserved
        self.blocks |= writes
        self.reserved, self.access = None, (read, writes)
        return end - start

    def commit(self, computed: int) -> None:
        for position in list(self.blocks):
            is_restore_point = position in self._restore_points
            if is_restore_point and position <= computed and position not in self.pages:
                self._publish(position, volatile=position == self._sequence.prompt_tokens - 1)
            if position != computed and not (position < computed and self._is_checkpoint(position)):
                block = self.blocks.pop(position)
                if page := self.pages.pop(position, None):
                    self.pool.release(page)
                    self._keep_if(is_restore_point, page, is_recent=position >= self._recent)
                else:
                    self.pool.free(block)

    def free(self, computed: int) -> None:
        """Keeps the latest state, and the oldest for a prompt that lacks the reply's last few tokens."""
        if standing := [position for position in self.blocks if position <= computed]:
            for position in sorted(
                {min(standing), max(standing), *filter(self._restore_points.__contains__, standing)}
            ):
                if position not in self.pages:
                    self._publish(position, volatile=position == computed)
        private = [block for position, block in self.blocks.items() if position not in self.pages]
        for block in private if self.reserved is None else [*private, self.reserved]:
            self.pool.free(block)
        self._release_all(earliest_leaves_first=True)

    def _is_checkpoint(self, position: int) -> bool:
        sequence = self._sequence
        is_recent = position > max(sequence.prompt_tokens, len(sequence.tokens) - ROLLBACK_TOKENS)
        return position % CHECKPOINT_TOKENS == 0 and is_recent and sequence.keeps_pages

    def _has_spare(self) -> bool:
        """Checkpoints and draft tokens leave some blocks for other sequences to start with."""
        return self.pool.available > self.pool.group.blocks // 4

    def _publish(self, position: int, volatile: bool) -> None:
        index = (position - 1) // PAGE_TOKENS
        parent, tokens = self._chain.parent(index), self._chain.tokens(index, position)
        page = self.pages[position] = self._own(self.pool.publish(parent, tokens, self.blocks[position], volatile))
        assert page.block is not None
        self.blocks[position] = page.block
