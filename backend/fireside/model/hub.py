"""Fetches the files that a model needs from Hugging Face, into the cache that other tools share."""

import contextlib
import errno
import io
import re
import shutil
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors

from fireside.errors import ModelError
from fireside.model.files import INDEX, choose_weights, shards_of, weight_files
from fireside.progress import OnProgress, Progress

_TOKENIZERS = ("tokenizer.json", "tokenizer.model")
_COMPANIONS = (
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
_REPORT_SECONDS = 0.1


def fetch(repo: str, variant: str | None, on_progress: OnProgress) -> Path:
    """The first weights file of a repository. `variant` picks among several, by a part of the name."""
    if cached := _find_cached(repo, variant):
        return cached
    with _explained(repo):
        from huggingface_hub import HfApi

        listing = HfApi().model_info(repo, files_metadata=True, timeout=_LISTING_SECONDS)
        sizes = {file.rfilename: file.size or 0 for file in listing.siblings or ()}
        first = _choose(sizes, repo, variant)
        if first == INDEX:
            weights = [path.name for path in weight_files(_download(repo, INDEX, _Meter(0, lambda _: None)))]
        else:
            weights = shards_of(first)
        # The weights come last, so that a cache which has them all is known to be complete.
        wanted = weights if first.endswith(".gguf") else [name for name in _COMPANIONS if name in sizes] + weights
        if absent := [name for name in wanted if name not in sizes]:
            raise ModelError(f"{repo} lacks {absent[0]}, a part of its weights. Choose another upload of the model.")

        snapshot = _repo_folder(repo) / "snapshots" / str(listing.sha)
        _check_space(repo, sum(sizes[name] for name in wanted if not (snapshot / name).exists()))
        meter = _Meter(sum(sizes[name] for name in wanted), on_progress)
        paths = {}
        for name in wanted:
            paths[name] = _download(repo, name, meter)
            meter.finish_file(sizes[name])
        return paths.get(first) or paths[weights[0]].with_name(first)


def _repo_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


def _find_cached(repo: str, variant: str | None) -> Path | None:
    try:
        snapshot = _repo_folder(repo) / "snapshots" / (_repo_folder(repo) / "refs" / "main").read_text().strip()
        names = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]
        first = snapshot / _choose(names, repo, variant)
        described = first.suffix == ".gguf" or ("config.json" in names and any(n in names for n in _TOKENIZERS))
        return first if described and all(path.exists() for path in weight_files(first)) else None
    except (OSError, ModelError):
        return None


def _choose(names: Collection[str], repo: str, variant: str | None) -> str:
    models = sorted({shards_of(name)[0] for name in names if name.endswith((".gguf", ".safetensors"))})
    if variant is None:
        whole = [name for name in names if "/" not in name or name.endswith(".gguf")]
        try:
            return choose_weights(whole, repo)
        except ModelError:
            if len(models) < 2:
                raise
        problem = "holds several models"
    else:
        # Q4_K must not pick Q4_K_M, nor F16 pick BF16.
        ending = re.compile(rf"(^|[-._/]){re.escape(variant)}((-\d+-of-\d+)?\.\w+)?$", re.IGNORECASE)
        matches = [name for name in models if ending.search(name) and "mmproj" not in name]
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
    """Adds up the bytes of several files, and reports them a few times a second."""

    def __init__(self, total: int, on_progress: OnProgress) -> None:
        self._total, self._on_progress = total, on_progress
        self._finished = 0
        self._reported_at = 0.0

    def advance(self, file_bytes: int) -> None:
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            self._report(file_bytes)

    def finish_file(self, size: int) -> None:
        self._finished += size
        self._report(0)

    def _report(self, file_bytes: int) -> None:
        self._reported_at = time.monotonic()
        self._on_progress(Progress("downloading", min(self._finished + file_bytes, self._total), self._total))


def _download(repo: str, name: str, meter: _Meter) -> Path:
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        """The client reports only to a progress bar, so this one draws nowhere and passes its count on."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            meter.advance(int(self.n))

    return Path(hf_hub_download(repo, name, tqdm_class=Bar))


@contextlib.contextmanager
def _explained(repo: str) -> Iterator[None]:
    unknown = f"{repo!r} is neither a folder here nor a public model on Hugging Face."
    try:
        yield
    except errors.GatedRepoError:
        raise ModelError(
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, then run `hf auth login`."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ModelError(f"{unknown} Check the spelling, or run `hf auth login` if it is private.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise ModelError(f"{unknown} Check the spelling, or run `hf auth login` if it is private.") from None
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
