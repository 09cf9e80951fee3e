"""The KV cache of one model: a pool of blocks for each group of layers, and the prefix cache that spans them.

Going back is always one of two things. Rejected draft tokens are left out of the next `commit`. For anything else,
such as an edit, a banned phrase or a healed token, `allocate` finds the longest prefix that every group can restore.
"""

from collections.abc import Sequence

from fireside.engine.kv_cache.attention import AttentionTable
from fireside.engine.kv_cache.block_pool import FETCHED_TOGETHER, BlockPool
from fireside.engine.kv_cache.block_store import BlockStore
from fireside.engine.kv_cache.block_table import BlockTable, CachedSequence
from fireside.engine.kv_cache.pages import Page, PageChain, digest
from fireside.engine.kv_cache.recurrent import StateTable
from fireside.engine.kv_cache.restore_points import choose_restore_points, latest_restorable
from fireside.engine.kv_cache.tiers import Tiers
from fireside.kernels.paging import PAGE_TOKENS
from fireside.model.cache_spec import CacheGroup

PAGE_FORMAT = 2  # raise this when the bytes of a page change for the same weights and tokens


class SequenceBlocks:
    """One running sequence's block tables, moved on together. See `BlockTable` for the methods."""

    def __init__(self, tables: Sequence[BlockTable], cached_tokens: int) -> None:
        self.tables, self.cached_tokens = tables, cached_tokens
        self.attention = [table for table in tables if isinstance(table, AttentionTable)]
        self.state = tables[-1] if isinstance(tables[-1], StateTable) else None

    def reserve(self, start: int) -> bool:
        for table in self.tables:  # noqa: SIM110 (all() takes three times as long, for each row of each step)
            if not table.reserve(start):
                return False
        return True

    def extend(self, start: int, rows: int, drafting: bool) -> int:
        for table in self.tables:  # the state's comes last, since only it must know the final number
            rows = table.extend(start, rows, drafting)
        if 0 < (start + rows) % PAGE_TOKENS <= rows:  # the step begins its last block, and does not fill it
            for attention in self.attention:
                attention.pool.scrub(attention.blocks[(start + rows) // PAGE_TOKENS])
        return rows

    def look_ahead(self, start: int, rows: int) -> int:
        """Make room for the keys and values of rows that no step has yet, and return for how many."""
        for table in self.attention:
            rows = table.extend(start, rows, drafting=True) if rows > 0 and table.reserve(start) else 0
        return rows

    def commit(self, computed: int) -> None:
        for table in self.tables:
            table.commit(computed)

    def free(self, computed: int) -> None:
        for table in reversed(self.tables):  # so that full attention, which the others are no use without, leaves last
            table.free(computed)


class KVCacheManager:
    def __init__(
        self, groups: Sequence[CacheGroup], stores: Sequence[BlockStore], tiers: Tiers, fingerprint: str
    ) -> None:
        """`fingerprint` names all that decides a page's bytes besides its tokens."""
        self._tiers = tiers
        self.pools = [
            BlockPool(group, digest(f"{fingerprint} {PAGE_TOKENS} {PAGE_FORMAT} {number}")[:8], store, tiers)
            for number, (group, store) in enumerate(zip(groups, stores, strict=True))
        ]
        tiers.fit_write_buffer(max(store.host_block_bytes for store in stores))
        self._to_preload = self._last_conversation()

    @property
    def total_bytes(self) -> int:
        return sum(pool.group.blocks * pool.store.block_bytes for pool in self.pools)

    def allocate(self, sequence: CachedSequence) -> SequenceBlocks | None:
        """Blocks that hold the sequence's longest cached prefix, or None if there is too little room now.

        The last token never counts as cached, because its logits are needed.
        """
        self._to_preload.clear()
        chain = PageChain(sequence.cache_salt, sequence.tokens, sequence.hashed_prefix)
        while True:
            tables = [
                (StateTable if pool.group.recurrent else AttentionTable)(pool, sequence, chain) for pool in self.pools
            ]
            restorable = tables[0].match(len(sequence.tokens) - 1)
            fork = latest_restorable(restorable, len(sequence.tokens))
            for table in tables[1:]:
                restorable = _intersection(restorable, table.match(fork))
            cached = latest_restorable(restorable, fork)
            if any(table.blocks_needed(cached) > table.pool.available for table in tables):
                return None
            points = choose_restore_points(sequence, restorable, fork) if sequence.keeps_pages else set()
            # All is claimed before any is loaded, so that making room for one page cannot drop the next.
            for table in tables:
                table.claim(cached, points)
            blocks = SequenceBlocks(tables, cached)
            if all(table.load(cached) for table in tables):
                return blocks
            blocks.free(0)  # the lost page has left the index, so the next try finds less

    def forget(self, owners: set[str]) -> None:
        """Delete, in every tier and of every model, the pages that no other owner has used."""
        pools = {pool.key: pool for pool in self.pools}
        for page in list(self._tiers.index):
            for owner in owners & page.owners.keys():
                pools.get(page.group, self.pools[0]).disown(page, owner)  # another model's is in no pool's blocks

    def back_up_next(self, *, volatile: bool) -> bool:
        """Start writing one page to disk, or return False if none is due. Volatile ones come last, if at all."""
        if any(pool.back_up_next(volatile=False) for pool in self.pools):
            return True
        return volatile and any(pool.back_up_next(volatile=True) for pool in self.pools)

    def preload_next(self) -> bool:
        """Until the first request, bring back some of the conversation that was last used. False if none is due."""
        if not self._to_preload:
            return False
        pool, pages = self._to_preload.pop(0)
        pool.preload(pages)
        return True

    def close(self) -> None:
        """Move the pages to the lower tiers, and free the device's memory. No sequence may be running."""
        for pool in self.pools:
            pool.evict_all()
            pool.store.close()

    def _last_conversation(self) -> list[tuple[BlockPool, list[Page]]]:
        """Enough of its pages for a whole context and the start of the next, the most recently used first."""
        keys = {pool.key for pool in self.pools}
        pages = sorted((page for page in self._tiers.index if page.group in keys), key=lambda page: -page.last_used)
        owner = next((owner for page in pages if len(page.owners) == 1 for owner in page.owners), None)
        batches = []
        for pool in self.pools:
            most = min(pool.group.blocks_per_sequence * 3 // 2, pool.group.blocks)
            own = [page for page in pages if page.group == pool.key and owner in page.owners][:most]
            batches += [(pool, own[i : i + FETCHED_TOGETHER]) for i in range(0, len(own), FETCHED_TOGETHER)]
        return batches


def _intersection(left: list[range], right: list[range]) -> list[range]:
    return [both for a in left for b in right if (both := range(max(a.start, b.start), min(a.stop, b.stop)))]
