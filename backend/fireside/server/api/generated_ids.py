"""Remembers the ids of recent replies, which a client sends back as text alone.

The cache holds a reply as the model cut it into tokens, which is often not how the tokenizer would.
"""

import threading
from array import array
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence

from xxhash import xxh3_128_digest

BYTES_FOR_EACH = 2**21
ENTRY_BYTES = 256  # about what one costs beside its ids


class GeneratedIds:
    """Each person's replies are kept apart. Those that were longest unused go first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._replies = defaultdict[str, OrderedDict[bytes, Sequence[int]]](OrderedDict)
        self._bytes = Counter[str]()

    def remember(self, person: str, model: str, text: str, ids: Sequence[int]) -> None:
        """The first ids of a text stay, since to change them would change every history that holds it."""
        key = _key(model, text)
        with self._lock:
            replies = self._replies[person]
            if key not in replies:
                replies[key] = array("I", ids)
                self._bytes[person] += _size(ids)
            replies.move_to_end(key)
            while self._bytes[person] > BYTES_FOR_EACH:
                self._bytes[person] -= _size(replies.popitem(last=False)[1])

    def get(self, person: str, model: str, text: str) -> list[int]:
        key = _key(model, text)
        with self._lock:
            replies = self._replies[person]
            if key not in replies:
                return []
            replies.move_to_end(key)
            return list(replies[key])


def _key(model: str, text: str) -> bytes:
    return xxh3_128_digest(f"{model}\0{text.strip()}".encode(errors="replace"))  # clients trim replies


def _size(ids: Sequence[int]) -> int:
    return ENTRY_BYTES + 4 * len(ids)
