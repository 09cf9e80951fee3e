"""What the prefix cache holds, in whichever tier: pages, each found through a hash of all the tokens before it."""

import hashlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fireside.kernels.paging import PAGE_TOKENS


def page_key(parent: bytes, tokens: Sequence[int]) -> bytes:
    """Ids are 64 bits wide, so that a hash of what stands in for a token, such as part of an image, can be one."""
    return hashlib.blake2b(parent + array("Q", tokens).tobytes(), digest_size=16).digest()


def digest(text: str) -> bytes:
    """Of a cache salt, it is the parent of first pages."""
    return hashlib.blake2b(ascii(text).encode(), digest_size=16).digest()


@dataclass(eq=False)
class Page:
    """A block's content: one group's keys and values of `tokens`, or its recurrent state after them. Never changes."""

    group: bytes  # a digest of the model's fingerprint and of all else that decides its bytes, besides the tokens
    parent: bytes  # the key of the full page before it
    tokens: tuple[int, ...]  # at most PAGE_TOKENS
    key: bytes
    owners: dict[str, float] = field(default_factory=dict)  # each with the time until which it may be on disk
    last_used: int = 0  # nanoseconds
    block: int | None = None  # where it is on the device
    ref_count: int = 0  # running sequences that read it there
    volatile: bool = False  # soon replaced, so it is written only when it leaves the device, or before a stop

    @property
    def name(self) -> str:
        return f"{self.group.hex()}-{self.key.hex()}"

    @property
    def expires(self) -> float:
        return max(self.owners.values(), default=0)


class PageIndex:
    def __init__(self) -> None:
        self._children: dict[bytes, dict[tuple[int, ...], Page]] = {}

    def __iter__(self) -> Iterator[Page]:
        return (page for siblings in self._children.values() for page in siblings.values())

    def add(self, page: Page) -> Page:
        """Returns the equal page that was known already, or else this one."""
        return self._children.setdefault(page.group + page.parent, {}).setdefault(page.tokens, page)

    def remove(self, page: Page) -> None:
        siblings = self.children(page.group, page.parent)
        if siblings.get(page.tokens) is page:
            del siblings[page.tokens]
            if not siblings:
                del self._children[page.group + page.parent]

    def children(self, group: bytes, parent: bytes) -> dict[tuple[int, ...], Page]:
        return self._children.get(group + parent) or {}


class PageChain:
    """The keys of one sequence's pages, hashed as far as they are asked for."""

    def __init__(self, cache_salt: str, tokens: list[int], hashed_prefix: Sequence[int] = ()) -> None:
        self._tokens, self._hashed, self._keys = tokens, hashed_prefix, [digest(cache_salt)]

    def tokens(self, index: int, end: int) -> tuple[int, ...]:
        """Those of a page that come before position `end`."""
        start, end = index * PAGE_TOKENS, min(end, (index + 1) * PAGE_TOKENS)
        return (*self._hashed[start:end], *self._tokens[max(start, len(self._hashed)) : end])

    def parent(self, index: int) -> bytes:
        while (known := len(self._keys)) <= index:
            self._keys.append(page_key(self._keys[-1], self.tokens(known - 1, known * PAGE_TOKENS)))
        return self._keys[index]

    def note_match(self, index: int, page: Page) -> None:
        """Saves hashing a full page that was found."""
        if len(self._keys) == index + 1:
            self._keys.append(page.key)
