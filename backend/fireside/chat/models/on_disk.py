"""The models on this computer, each under one name. Requests look here, so what has been read is kept."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

if TYPE_CHECKING:
    from fireside.loader.catalog import LocalModel

FRESH_SECONDS = 2.0  # most names that clients send match nothing, and each would have the folders searched


class ModelsOnDisk:
    def __init__(self, folders: Sequence[Path], used: Callable[[], Iterable[str]]) -> None:
        """`used` gives the ids and paths by which models have been loaded, the latest first."""
        self._folders, self._used = folders, used
        self._lock = threading.Lock()
        self._described: dict[str, LocalModel] = {}
        self.last_seen: list[LocalModel] = []
        self._searched_at = -math.inf

    def listed(self) -> list["LocalModel"]:
        with self._lock:
            if time.monotonic() - self._searched_at > FRESH_SECONDS:
                self._searched_at = time.monotonic()
                self.last_seen = self._search()
            return self.last_seen

    def mark_stale(self) -> None:
        self._described, self._searched_at = {}, -math.inf

    def _search(self) -> list["LocalModel"]:
        """A model keeps the id that it was loaded by, since its settings are stored under that."""
        from fireside.loader.catalog import list_models  # it would slow the start

        used = list(self._used())
        elsewhere = [path.parent if path.is_file() else path for path in map(Path, used) if path.is_absolute()]
        own = {_files(found): found for found in map(self._describe, reversed(used)) if not found.problem}
        listed = list_models([*self._folders, *elsewhere], self._describe)
        distinct = {_files(found): own.get(_files(found), found) for found in listed} | own
        named: dict[str, LocalModel] = {}
        for found in distinct.values():
            name = found.model if found.name in named else found.name
            named[name] = replace(found, name=name)
        return list(named.values())

    def _describe(self, model: str) -> "LocalModel":
        from fireside.loader.catalog import describe

        found = self._described.get(model) or describe(model)
        if not found.problem:  # or it may still be arriving
            self._described[model] = found
        return found


def _files(found: "LocalModel") -> tuple[str, int]:
    return found.path or found.model, found.disk_bytes
