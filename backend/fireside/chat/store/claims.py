"""The conversations that large jobs are working on."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class Claims:
    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._released = threading.Condition()

    def __contains__(self, id: str) -> bool:
        return id in self._ids

    @contextmanager
    def held(self, ids: Collection[str]) -> Iterator[None]:
        """Waits until all are free. The caller holds no others, and is not writing."""
        with self._released:
            self._released.wait_for(lambda: self._ids.isdisjoint(ids))
            self._ids.update(ids)
        try:
            yield
        finally:
            with self._released:
                self._ids.difference_update(ids)
                self._released.notify_all()
