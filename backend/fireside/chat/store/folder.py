"""The data folder, and the lock that gives it one writer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from fireside.chat.errors import StorageError


class FolderInUseError(StorageError):
    """Another process holds the data folder."""

    def __init__(self, folder: Path, advertised: str) -> None:
        url, _, self.secret = advertised.partition("\n")
        mend = f"Open {url}" if url else "Wait for it to end"
        super().__init__(f"Another Fireside is using {folder}. {mend}, or give another --sessions-dir.")
        self.url = url


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "fireside.db"
        self.backups = path / "backups"
        self.revocations = path / "revocations.json"
        self.cache = path / "cache"
        self.models = path / "models"
        self._address = path / "server.url"

    def require_database(self) -> None:
        if not os.path.isfile(self.database):  # noqa: PTH113  (Path.is_file raises in a folder that is not ours)
            raise StorageError(f"There are no conversations in {self.path}. Name their folder with --sessions-dir.")

    def advertise(self, url: str, secret: str) -> None:
        """Say where the server listens, and how to prove to it that one can read its folder."""
        with suppress(OSError):  # on a full disk, conversations can still be read
            self._address.write_text(f"{url}\n{secret}", "utf-8")

    def has_address(self) -> bool:
        """A server advertises one, or did before it was killed."""
        return os.path.isfile(self._address)  # noqa: PTH113

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be the folder's only writer."""
        lock = filelock.FileLock(self.path / "writer.lock", timeout=0)
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
            self._address.unlink(missing_ok=True)
            self._address.touch(mode=0o600)
        except filelock.Timeout:
            advertised = self._address.read_text("utf-8") if self._address.exists() else ""
            raise FolderInUseError(self.path, advertised) from None
        except OSError as error:
            raise StorageError(
                f"Cannot write to {self.path} ({error.strerror}). Make it a writable folder, or give --sessions-dir."
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                self._address.unlink()
            lock.release()
