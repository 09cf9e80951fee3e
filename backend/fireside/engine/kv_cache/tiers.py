"""Where pages go when the device has no room for them: host memory, and disk behind it.

Whatever enters host memory is also written to disk if its owners allow it, by a thread of its own. Decoding does not
wait for that thread: a page that host memory must drop before its turn comes is simply lost.
"""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from fireside.engine.kv_cache.block_store import BlockStore, HostBlock
from fireside.engine.kv_cache.page_files import PageFiles, Record
from fireside.engine.kv_cache.pages import Page, PageIndex

POLL_SECONDS = 0.002
READERS = 4  # a solid-state disk gives its full speed only to several at once
WRITE_BUFFER_PAGES = 4  # pages reach the disk through host memory, which therefore keeps room for these
EXPIRY_SECONDS = 60  # between two searches for expired pages, at least


@dataclass(frozen=True)
class Budgets:
    host_bytes: int = 0
    disk_bytes: int = 0
    folder: Path | None = None


class _Tier:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.sizes: dict[Page, int] = {}
        self.used_bytes = 0

    def add(self, page: Page, size: int) -> None:
        self.used_bytes += size - self.sizes.get(page, 0)
        self.sizes[page] = size

    def remove(self, page: Page) -> None:
        self.used_bytes -= self.sizes.pop(page, 0)

    def surplus(self) -> Iterable[Page]:
        """Pages for the caller to remove, the least recently used first."""
        while self.used_bytes > self.budget:
            yield min(self.sizes, key=lambda page: page.last_used)


