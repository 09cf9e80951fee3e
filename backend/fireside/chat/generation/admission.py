"""Bounds the open replies, the page's and the API's together, so that a flood is refused at once."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fireside.chat.errors import BusyError

MOST_FOR_EACH = 64
MOST_IN_ALL = 256
RETRY_SECONDS = 5


class Admission:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = Counter[str]()

    def enter(self, person: str, replies: int, *, is_stored: bool = False) -> None:
        """A reply that `is_stored` already is counted, and never refused."""
        with self._lock:
            is_theirs_full = self._open[person] + replies > MOST_FOR_EACH
            if not is_stored and (is_theirs_full or self._open.total() + replies > MOST_IN_ALL):
                whose, most = ("Your", MOST_FOR_EACH) if is_theirs_full else ("The server's", MOST_IN_ALL)
                message = f"{whose} queue is full: it holds {most} replies. Try again when some have ended."
                raise BusyError(message, RETRY_SECONDS)
            self._open[person] += replies

    def leave(self, person: str, replies: int) -> None:
        with self._lock:
            self._open[person] -= replies

    @contextmanager
    def reserved(self, person: str) -> Iterator[None]:
        """While a reply is stored and started."""
        self.enter(person, 1)
        try:
            yield
        finally:
            self.leave(person, 1)

    def total(self) -> int:
        with self._lock:
            return self._open.total()
