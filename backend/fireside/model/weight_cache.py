"""Keeps matrices that were quantised on load, so that the next start only reads them.

A file to a matrix keeps memory low and lets an interrupted run resume. Anything here can be
thrown away: a file that is stale, cut or damaged counts as absent.
"""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import platformdirs
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

CACHE_VARIABLE = "FIRESIDE_CACHE_DIR"


class WeightCache:
    def __init__(self, source: Path, bits: int, key: str) -> None:
        """The folder depends on the source's place alone, so that a new `key` replaces the old files."""
        root = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("fireside", appauthor=False))
        place = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:16]
        self.folder = root.expanduser() / "weights" / f"{place}-{bits}bit"
        self.failure: str | None = None  # why the last write failed
        self._key = key

    def holds(self, name: str) -> bool:
        """Whether `read` is likely to succeed, from the header alone."""
        try:
            with safe_open(self._path(name), "pt", backend="pread") as file:
                return bool((file.metadata() or {}).get("key") == self._key)
        except (SafetensorError, OSError):
            return False

    def read(self, name: str) -> dict[str, Tensor] | None:
        try:
            with safe_open(self._path(name), "pt", backend="pread") as file:
                tensors: dict[str, Tensor] = file.get_tensors()
                return tensors if file.metadata() == self._seal(name, tensors) else None
        except (SafetensorError, OSError):
            return None

    def write(self, name: str, tensors: dict[str, Tensor]) -> None:
        draft = self.folder / f"{uuid.uuid4().hex}.tmp"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            save_file(tensors, draft, self._seal(name, tensors))
            draft.replace(self._path(name))
        except (SafetensorError, OSError) as error:
            self.failure = getattr(error, "strerror", None) or str(error)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _seal(self, name: str, tensors: Mapping[str, Tensor]) -> dict[str, str]:
        sums = {part: f"{tensor.dtype} {list(tensor.shape)} {_checksum(tensor)}" for part, tensor in tensors.items()}
        return {"key": self._key, "name": name} | sums


def _checksum(tensor: Tensor) -> int:
    """A sum of words runs at the speed of memory, where a hash would take longer than the load."""
    data = tensor.flatten().view(torch.uint8).numpy()
    whole = len(data) // 8 * 8
    return int(data[:whole].view(np.uint64).sum()) + int(data[whole:].sum())
