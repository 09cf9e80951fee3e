"""Downloads single files from Hugging Face. Large ones resume after a stop, which its own client does not offer."""

import hashlib
import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants, errors, get_hf_file_metadata, get_session, hf_hub_download, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, silent_tqdm  # type: ignore[attr-defined]

from fireside.errors import ModelError


def download(repo: str, name: str) -> Path:
    return Path(hf_hub_download(repo, name, tqdm_class=silent_tqdm))


class LargeFile:
    """Gathered under its digest among the cache's blobs, where the client looks before it downloads anything."""

    def __init__(self, repo: str, name: str, repo_folder: Path) -> None:
        self._repo, self._name, self._url = repo, name, hf_hub_url(repo, name)
        metadata = get_hf_file_metadata(self._url, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        self.size = metadata.size or 0
        # Only small files lack a SHA-256, and those are left to the client.
        self._digest = metadata.etag if re.fullmatch(r"[0-9a-f]{64}", metadata.etag or "") else None
        self._lock = repo_folder / "download.lock"
        self._blob = repo_folder / "blobs" / str(self._digest)
        self._partial = self._blob.with_suffix(".partial")
        self._link = repo_folder / "snapshots" / str(metadata.commit_hash) / name

    def bytes_here(self) -> int:
        return next((path.stat().st_size for path in (self._link, self._blob, self._partial) if path.exists()), 0)

    def download(self, on_bytes: Callable[[int], None]) -> Path:
        if self._digest:
            self._blob.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._lock):
                if not self._link.exists() and not self._blob.exists():
                    self._gather(on_bytes)
        return download(self._repo, self._name)

    def _gather(self, on_bytes: Callable[[int], None]) -> None:
        self._partial.touch()
        while (have := self.bytes_here()) < self.size:
            try:
                self._append(have, on_bytes)
            except errors.HTTPError:  # type: ignore[attr-defined]
                if self.bytes_here() <= have:
                    raise  # A link that drops is tried again only while it makes headway.
            if self.bytes_here() <= have:
                break
        with self._partial.open("rb") as file:
            whole = hashlib.file_digest(file, "sha256").hexdigest() == self._digest
        if not whole:
            self._partial.unlink()
            raise ModelError(f"{self._name} of {self._repo} was damaged on its way here. Try again.")
        self._partial.replace(self._blob)

    def _append(self, start: int, on_bytes: Callable[[int], None]) -> None:
        headers = build_hf_headers() | {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with get_session().stream("GET", self._url, headers=headers, follow_redirects=True, timeout=timeout) as answer:
            hf_raise_for_status(answer)
            with self._partial.open("ab" if answer.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
                for chunk in answer.iter_bytes():
                    file.write(chunk)
                    on_bytes(file.tell())
