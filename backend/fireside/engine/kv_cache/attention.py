"""The keys and values of one sequence: a block for each page of tokens, or only for those in a sliding window."""

from collections.abc import Collection

from fireside.engine.kv_cache.block_pool import BlockPool
from fireside.engine.kv_cache.block_table import BlockTable, CachedSequence
from fireside.engine.kv_cache.pages import Page, PageChain
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.model.cache_spec import ROLLBACK_TOKENS


class AttentionTable(BlockTable):
    """Full blocks become pages, which others may share. A sequence that goes on from part of one takes a copy."""

    def __init__(self, pool: BlockPool, sequence: CachedSequence, chain: PageChain) -> None:
        super().__init__(pool, sequence, chain)
        self.blocks: list[int] = []  # by index; those before `first` are stale, and kernels do not read them
        self.first = 0
        self.uploaded = 0  # how many of the blocks the device's table has right
        self._window = pool.group.window
        self._committed = 0  # blocks before this are full
        self._matches: dict[int, Page] = {}  # full pages of the sequence
        self._nearest: dict[int, Page] = {}  # where there is none, the page that begins most like it
        self._needed_blocks: set[int] = set()  # the indices that restore points need
        self._copied_tokens = 0  # up to here, a block may still hold tokens of the page that it was copied from

    def match(self, limit: int) -> list[range]:
        lengths, earliest = [], 0
        for index in range(limit // PAGE_TOKENS + 1):
            children, tokens = self.pool.children(self._chain.parent(index)), self._chain.tokens(index, limit)
            if len(tokens) == PAGE_TOKENS and (page := children.get(tokens)):
                self._matches[index] = page
                self._chain.note_match(index, page)
                continue
            end = index * PAGE_TOKENS + self._find_nearest(index, children.values(), tokens)
            if earliest <= end:
                lengths.append(range(earliest, end + 1))
            if not self._window:
                break
            earliest = (index + 1) * PAGE_TOKENS + self._window - 1
        return lengths

    def blocks_needed(self, length: int) -> int:
        first = self._first_seen(length)
        shared = sum(self._matches[index].ref_count > 0 for index in range(first, length // PAGE_TOKENS))
        return self._blocks_at_start(length) - first - shared

    def _claim(self, length: int, restore_points: Collection[int]) -> None:
        self.first, self._committed = self._first_seen(length), length // PAGE_TOKENS
        if self._window:
            for point in restore_points:  # each also serves the page of tokens after it
                self._needed_blocks.update(range(self._first_seen(point), pages_for(point + PAGE_TOKENS - 1)))
        for index, page in self._matches.items():
            if self.first <= index < self._committed:
                self.pages[index] = self._own(page)
                self.pool.hold(page)
            elif self._window and index != self._committed:
                self._leave(index, page)

    def load(self, length: int) -> bool:
        if not self.pool.fetch(list(self.pages.values())):
            return False
        self.blocks = [0] * self.first + [page.block for page in self.pages.values() if page.block is not None]
        if length % PAGE_TOKENS:
            source = self._matches.get(self._committed) or self._nearest[self._committed]
            if (block := self.pool.take_copy(source)) is None:
                return False
            self.blocks.append(block)
            self._copied_tokens = self._committed * PAGE_TOKENS + len(source.tokens)
        self._grow(self._blocks_at_start(length))
        return True

    def reserve(self, start: int) -> bool:
        return start < len(self.blocks) * PAGE_TOKENS or self._grow(len(self.blocks) + 1) * PAGE_TOKENS > start

    def extend(self, start: int, rows: int, drafting: bool) -> int:
        return rows if rows == 1 else min(rows, self._grow(pages_for(start + rows)) * PAGE_TOKENS - start)

    def commit(self, computed: int) -> None:
        while self._committed < computed // PAGE_TOKENS:
            if self._sequence.keeps_pages:
                self._publish(self._committed, computed)
            self._committed += 1
        while self._window and self.first < self._first_seen(computed - ROLLBACK_TOKENS):
            if page := self.pages.pop(self.first, None):
                self.pool.release(page)
                self._leave(self.first, page)
            else:
                self.pool.free(self.blocks[self.first])
            self.first += 1

    def free(self, computed: int) -> None:
        self.commit(computed)
        # A page with the remains of another's tokens would outlive the deletion of that one.
        if computed > self._committed * PAGE_TOKENS and computed >= self._copied_tokens:
            self._publish(self._committed, computed)
        for index in reversed(range(self.first, len(self.blocks))):
            if index not in self.pages:
                self.pool.free(self.blocks[index])
        self._release_all(earliest_leaves_first=bool(self._window))  # full attention needs its first page the most

    def _leave(self, index: int, page: Page) -> None:
        self._keep_if(index in self._needed_blocks, page, is_recent=index >= self._first_seen(self._recent))

    def _first_seen(self, position: int) -> int:
        """The index of the first block that the token at `position` attends to."""
        return max(position + 1 - self._window, 0) // PAGE_TOKENS if self._window else 0

    def _blocks_at_start(self, length: int) -> int:
        """Room for the whole prompt, or for a whole window, so that a sequence is seldom preempted in its prefill."""
        tokens = len(self._sequence.tokens)
        return pages_for(min(tokens, max(length + 1, self._window or tokens)))

    def _grow(self, blocks: int) -> int:
        """Returns how many there are then, which is fewer if the pool runs out."""
        for _ in range(min(blocks - len(self.blocks), self.pool.available)):
            self.blocks.append(self.pool.take())
        return len(self.blocks)

    def _find_nearest(self, index: int, pages: Collection[Page], tokens: tuple[int, ...]) -> int:
        """Returns how many of `tokens` the best of the pages begins with."""
        most = 0
        for page in pages:
            pairs = enumerate(zip(page.tokens, tokens, strict=False))
            shared = next((count for count, (a, b) in pairs if a != b), min(len(page.tokens), len(tokens)))
            if shared > most or (shared == most and page.block is not None):
                self._nearest[index], most = page, shared
        return most

    def _publish(self, index: int, computed: int) -> None:
        parent, tokens = self._chain.parent(index), self._chain.tokens(index, computed)
        page = self._own(self.pool.publish(parent, tokens, self.blocks[index], volatile=len(tokens) < PAGE_TOKENS))
        self.pages[index] = page
        if page.block is not None and page.block != self.blocks[index]:
            self.blocks[index], self.uploaded = page.block, min(self.uploaded, index)
        for sibling in list(self.pool.children(parent).values()):
            is_outgrown = sibling is not page and sibling.tokens == tokens[: len(sibling.tokens)]
            if is_outgrown and sibling.owners.keys() <= page.owners.keys():
                self.pool.discard(sibling)
