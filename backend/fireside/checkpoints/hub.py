"""Fetches the files that a model needs from Hugging Face, into the cache that other tools share."""

import contextlib
import errno
import re
import shutil
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from huggingface_hub import constants, errors

from fireside.checkpoints.files import INDEX, choose_weights, first_shards, read_json, shards_of, weight_files
from fireside.errors import ModelError
from fireside.model.families import read_config
from fireside.progress import OnProgress, Progress

_TOKENIZERS = ("tokenizer.json", "tekken.json", "tokenizer.model")
COMPANIONS = (
    "config.json",
    "generation_config.json",
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    *_TOKENIZERS,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_LISTING_SECONDS = 20
_REPORTS = 1000


def find_cached(repo: str, variant: str | None) -> Path:
    """The first weights file of a repository that has been downloaded whole. Asks nothing of the network."""
    if snapshot := _snapshot(repo):
        names = cached_names(repo)
        with contextlib.suppress(ModelError):
            first = snapshot / _choose(names, repo, variant)
            described = first.suffix == ".gguf" or ("config.json" in names and any(n in names for n in _TOKENIZERS))
            if described and all(path.exists() for path in weight_files(first)):
                return first
    raise ModelError(f"{repo} has not been downloaded whole. Load or download it to fetch the rest.")


def cached_names(repo: str) -> list[str]:
    snapshot = _snapshot(repo)
    return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()] if snapshot else []


def fetch(repo: str, variant: str | None, on_progress: OnProgress) -> Path:
    """The first weights file of a repository. `variant` picks among several, by the end of the name."""
    with contextlib.suppress(ModelError):
        return find_cached(repo, variant)
    # These are slow to import, and most starts do not need them.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, of bars that are never drawn
        from huggingface_hub import HfApi

        from fireside.checkpoints.download import LargeFile, download

    with _explained(repo):
        names = [file.rfilename for file in HfApi().model_info(repo, timeout=_LISTING_SECONDS).siblings or ()]
        first = _choose(names, repo, variant)
        parts = [path.name for path in weight_files(download(repo, INDEX))] if first == INDEX else shards_of(first)
        if absent := [name for name in parts if name not in names]:
            raise ModelError(f"{repo} lacks {absent[0]}, a part of its weights. Choose another upload of the model.")
        weights = [LargeFile(repo, name, _repo_folder(repo)) for name in parts]
        _check_space(repo, sum(file.size - file.bytes_here() for file in weights))

        meter = _Meter(sum(file.size for file in weights), on_progress)
        meter.advance(0)
        # The weights come last, so that a cache which has them all is known to be complete.
        for name in COMPANIONS:
            if name in names and not first.endswith(".gguf"):
                path = download(repo, name)
                if name == "config.json":
                    read_config(read_json(path), repo)  # A model that cannot run is not worth gigabytes.
        for file in weights:
            path = file.download(meter.advance)
            meter.finish_file(file.size)
        return path.with_name(Path(first).name)


def _repo_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


def _snapshot(repo: str) -> Path | None:
    try:
        return _repo_folder(repo) / "snapshots" / (_repo_folder(repo) / "refs" / "main").read_text().strip()
    except OSError:
        return None


def _choose(names: Collection[str], repo: str, variant: str | None) -> str:
    models = first_shards(names, ".gguf") + first_shards(names, ".safetensors")
    if variant is None:
        try:
            return choose_weights([name for name in names if "/" not in name or name.endswith(".gguf")], repo)
        except ModelError:
            if len(models) < 2:
                raise
        problem = "holds several models"
    elif variant in models:
        return variant
    else:
        # Q4_K must not pick Q4_K_M, nor F16 pick BF16.
        ending = re.compile(rf"(^|[-._/]){re.escape(variant)}((-\d+-of-\d+)?\.\w+)?$", re.IGNORECASE)
        matches = [name for name in models if ending.search(name)]
        if len(matches) == 1:
            return matches[0]
        problem = f"has {'several files' if matches else 'no file'} for {variant!r}"
    raise ModelError(f"{repo} {problem}. Write {repo}:NAME, with the end of one of these: {', '.join(models)}.")


def _check_space(repo: str, needed: int) -> None:
    cache = Path(constants.HF_HUB_CACHE)
    cache.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(cache).free):
        raise ModelError(
            f"{repo} needs {needed / 1e9:.1f} GB of disk, but {cache} has {free / 1e9:.1f} GB. "
            "Make room, or set HF_HOME to a folder on another disk."
        )


class _Meter:
    """Adds up the bytes of several files, and reports each thousandth. By the clock, a stall would hide the last."""

    def __init__(self, total: int, on_progress: OnProgress) -> None:
        self._total, self._on_progress = total, on_progress
        self._finished = 0
        self._reported = -1

    def advance(self, file_bytes: int) -> None:
        done = self._finished + file_bytes
        if (step := done * _REPORTS // max(self._total, 1)) != self._reported:
            self._reported = step
            self._report(done)

    def finish_file(self, size: int) -> None:
        self._finished += size
        self._report(self._finished)

    def _report(self, done: int) -> None:
        self._on_progress(Progress("downloading", min(done, self._total), self._total))


@contextlib.contextmanager
def _explained(repo: str) -> Iterator[None]:
    unknown = ModelError(
        f"{repo!r} is neither a folder here nor a public model on Hugging Face. "
        "Check the spelling, or run `hf auth login` if it is private."
    )
    try:
        yield
    except errors.GatedRepoError:
        raise ModelError(
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, then run `hf auth login`."
        ) from None
    except errors.HFValidationError:
        raise unknown from None
    except errors.HfHubHTTPError as error:
        if (status := error.response.status_code) in (401, 403, 404):
            raise unknown from None
        raise ModelError(f"Hugging Face answered {status} for {repo}. Try again later.") from None
    except errors.OfflineModeIsEnabled:
        raise ModelError(f"{repo} is not downloaded yet and HF_HUB_OFFLINE is set. Unset it for one run.") from None
    except (errors.HTTPError, OSError) as error:  # type: ignore[attr-defined]
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR):
            raise ModelError(
                f"{repo} cannot be saved in {constants.HF_HUB_CACHE} ({error}). Set HF_HOME to another folder."
            ) from None
        raise ModelError(
            f"{repo} is not downloaded yet and Hugging Face cannot be reached. "
            "Connect to the internet and try again, or name a model's folder."
        ) from None
