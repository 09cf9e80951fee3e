"""Deals out the frames of the device's cache, and finds what a new sequence need not read again."""

import time
from dataclasses import dataclass, field

from fireside.engine.kv_cache.block_store import Frames
from fireside.engine.kv_cache.pages import Page, page_key, root_key
from fireside.engine.kv_cache.tiers import Tiers
from fireside.kernels.paging import PAGE_TOKENS, pages_for

FETCHED_TOGETHER = 12  # pages; on their way to a GPU each takes as much pinned memory


@dataclass(eq=False)
class Lease:
    """The frames of one running sequence. The first hold known pages; the rest are its own to write."""

    root: bytes
    conversation: str
    frames: list[int] = field(default_factory=list)
    pages: list[Page] = field(default_factory=list)
    cached_tokens: int = 0  # that were in its frames from the start

    @property
    def last_key(self) -> bytes:
        return self.pages[-1].key if self.pages else self.root


class PagePool:
    def __init__(self, frames: Frames, tiers: Tiers, identity: str, most_recalled_pages: int) -> None:
        self.frames = frames
        self._tiers = tiers
        self._index = tiers.index
        self._identity = identity
        self._free = list(reversed(range(frames.count)))  # a stack, so untouched memory stays untouched
        self._resting: dict[Page, None] = {}  # on the device but not held, the least recently used first
        self._unsaved: dict[Page, None] = {}  # on the device and not yet offered to the disk
        self._to_recall = self._index.latest(identity)[: min(most_recalled_pages, frames.count)]
        self._recalled: dict[Page, None] = {}  # resting, and not asked for since

    @property
    def resting_pages(self) -> int:
        return len(self._resting)

    @property
    def available_pages(self) -> int:
        return len(self._free) + len(self._resting)

    def lease(self, tokens: list[int], scope: str, conversation: str) -> Lease | None:
        """Frames for all of `tokens`, or None if there are too few now.

        The last token never counts as cached, because its logits are needed.
        """
        self._to_recall.clear()
        lease = Lease(root_key(self._identity, scope), conversation)
        known = self._index.whole_pages(lease.root, tokens[:-1])
        if pages_for(len(tokens)) - sum(page.holders > 0 for page in known) > self.available_pages:
            return None
        # All are held before any is fetched, so that making room for one cannot evict the next.
        self._stamp(known)
        for page in known:
            self._hold(page)
        absent = [page for page in known if page.frame is None]
        for start in range(0, len(absent), FETCHED_TOGETHER):
            if not self._fetch({page: self._take_frame() for page in absent[start : start + FETCHED_TOGETHER]}):
                break
        for page in known:
            if page.frame is None:
                break
            page.conversations.add(conversation)
            lease.pages.append(page)
            lease.frames.append(page.frame)
        for page in reversed(known[len(lease.pages) :]):
            self._let_go(page)

        whole = len(lease.pages) * PAGE_TOKENS
        lease.cached_tokens = whole + self._copy_nearest(lease, tokens[whole:-1][:PAGE_TOKENS])
        self.grow(lease, len(tokens))
        return lease

    def grow(self, lease: Lease, tokens: int) -> bool:
        """Make room for this many tokens in all, or change nothing and return False."""
        missing = pages_for(tokens) - len(lease.frames)
        if missing > self.available_pages:
            return False
        lease.frames.extend(self._take_frame() for _ in range(missing))
        return True

    def publish(self, lease: Lease, tokens: list[int]) -> None:
        """Let others find the full pages of `tokens`, whose keys and values are in the lease's frames."""
        for end in range((len(lease.pages) + 1) * PAGE_TOKENS, len(tokens) + 1, PAGE_TOKENS):
            self._publish_next(lease, tuple(tokens[end - PAGE_TOKENS : end]))

    def release(self, lease: Lease, tokens: list[int]) -> None:
        """End the lease, keeping `tokens` cached for as long as there is room."""
        self.publish(lease, tokens)
        if rest := tuple(tokens[len(lease.pages) * PAGE_TOKENS :]):
            self._publish_next(lease, rest)
        self._free.extend(reversed(lease.frames[len(lease.pages) :]))
        self._stamp(lease.pages)
        for page in reversed(lease.pages):
            self._let_go(page)

    def forget(self, conversations: set[str]) -> None:
        """Delete, in every tier, the pages that no other conversation has used. They must hold no lease."""
        for page in [page for page in self._index if page.conversations & conversations]:
            page.conversations -= conversations
            if page.conversations:
                self._tiers.note_use(page)
            else:
                self._discard(page)

    def back_up_next(self, *, partial_pages: bool) -> bool:
        """Start writing one page to disk, or return False if none is due.

        A sequence's last, partial page is soon replaced, so it is worth writing only before a stop.
        """
        if not self._tiers.disk.budget:
            return False
        due = (page for page in self._unsaved if partial_pages or len(page.tokens) == PAGE_TOKENS)
        if (page := max(due, key=lambda page: page.last_used, default=None)) is None:
            return False
        del self._unsaved[page]
        self._tiers.back_up(page, self.frames)
        return True

    def recall_next(self) -> bool:
        """Until the first lease, bring back some of the conversation that was last used. False if none is due."""
        pages, self._to_recall = self._to_recall[:FETCHED_TOGETHER], self._to_recall[FETCHED_TOGETHER:]
        self._fetch({page: self._free.pop() for page in pages})
        for page in pages:
            if page.frame is not None:
                self._resting[page] = self._recalled[page] = None
        return bool(pages)

    def evict_all(self) -> None:
        while self._resting:
            self._free.append(self._evict())

    def _fetch(self, places: dict[Page, int]) -> bool:
        """Bring each page into its frame, and say whether all came."""
        found = self._tiers.give(places, self.frames)
        for page, frame in places.items():
            if page in found:
                self._place(page, frame)
            else:
                self._free.append(frame)
        return len(found) == len(places)

    def _copy_nearest(self, lease: Lease, tokens: list[int]) -> int:
        """Start the lease's next frame as a copy of the best partial match. Returns the tokens gained."""
        page, shared = self._index.nearest(lease.last_key, tokens)
        if page is None:
            return 0
        source = page.frame  # still intact even if taking a frame evicts this very page
        frame = self._take_frame()
        lease.frames.append(frame)
        if source is None:
            return shared if self._tiers.give({page: frame}, self.frames) else 0
        self.frames.copy(source, frame)
        return shared

    def _publish_next(self, lease: Lease, tokens: tuple[int, ...]) -> None:
        parent, place = lease.last_key, len(lease.pages)
        page = self._index.add(Page(page_key(parent, tokens), parent, tokens))
        page.conversations.add(lease.conversation)
        if page.frame is None:
            self._place(page, lease.frames[place])
        else:  # another sequence computed the same page first
            self._free.append(lease.frames[place])
            lease.frames[place] = page.frame
        self._hold(page)
        lease.pages.append(page)

        for sibling in self._index.children(parent):
            outgrown = sibling is not page and sibling.tokens == tokens[: len(sibling.tokens)]
            if outgrown and sibling.conversations <= page.conversations:
                self._discard(sibling)

    def _place(self, page: Page, frame: int) -> None:
        page.frame = frame
        self._tiers.note_return(page)
        if page not in self._tiers.disk.sizes:
            self._unsaved[page] = None

    def _hold(self, page: Page) -> None:
        page.holders += 1
        self._resting.pop(page, None)
        self._recalled.pop(page, None)

    def _let_go(self, page: Page) -> None:
        page.holders -= 1
        if not page.holders and page.frame is not None:
            self._resting[page] = None

    def _stamp(self, pages: list[Page]) -> None:
        now = time.time_ns()
        for depth, page in enumerate(pages):
            page.last_used = now - depth
            self._tiers.note_use(page)

    def _take_frame(self) -> int:
        """Recalled pages go even before free frames, so that a wrong guess costs no memory."""
        return self._free.pop() if self._free and not self._recalled else self._evict()

    def _evict(self) -> int:
        page = next(reversed(self._recalled) if self._recalled else iter(self._resting))
        frame = self._vacate(page)
        self._tiers.take(page, self.frames, frame)
        return frame

    def _discard(self, page: Page) -> None:
        if page.frame is not None:
            self._free.append(self._vacate(page))
        self._tiers.discard(page)

    def _vacate(self, page: Page) -> int:
        frame, page.frame = page.frame, None
        assert frame is not None
        del self._resting[page]
        self._recalled.pop(page, None)
        self._unsaved.pop(page, None)
        return frame
