"""Downloads a large file into the Hugging Face cache so that it can be resumed, which the client's own way cannot."""

import hashlib
import re
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from fireside.checkpoints.hub import blob_lock, partial_file, repo_folder
from fireside.errors import ModelError

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, of bars that are never drawn
    from huggingface_hub import constants, hf_hub_download, hf_hub_url
    from huggingface_hub.file_download import are_symlinks_supported, http_get
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]


class Blob(NamedTuple):
    repo: str
    commit: str
    name: str
    size: int
    etag: str  # of a large file, its SHA-256

    def is_cached(self) -> bool:
        return hf_hub_download(self.repo, self.name, revision=self.commit, dry_run=True).is_cached

    def partial_bytes(self) -> int:
        """What an earlier download has left."""
        path = partial_file(self.repo, self.etag)
        return min(path.stat().st_size, self.size) if self._is_resumable() and path.exists() else 0

    def fetch(self, on_bytes: Callable[[int], None]) -> Path:
        bar, is_new = progress_bar(on_bytes), not self.is_cached()
        if is_new and self._is_resumable():
            self._resume(bar)
            is_new = False
        # The client links a blob that it finds into the snapshot.
        path = Path(hf_hub_download(self.repo, self.name, revision=self.commit, tqdm_class=bar))
        if is_new:
            self._check(path)
        return path

    def _is_resumable(self) -> bool:
        """Only Xet serves the very largest files."""
        return bool(re.fullmatch("[0-9a-f]{64}", self.etag)) and 0 < self.size <= constants.MAX_HTTP_DOWNLOAD_SIZE

    def _resume(self, bar: Any) -> None:
        partial = partial_file(self.repo, self.etag)
        partial.parent.mkdir(parents=True, exist_ok=True)
        with blob_lock(self.repo, self.etag):
            if self.is_cached():  # another process had the lock
                return
            url, done = hf_hub_url(self.repo, self.name, revision=self.commit), self.partial_bytes()
            with partial.open("ab") as file:
                headers = build_hf_headers()
                http_get(url, file, resume_size=done, headers=headers, expected_size=self.size, tqdm_class=bar)
            self._check(partial)
            if are_symlinks_supported(constants.HF_HUB_CACHE):
                partial.replace(partial.with_name(self.etag))
            else:  # the client would copy it, and so keep it twice
                path = repo_folder(self.repo) / "snapshots" / self.commit / self.name
                path.parent.mkdir(parents=True, exist_ok=True)
                partial.replace(path)

    def _check(self, path: Path) -> None:
        """Over plain HTTP the client checks only the size."""
        with path.open("rb") as file:
            if len(self.etag) != 64 or hashlib.file_digest(file, "sha256").hexdigest() == self.etag:
                return
        path.resolve().unlink()
        path.unlink(missing_ok=True)
        raise ModelError(f"{Path(self.name).name} of {self.repo} was damaged on its way here. Try again.")


def progress_bar(on_bytes: Callable[[int], None]) -> Any:
    """The class that the client takes for tqdm. With `update_transfer`, Xet makes one bar for a file and not two."""

    class Bar(AbstractContextManager["Bar"]):
        def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
            self.total, self.n = total, initial

        def update(self, count: int) -> None:
            self.n += count
            on_bytes(self.n)

        def _ignore(self, *_: Any, **__: Any) -> None:
            pass

        __exit__ = refresh = update_transfer = set_postfix_str = set_transfer_postfix_str = _ignore

    return Bar
