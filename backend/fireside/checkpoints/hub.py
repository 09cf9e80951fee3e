"""The models in the Hugging Face cache, which other tools share. No network here."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants

from fireside.checkpoints.files import TOKENIZERS, first_shards, weight_files
from fireside.checkpoints.hub_id import MAIN, HubId
from fireside.errors import ModelError

PARTIAL_SECONDS = 14 * 24 * 3600


def find_cached(wanted: HubId) -> Path | None:
    """The first weights file of a model that has been downloaded whole, at the latest commit that has it."""
    for snapshot in _snapshots(wanted.repo).get(wanted.revision, ()):
        names = _files(snapshot)
        with contextlib.suppress(ModelError):
            first = snapshot / wanted.choose(names)
            described = first.suffix == ".gguf" or ("config.json" in names and any(n in names for n in TOKENIZERS))
            if described and all(path.exists() for path in weight_files(first)):
                return first
    return None


def list_cached() -> Iterator[HubId]:
    """Whole or not, and perhaps more than once."""
    for folder in Path(constants.HF_HUB_CACHE).glob("models--*--*"):
        repo = _repo_of(folder)
        for revision, snapshots in _snapshots(repo).items():
            for names in map(_files, snapshots):
                yield from (HubId(repo, revision, name) for name in first_shards(names, ".gguf"))
                if "config.json" in names and first_shards(names, ".safetensors"):
                    yield HubId(repo, revision)


def record_revision(wanted: HubId, commit: str) -> None:
    """The client does this only when it is left to resolve the revision anew for each file."""
    ref = repo_folder(wanted.repo) / "refs" / wanted.revision
    ref.parent.mkdir(parents=True, exist_ok=True)
    ref.write_text(commit)


def free_disk_bytes() -> int:
    cache = Path(constants.HF_HUB_CACHE).absolute()
    return shutil.disk_usage(next(filter(os.path.exists, (cache, *cache.parents)))).free


def partial_file(repo: str, etag: str) -> Path:
    """Where a download that can be resumed grows. Only the holder of `blob_lock` writes it."""
    return repo_folder(repo) / "blobs" / f"{etag}.partial"


def blob_lock(repo: str, etag: str) -> FileLock:
    """The one that the client holds while it writes that file."""
    return FileLock(Path(constants.HF_HUB_CACHE, ".locks", repo_folder(repo).name, f"{etag}.lock"))


def delete_partial_files() -> None:
    """The client's own, which it never resumes, and those of ours that nobody has come back for."""
    for pattern, kept_seconds in (("*.*.incomplete", 0), ("*.partial", PARTIAL_SECONDS)):
        for path in Path(constants.HF_HUB_CACHE).glob(f"models--*/blobs/{pattern}"):
            lock = blob_lock(_repo_of(path.parents[1]), path.name.partition(".")[0])
            with contextlib.suppress(OSError), lock.acquire(timeout=0):  # a timeout is an OSError too
                if time.time() - path.stat().st_mtime >= kept_seconds:
                    path.unlink()


def _repo_of(folder: Path) -> str:
    return folder.name.removeprefix("models--").replace("--", "/", 1)


def repo_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


def _snapshots(repo: str) -> dict[str, list[Path]]:
    """By revision, the latest first. One that no ref names any more is taken for an earlier commit of main."""
    refs, snapshots = repo_folder(repo) / "refs", repo_folder(repo) / "snapshots"
    try:
        named = {name: [snapshots / (refs / name).read_text().strip()] for name in _files(refs)}
        earlier = [path for path in snapshots.iterdir() if [path] not in named.values()]
        return named | {MAIN: named.get(MAIN, []) + sorted(earlier, key=lambda path: -path.stat().st_mtime)}
    except (OSError, UnicodeError):
        return {}


def _files(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
