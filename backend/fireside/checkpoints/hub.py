"""The models in the Hugging Face cache, which other tools share. No network here."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from huggingface_hub import constants

from fireside.checkpoints.files import TOKENIZERS, USUAL_WEIGHTS, first_shards, weight_files
from fireside.checkpoints.hub_id import MAIN, HubId
from fireside.errors import ModelError

PARTIAL_SECONDS = 14 * 24 * 3600


def find_cached(wanted: HubId) -> Path | None:
    """The first weights file of a model that has been downloaded whole, at the latest commit that has it."""
    wanted = pinned(wanted)
    for snapshot in _snapshots(wanted.repo).get(wanted.revision, ()):
        names = _files(snapshot)
        with contextlib.suppress(ModelError):
            first = snapshot / wanted.choose(names)
            described = first.suffix == ".gguf" or ("config.json" in names and any(n in names for n in TOKENIZERS))
            if described and all(path.exists() for path in weight_files(first)):
                return first
    return None


def pin(wanted: HubId, weights: Path) -> None:
    """Keep an id with no variant to the file that it first meant, since choices are saved under it."""
    snapshots = repo_folder(wanted.repo) / "snapshots"
    if not pinned(wanted).variant and weights.is_relative_to(snapshots):  # a folder here may be named like an id
        with contextlib.suppress(OSError):  # a shared cache may be read-only
            _pin_file(wanted).write_text("/".join(weights.relative_to(snapshots).parts[1:]), "utf-8")


def pinned(wanted: HubId) -> HubId:
    with contextlib.suppress(OSError, UnicodeError):
        return wanted._replace(variant=wanted.variant or _pin_file(wanted).read_text("utf-8") or None)
    return wanted


def _pin_file(wanted: HubId) -> Path:
    return repo_folder(wanted.repo) / f".fireside-{quote(wanted.revision, safe='')}"


def list_cached() -> Iterator[HubId]:
    """Whole or not, and perhaps more than once."""
    for folder in Path(constants.HF_HUB_CACHE).glob("models--*--*"):
        repo = _repo_of(folder)
        for revision, snapshots in _snapshots(repo).items():
            listings = [*map(_files, snapshots)]
            has_gguf = any(first_shards(names, ".gguf") for names in listings)
            for names in listings:
                yield from (HubId(repo, revision, name) for name in first_shards(names, ".gguf"))
                if "config.json" in names and (found := first_shards(names, ".safetensors")):
                    usual = next((name for name in USUAL_WEIGHTS if name in names), found[0])
                    yield HubId(repo, revision, usual if has_gguf else None)  # or the id might mean a GGUF file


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
