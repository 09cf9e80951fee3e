"""What the cache holds, wherever it lies: pages of tokens, each found through the page before it."""

import hashlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fireside.kernels.paging import PAGE_TOKENS


def page_key(parent: bytes, tokens: Sequence[int]) -> bytes:
    """Stands for every token up to the page's end, and for what `root_key` was given."""
    return hashlib.blake2b(parent + array("I", tokens).tobytes(), digest_size=16).digest()


def root_key(identity: str, scope: str) -> bytes:
    """The parent of first pages. `identity` names all that decides a page's bytes besides its tokens."""
    return _digest(identity) + _digest(scope)


@dataclass(eq=False)
class Page:
    """Never changes once it is known. A sequence that goes on from part of one takes a copy."""

    key: bytes
    parent: bytes
    tokens: tuple[int, ...]  # fewer than PAGE_TOKENS at the end of a sequence
    conversations: set[str] = field(default_factory=set)
    last_used: int = 0  # nanoseconds; a page counts as older than its parent, so it leaves first
    frame: int | None = None  # its place in the device's cache
    holders: int = 0  # running sequences that read it there


class PageIndex:
    def __init__(self) -> None:
        self._children: dict[bytes, dict[tuple[int, ...], Page]] = {}

    def __iter__(self) -> Iterator[Page]:
        return (page for siblings in self._children.values() for page in siblings.values())

    def add(self, page: Page) -> Page:
        """Returns the equal page that was known already, or else this one."""
        return self._children.setdefault(page.parent, {}).setdefault(page.tokens, page)

    def remove(self, page: Page) -> None:
        siblings = self._children.get(page.parent, {})
        if siblings.get(page.tokens) is page:
            del siblings[page.tokens]
            if not siblings:
                del self._children[page.parent]

    def children(self, parent: bytes) -> list[Page]:
        return list(self._children.get(parent, {}).values())

    def whole_pages(self, root: bytes, tokens: Sequence[int]) -> list[Page]:
        """The longest run of full pages that `tokens` begins with."""
        pages: list[Page] = []
        parent = root
        for end in range(PAGE_TOKENS, len(tokens) + 1, PAGE_TOKENS):
            page = self._children.get(parent, {}).get(tuple(tokens[end - PAGE_TOKENS : end]))
            if page is None:
                break
            pages.append(page)
            parent = page.key
        return pages

    def latest(self, identity: str) -> list[Page]:
        """The pages of the conversation that was last used, in any scope, the most recently used first."""
        mark, conversations = _digest(identity), set[str]()
        pages = choices = [page for page in self if page.parent.startswith(mark)]
        while choices:  # only the end of a sequence is sure to be its own
            last = max(choices, key=lambda page: page.last_used)
            conversations, choices = last.conversations, self.children(last.key)
        for page in pages:  # which grows by their descendants
            pages += self.children(page.key)
        return sorted((page for page in pages if page.conversations & conversations), key=lambda page: -page.last_used)

    def nearest(self, parent: bytes, tokens: Sequence[int]) -> tuple[Page | None, int]:
        """The child of `parent` that begins most like `tokens`, and how many they share."""
        best, most = None, 0
        for page in self.children(parent):
            shared = _common_length(page.tokens, tokens)
            if shared > most or (shared and shared == most and page.frame is not None):
                best, most = page, shared
        return best, most


def _digest(text: str) -> bytes:
    return hashlib.blake2b(ascii(text).encode(), digest_size=16).digest()


def _common_length(left: Sequence[int], right: Sequence[int]) -> int:
    for index, (a, b) in enumerate(zip(left, right, strict=False)):
        if a != b:
            return index
    return min(len(left), len(right))
