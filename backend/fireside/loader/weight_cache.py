"""Keeps matrices that were quantised on load, so that the next start only reads them.

A file to a matrix keeps memory low and lets an interrupted run resume. Anything here can be
thrown away: a file that is stale, cut or damaged counts as absent.
"""

import contextlib
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fireside.cache_folder import cache_folder

_ORIGIN = "origin.msgpack"
_LONGEST_WRITE_SECONDS = 3600


class _Origin(msgspec.Struct, frozen=True):
    """The file from which a folder of weights was made."""

    path: bytes
    mount: bytes
    size: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> "_Origin":
        status, mount = path.stat(), next(filter(os.path.ismount, path.parents))
        return cls(os.fsencode(path), os.fsencode(mount), status.st_size, status.st_mtime_ns)

    def is_stale(self) -> bool:
        try:
            status = Path(os.fsdecode(self.path)).stat()
        except (FileNotFoundError, NotADirectoryError):
            return os.path.ismount(self.mount)  # a drive that is unplugged may come back
        return (status.st_size, status.st_mtime_ns) != (self.size, self.changed_ns)


def evict_stale_weights() -> None:
    """Delete those of models that have been deleted, moved or changed, and what a killed process left half written."""
    for draft in cache_folder().glob("weights/*/*.tmp"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _LONGEST_WRITE_SECONDS:
                draft.unlink()
    for origin in cache_folder().glob(f"weights/*/{_ORIGIN}"):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if msgspec.msgpack.decode(origin.read_bytes(), type=_Origin).is_stale():
                shutil.rmtree(origin.parent)


class WeightCache:
    def __init__(self, source: Path, bits: int) -> None:
        """The folder depends on the source's place alone, so that files with a new key replace the old."""
        self._origin = _Origin.of(source.resolve())
        place = hashlib.sha256(self._origin.path).hexdigest()[:16]
        self.folder = cache_folder() / "weights" / f"{place}-{bits}bit"
        self.failure: str | None = None  # why the last write failed

    def holds(self, name: str, key: str) -> bool:
        """Whether `read` is likely to succeed, from the header alone."""
        try:
            with safe_open(self._path(name), "pt", backend="pread") as file:
                return bool((file.metadata() or {}).get("key") == key)
        except (SafetensorError, OSError):
            return False

    def read(self, name: str, key: str) -> dict[str, Tensor]:
        """What was written under this name and key, or nothing."""
        try:
            with safe_open(self._path(name), "pt", backend="pread") as file:
                tensors: dict[str, Tensor] = file.get_tensors()
                return tensors if file.metadata() == _metadata(name, key, tensors) else {}
        except (SafetensorError, OSError):
            return {}

    def write(self, name: str, key: str, tensors: dict[str, Tensor]) -> None:
        draft = self.folder / f"{uuid.uuid4().hex}.tmp"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / _ORIGIN).write_bytes(msgspec.msgpack.encode(self._origin))
            save_file(tensors, draft, _metadata(name, key, tensors))
            draft.replace(self._path(name))
        except (SafetensorError, OSError) as error:
            self.failure = getattr(error, "strerror", None) or str(error)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"


def _metadata(name: str, key: str, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    sums = {part: f"{tensor.dtype} {list(tensor.shape)} {_checksum(tensor)}" for part, tensor in tensors.items()}
    return {"key": key, "name": name} | sums


def _checksum(tensor: Tensor) -> int:
    """A sum of words runs at the speed of memory, where a hash would take longer than the load."""
    data = tensor.flatten().view(torch.uint8).numpy()
    whole = len(data) // 8 * 8
    return int(data[:whole].view(np.uint64).sum()) + int(data[whole:].sum())