class Tiers:
    """Used from the engine's thread alone. The reading and writing threads see only records and bytes."""

    def __init__(self, budgets: Budgets) -> None:
        self.index = PageIndex()
        self.host = _Tier(budgets.host_bytes)
        self.disk = _Tier(budgets.disk_bytes if budgets.folder else 0)
        self._host_blocks: dict[Page, HostBlock] = {}
        self._writes: dict[Page, Future[bool]] = {}
        self._outdated: set[Page] = set()  # whose records on disk lag their use
        self._next_expiry = math.inf
        self._writer = ThreadPoolExecutor(1, "fireside-pages")
        self._readers = ThreadPoolExecutor(READERS, "fireside-pages")
        self._files = PageFiles(budgets.folder) if budgets.folder else None
        if self._files:
            for page, size in self._files.scan():
                self.disk.add(self.index.add(page), size)
                self._next_expiry = min(self._next_expiry, page.expires)
            self._trim()

    def fit_write_buffer(self, page_bytes: int) -> None:
        if self.disk.budget:
            self.host.budget = max(self.host.budget, WRITE_BUFFER_PAGES * page_bytes)

    def should_write(self, page: Page, store: BlockStore) -> bool:
        return store.block_bytes <= self.disk.budget and page not in self.disk.sizes and page.expires > time.time()

    def offload(self, page: Page, store: BlockStore, block: int) -> None:
        """Keep a page that is leaving `block`, as far as the budgets allow."""
        # On a CPU the system's file cache does host memory's job for a page that is on disk.
        redundant = store.on_host and page in self.disk.sizes
        if not redundant and store.host_block_bytes <= self.host.budget:
            self._save(page, store, block)
        self._unlist_if_gone(page)

    def back_up(self, page: Page, store: BlockStore) -> None:
        """Start writing a page that stays on the device."""
        if page.block is not None and self.should_write(page, store):
            self._save(page, store, page.block)

    def load(self, blocks: dict[Page, int], store: BlockStore) -> set[Page]:
        """Copy each page into its block, and return those that did not turn out to be lost or damaged."""
        found = {page: self._host_blocks[page] for page in blocks if page in self._host_blocks}
        if files := self._files:
            on_disk = [page for page in blocks if page in self.disk.sizes and page not in found]
            blanks = {page: store.blank(blocks[page]) for page in on_disk}
            reads = {page: self._readers.submit(files.read, page.name, blanks[page].layers()) for page in blanks}
            found |= {page: blanks[page] for page, read in reads.items() if read.result()}
        for page, block in blocks.items():
            if page in found:
                store.restore(block, found[page])
            else:
                self.discard(page)
        return set(found)

    def note_return(self, page: Page) -> None:
        """The page is on the device again, so host memory is better spent on others."""
        if page not in self._writes:
            self._drop_from_host(page)

    def note_change(self, page: Page) -> None:
        """Of its owners or its last use."""
        if page in self.disk.sizes:
            if (expires := page.expires) > time.time():
                self._outdated.add(page)
                self._next_expiry = min(self._next_expiry, expires)
            else:
                self._drop_from_disk(page)

    def discard(self, page: Page) -> None:
        self._drop_from_host(page)
        self._drop_from_disk(page)

    def expire(self) -> float | None:
        """Delete the files whose time is up. Returns the seconds after which to call again, if there is any need."""
        if self._next_expiry <= (now := time.time()):
            for page in [page for page in self.disk.sizes if page.expires <= now]:
                self._drop_from_disk(page)
            soonest = min((page.expires for page in self.disk.sizes), default=math.inf)
            self._next_expiry = max(soonest, now + EXPIRY_SECONDS)
        return None if self._next_expiry == math.inf else min(self._next_expiry - now, EXPIRY_SECONDS)

    def finish_writes(self, until: Callable[[], bool] = lambda: False) -> None:
        """Bring the records on disk up to date, and wait for the writing thread or for `until` to hold."""
        if self._files:
            for page in self._outdated:
                self._writer.submit(self._files.update, Record.of(page))
            self._outdated.clear()
        caught_up = self._writer.submit(lambda: None)
        while not caught_up.done() and not until():
            wait([caught_up], POLL_SECONDS)
        self._collect_writes()

    @property
    def writing(self) -> bool:
        return bool(self._writes or self._outdated)

    def close(self) -> None:
        for write in self._writes.values():
            write.cancel()
        self._readers.shutdown()
        self._writer.shutdown()  # deletions are never given up

    def _save(self, page: Page, store: BlockStore, block: int) -> None:
        self._collect_writes()
        if page not in self._host_blocks:
            self._host_blocks[page] = store.save(block)
            self.host.add(page, store.host_block_bytes)
        if self._files and self.should_write(page, store):
            files, record, saved = self._files, Record.of(page), self._host_blocks[page]
            self._writes[page] = self._writer.submit(lambda: files.write(record, saved.layers()))
            self.disk.add(page, store.block_bytes)
            self._next_expiry = min(self._next_expiry, page.expires)
        self._trim()

    def _collect_writes(self) -> None:
        for page, write in list(self._writes.items()):
            if write.done():
                del self._writes[page]
                if not write.result():
                    self._drop_from_disk(page)
                if page.block is not None:
                    self._drop_from_host(page)

    def _trim(self) -> None:
        for page in self.disk.surplus():
            self._drop_from_disk(page)
        for page in self.host.surplus():
            self._drop_from_host(page)

    def _drop_from_host(self, page: Page) -> None:
        self._host_blocks.pop(page, None)
        self.host.remove(page)
        # A write that has not begun is given up. Only one can have begun, so that wait is short.
        if (write := self._writes.pop(page, None)) and (write.cancel() or not write.result()):
            self.disk.remove(page)
            self._outdated.discard(page)
        self._unlist_if_gone(page)

    def _drop_from_disk(self, page: Page) -> None:
        if write := self._writes.pop(page, None):
            write.cancel()
        if self._files and page in self.disk.sizes:
            self._writer.submit(self._files.delete, page.name)
        self.disk.remove(page)
        self._outdated.discard(page)
        self._unlist_if_gone(page)

    def _unlist_if_gone(self, page: Page) -> None:
        if page.block is None and page not in self.host.sizes and page not in self.disk.sizes:
            self.index.remove(page)
