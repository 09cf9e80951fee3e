"""Deletes owners' cached pages for every model, loaded or not."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from fireside.engine.kv_cache.page_files import PageFiles
from fireside.worker.engine_process import EngineProcess

EXPIRY_SECONDS = 3600  # between searches for expired pages that no engine knows of


class Forgetter:
    """Engines share one folder. Each knows the pages that were there when it loaded, and those that it has written.

    So the pages of an engine that has since exited may be known to none, and those are looked for from here.
    """

    def __init__(
        self, folder: Path, engines: Callable[[], list[EngineProcess]], on_forgotten: Callable[[list[str]], None]
    ) -> None:
        """`engines` gives those that have been told to load and have not exited."""
        self._files, self._engines, self._on_forgotten = PageFiles(folder), engines, on_forgotten
        self._changed = threading.Condition()
        self._due: set[str] = set()
        self._last_exit = -math.inf
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="forgetter", daemon=True)
        self._thread.start()

    def forget(self, owners: Iterable[str]) -> None:
        with self._changed:
            self._due.update(owners)
            self._changed.notify()

    def note_exit(self) -> None:
        self._last_exit = time.monotonic()

    def close(self) -> None:
        """What is still due is asked for again at the next start."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._due or self._closed, EXPIRY_SECONDS)
                if self._closed:
                    return
                owners, self._due = sorted(self._due), set()
            if owners:
                self._forget(owners)
                self._on_forgotten(owners)
            elif not self._knows_all(self._engines()):
                self._files.forget()

    def _forget(self, owners: list[str]) -> None:
        told = self._engines()
        answered = [engine for engine in sorted(told, key=lambda each: not each.is_loaded) if engine.forget(owners)]
        if not self._knows_all(answered):
            self._files.forget(*owners)
        if set(self._engines()) - set(told):  # it may have read the folder before they were gone
            self._forget(owners)

    def _knows_all(self, engines: list[EngineProcess]) -> bool:
        return any(engine.load_began and engine.load_began > self._last_exit for engine in engines)
