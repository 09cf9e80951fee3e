"""One running sequence's blocks in one group. The subclasses are the kinds of cache."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fireside.engine.kv_cache.block_pool import BlockPool
from fireside.engine.kv_cache.pages import Page, PageChain

# What only an edit far back would need counts as a day older, or it would crowd out other conversations' ends.
_EDIT_HANDICAP_NS = 24 * 3600 * 10**9


@dataclass(eq=False, kw_only=True)
class CachedSequence:
    """What the cache knows of a sequence. See `GenerationRequest` for the fields that it shares."""

    tokens: list[int]
    prompt_tokens: int = field(init=False)
    hashed_prefix: list[int] = field(default_factory=list)  # what the cache knows its first tokens by, if not their ids
    cache_salt: str = ""
    owner: str = ""
    cache_ttl: float | None = None
    restore_points: tuple[int, ...] = ()
    keeps_pages: bool = True  # if not, it may use the prefix cache but leaves it as it was

    def __post_init__(self) -> None:
        self.prompt_tokens = len(self.tokens)

    def cache_ids(self, end: int) -> list[int]:
        """What the cache knows the tokens before `end` by."""
        return self.hashed_prefix[:end] + self.tokens[len(self.hashed_prefix) : end]


class BlockTable(ABC):
    """It is matched, claimed and loaded once; reserved, extended and committed for each step; and at last freed."""

    def __init__(self, pool: BlockPool, sequence: CachedSequence, chain: PageChain) -> None:
        self.pool, self._sequence, self._chain = pool, sequence, chain
        self.pages: dict[int, Page] = {}  # those that it holds
        self._kept: list[Page] = []  # those that it does not hold, but that its latest restore points need
        self._kept_for_edits: list[Page] = []  # and its earlier ones
        self._recent = 0  # the first of the latest restore points, from one of which the next turn or a swipe goes on
        ttl = sequence.cache_ttl
        self._expires = math.inf if ttl is None else ttl and time.time() + ttl

    @abstractmethod
    def match(self, limit: int) -> list[range]:
        """The lengths up to `limit` that the prefix cache can restore, besides 0."""

    @abstractmethod
    def blocks_needed(self, length: int) -> int:
        """To start from that length, beyond the blocks that running sequences hold already."""

    def claim(self, length: int, restore_points: Collection[int]) -> None:
        """Hold the pages that restore `length`, and give up those of the sequence that no restore point needs."""
        self._recent = min(sorted(restore_points)[-2:], default=0)
        self._claim(length, restore_points)
        self._touch(reversed(self.pages.values()))

    @abstractmethod
    def _claim(self, length: int, restore_points: Collection[int]) -> None: ...

    @abstractmethod
    def load(self, length: int) -> bool:
        """Bring what was claimed to the device. False if some of it turns out to be lost."""

    @abstractmethod
    def reserve(self, start: int) -> bool:
        """Make room for one row at position `start`, or return False."""

    @abstractmethod
    def extend(self, start: int, rows: int, drafting: bool) -> int:
        """After `reserve`: make room for as many of the rows as can be had, and return how many."""

    @abstractmethod
    def commit(self, computed: int) -> None:
        """Between steps: the first `computed` tokens stand, and any rows beyond them were rejected."""

    @abstractmethod
    def free(self, computed: int) -> None:
        """Give back every block, leaving the first `computed` tokens in the prefix cache."""

    def _own(self, page: Page) -> Page:
        owner = self._sequence.owner
        page.owners[owner] = max(page.owners.get(owner, 0), self._expires)
        return page

    def _keep_if(self, is_needed: bool, page: Page, is_recent: bool) -> None:
        """For a page of the sequence that it does not hold."""
        if is_needed:
            (self._kept if is_recent else self._kept_for_edits).append(self._own(page))
        elif self._sequence.keeps_pages:
            self.pool.disown(page, self._sequence.owner)

    def _touch(self, held: Iterable[Page]) -> None:
        self.pool.touch(self._kept_for_edits, _EDIT_HANDICAP_NS)
        self.pool.touch([*self._kept, *held])

    def _release_all(self, *, earliest_leaves_first: bool) -> None:
        held = [page for _, page in sorted(self.pages.items(), reverse=not earliest_leaves_first)]
        self._touch(held)
        for page in held:
            self.pool.release(self._own(page))  # another sequence of the same owner may have given it up
