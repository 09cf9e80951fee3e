"""The models in the Hugging Face cache, which other tools share. No network here."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants

from fireside.checkpoints.files import TOKENIZERS, first_shards, weight_files
from fireside.checkpoints.hub_id import MAIN, HubId
from fireside.errors import ModelError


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
        repo = folder.name.removeprefix("models--").replace("--", "/", 1)
        for revision, snapshots in _snapshots(repo).items():
            for names in map(_files, snapshots):
                yield from (HubId(repo, revision, name) for name in first_shards(names, ".gguf"))
                if "config.json" in names and first_shards(names, ".safetensors"):
                    yield HubId(repo, revision)


def record_revision(wanted: HubId, commit: str) -> None:
    """The client does this only when it is left to resolve the revision anew for each file."""
    ref = _repo_folder(wanted.repo) / "refs" / wanted.revision
    ref.parent.mkdir(parents=True, exist_ok=True)
    ref.write_text(commit)


def delete_partial_files() -> None:
    """Those of downloads that were killed. The client never reuses them, and holds a file's lock while it writes."""
    cache = Path(constants.HF_HUB_CACHE)
    for partial in cache.glob("models--*/blobs/*.*.incomplete"):
        lock = cache / ".locks" / partial.parts[-3] / f"{partial.name.partition('.')[0]}.lock"
        with contextlib.suppress(OSError), FileLock(lock, timeout=0):  # a timeout is an OSError too
            partial.unlink()


def _repo_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


def _snapshots(repo: str) -> dict[str, list[Path]]:
    """By revision, the latest first. One that no ref names any more is taken for an earlier commit of main."""
    refs, snapshots = _repo_folder(repo) / "refs", _repo_folder(repo) / "snapshots"
    try:
        named = {name: [snapshots / (refs / name).read_text().strip()] for name in _files(refs)}
        earlier = [path for path in snapshots.iterdir() if [path] not in named.values()]
        return named | {MAIN: named.get(MAIN, []) + sorted(earlier, key=lambda path: -path.stat().st_mtime)}
    except (OSError, UnicodeError):
        return {}


def _files(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
