"""Remembers the ids of recent replies, which a client sends back as text alone.

The cache holds a reply as the model cut it into tokens, which is often not how the tokenizer would.
"""

import threading
from array import array
from collections import defaultdict
from collections.abc import Sequence

from cachetools import LRUCache
from xxhash import xxh3_128_digest

BYTES_FOR_EACH = 2**21
ENTRY_BYTES = 256  # about what one costs beside its ids


class GeneratedIds:
    """Each person's replies are kept apart. Those that were longest unused go first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._replies = defaultdict[str, LRUCache[bytes, Sequence[int]]](lambda: LRUCache(BYTES_FOR_EACH, _size))

    def remember(self, person: str, model: str, text: str, ids: Sequence[int]) -> None:
        """The first ids of a text stay, since to change them would change every history that holds it."""
        if _size(ids) <= BYTES_FOR_EACH:
            with self._lock:
                self._replies[person].setdefault(_key(model, text), array("I", ids))

    def get(self, person: str, model: str, text: str) -> list[int]:
        with self._lock:
            return list(self._replies[person].get(_key(model, text), ()))


def _key(model: str, text: str) -> bytes:
    return xxh3_128_digest(f"{model}\0{text.strip()}".encode(errors="replace"))  # clients trim replies


def _size(ids: Sequence[int]) -> int:
    return ENTRY_BYTES + 4 * len(ids)
