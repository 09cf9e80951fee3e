"""Deals out one group's blocks on the device, and moves its pages between them and the lower tiers."""

import time
from collections.abc import Iterable

from fireside.engine.kv_cache.block_store import BlockStore
from fireside.engine.kv_cache.pages import Page, page_key
from fireside.engine.kv_cache.tiers import Tiers
from fireside.model.cache_spec import CacheGroup

FETCHED_TOGETHER = 12  # pages; on their way to a GPU each takes as much pinned memory


class BlockPool:
    """A block is free, or private to a running sequence, or holds a page."""

    def __init__(self, group: CacheGroup, key: bytes, store: BlockStore, tiers: Tiers) -> None:
        self.group, self.key, self.store, self._tiers = group, key, store, tiers
        self._free = list(reversed(range(group.blocks)))  # a stack, so untouched memory stays untouched
        self.evictable: dict[Page, None] = {}  # on the device but not held, the least recently used first
        self._unsaved: dict[Page, None] = {}  # of those, the ones that the disk lacks
        self._preloaded: dict[Page, None] = {}  # and the ones that nobody has asked for since they were fetched

    @property
    def available(self) -> int:
        return len(self._free) + len(self.evictable)

    def children(self, parent: bytes) -> dict[tuple[int, ...], Page]:
        return self._tiers.index.children(self.key, parent)

    def take(self) -> int:
        """Preloaded pages go even before free blocks, so that a wrong guess costs no memory."""
        return self._free.pop() if self._free and not self._preloaded else self._evict()

    def take_copy(self, page: Page) -> int | None:
        """A private block with the page's content, or None if that turns out to be lost."""
        source = page.block  # still intact even if taking a block evicts this very page
        block = self.take()
        if source is not None:
            self.store.copy(source, block)
        elif not self._tiers.load({page: block}, self.store):
            self.free(block)
            return None
        return block

    def free(self, block: int) -> None:
        self._free.append(block)

    def scrub(self, block: int) -> None:
        """For a block that may end up partly written: the rest must not take another sequence's bytes to disk."""
        if self._tiers.disk.budget:
            self.store.clear(block)

    def publish(self, parent: bytes, tokens: tuple[int, ...], block: int, volatile: bool) -> Page:
        """Make a private block a page, and hold it. Its block is another if someone computed the same page first."""
        page = self._tiers.index.add(Page(self.key, parent, tokens, page_key(parent, tokens), volatile=volatile))
        if page.block is None:
            self._place(page, block)
        else:
            self.free(block)
        self.hold(page)
        return page

    def hold(self, page: Page) -> None:
        page.ref_count += 1
        self._unlist(page)

    def release(self, page: Page) -> None:
        page.ref_count -= 1
        self._list(page)

    def touch(self, pages: Iterable[Page], age_ns: int = 0) -> None:
        """Make these the most recently used, or for the lower tiers that much older. The first will leave first."""
        for stamp, page in enumerate(pages, time.time_ns() - age_ns):
            page.last_used = max(stamp, page.last_used) if len(page.owners) > 1 else stamp
            self._tiers.note_change(page)
            if not page.ref_count:
                self._unlist(page)
                self._list(page)

    def fetch(self, pages: list[Page]) -> bool:
        """Bring held pages to the device, and say whether all came."""
        absent = [page for page in pages if page.block is None]
        batches = (absent[start : start + FETCHED_TOGETHER] for start in range(0, len(absent), FETCHED_TOGETHER))
        return all(self._load({page: self.take() for page in batch}) for batch in batches)

    def preload(self, pages: list[Page]) -> None:
        """Fetch pages into free blocks, in case they are wanted."""
        self._load({page: self._free.pop() for page in pages})
        for page in pages:
            if page.block is not None:
                self.evictable[page] = self._preloaded[page] = None

    def disown(self, page: Page, owner: str) -> None:
        """Deletes it from every tier, unless another owner or a running sequence has a use for it."""
        page.owners.pop(owner, None)
        if page.owners or page.ref_count:
            self._tiers.note_change(page)
        else:
            self.discard(page)

    def discard(self, page: Page) -> None:
        if page.block is not None:
            self.free(self._vacate(page))
        self._tiers.discard(page)

    def back_up_next(self, *, volatile: bool) -> bool:
        """Start writing one page to disk, the most recently used first, or return False if none is due."""
        for page in reversed(self._unsaved):
            if volatile or not page.volatile:
                del self._unsaved[page]
                self._tiers.back_up(page, self.store)
                return True
        return False

    def evict_all(self) -> None:
        while self.evictable:
            self.free(self._evict())

    def _load(self, blocks: dict[Page, int]) -> bool:
        found = self._tiers.load(blocks, self.store)
        for page, block in blocks.items():
            if page in found:
                self._place(page, block)
            else:
                self.free(block)
        return len(found) == len(blocks)

    def _place(self, page: Page, block: int) -> None:
        page.block = block
        self._tiers.note_return(page)

    def _list(self, page: Page) -> None:
        if not page.ref_count and page.block is not None:
            self.evictable[page] = None
            if self._tiers.should_write(page, self.store):
                self._unsaved[page] = None

    def _unlist(self, page: Page) -> None:
        self.evictable.pop(page, None)
        self._unsaved.pop(page, None)
        self._preloaded.pop(page, None)

    def _evict(self) -> int:
        page = next(reversed(self._preloaded) if self._preloaded else iter(self.evictable))
        block = self._vacate(page)
        self._tiers.offload(page, self.store, block)
        return block

    def _vacate(self, page: Page) -> int:
        block, page.block = page.block, None
        assert block is not None
        self._unlist(page)
        return block
