"""Downloads the files that a model needs from Hugging Face, all of one commit."""

import contextlib
import errno
import hashlib
import shutil
import time
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from fireside.checkpoints.files import COMPANIONS, INDEX, choose_projectors, read_json, shards_of, weight_files
from fireside.checkpoints.gguf_header import peek_architecture
from fireside.checkpoints.hub import delete_partial_files, record_revision
from fireside.checkpoints.hub_id import HubId
from fireside.errors import ModelError
from fireside.progress import OnProgress, Progress

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, of bars that are never drawn
    from huggingface_hub import HfApi, constants, errors, get_hf_file_metadata, get_session, hf_hub_download, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

Result = TypeVar("Result")

RETRY_SECONDS = (1, 4, 15)
_LISTING_SECONDS = 20
_PEEK_BYTES = 1 << 16


def download(
    wanted: HubId,
    on_progress: OnProgress,
    check_config: Callable[[dict[str, Any], str], object],
    check_architecture: Callable[[str, str], object],
    with_projector: Container[str],
    companions: Sequence[str] = COMPANIONS,
) -> Path:
    """Returns the first weights file. The checks, of a config.json and of a GGUF file, come before any weights.

    A GGUF model whose architecture is in `with_projector` comes with its mmproj file, if it has one.
    """
    repo = wanted.repo
    with _explained(wanted):
        info = _retried(partial(HfApi().model_info, repo, revision=wanted.revision, timeout=_LISTING_SECONDS))
        commit, names = str(info.sha), [file.rfilename for file in info.siblings or ()]
        first = wanted.choose(names)
        url_of = partial(hf_hub_url, repo, revision=commit)

        def fetch(name: str, on_bytes: Callable[[int], None] = lambda _: None) -> Path:
            bar = _progress_bar(on_bytes)
            return Path(_retried(partial(hf_hub_download, repo, name, revision=commit, tqdm_class=bar)))

        projector: list[str] = []
        if not first.endswith(".gguf"):
            # The weights come last, so that a snapshot which has them all is known to be complete.
            for name in filter(names.__contains__, companions):
                path = fetch(name)
                if name == "config.json":
                    check_config(read_json(path), repo)
        elif architecture := peek_architecture(_retried(partial(_first_bytes, url_of(first)))):
            check_architecture(architecture, repo)
            projector = choose_projectors(names, first)[:1] if architecture in with_projector else []
        parts = [path.name for path in weight_files(fetch(INDEX))] if first == INDEX else shards_of(first)
        parts = projector + parts
        if absent := [name for name in parts if name not in names]:
            raise ModelError(f"{repo} lacks {absent[0]}, a part of its weights. Choose another upload of the model.")

        files = {name: _retried(partial(get_hf_file_metadata, url_of(name))) for name in parts}
        sizes = {name: file.size or 0 for name, file in files.items()}
        missing = [name for name in parts if not hf_hub_download(repo, name, revision=commit, dry_run=True).is_cached]
        delete_partial_files()
        _check_space(repo, sum(sizes[name] for name in missing))
        record_revision(wanted, commit)

        def report(file_bytes: int) -> None:
            on_progress(Progress("downloading", min(finished + file_bytes, total), total))

        finished, total = 0, sum(sizes.values())
        report(0)
        for name in parts:
            path = fetch(name, report)
            if name in missing:
                _check_digest(path, files[name].etag or "", repo)
            finished += sizes[name]
            report(0)
        return path.with_name(Path(first).name)


def _progress_bar(on_bytes: Callable[[int], None]) -> Any:
    """The class that the client takes for tqdm. With `update_transfer`, Xet makes one bar for a file and not two."""

    class Bar:
        def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
            self.total, self.n = total, initial

        def __enter__(self) -> Self:
            return self

        def update(self, count: int) -> None:
            self.n += count
            on_bytes(self.n)

        def _ignore(self, *_: Any, **__: Any) -> None:
            pass

        __exit__ = refresh = update_transfer = set_postfix_str = set_transfer_postfix_str = _ignore

    return Bar


def _retried(request: Callable[[], Result]) -> Result:
    """The client itself waits out a busy server for only some of its requests."""
    for seconds in RETRY_SECONDS:
        try:
            return request()
        except errors.HfHubHTTPError as error:
            if error.response.status_code not in (429, 500, 502, 503, 504):
                raise
        time.sleep(seconds)
    return request()


def _first_bytes(url: str) -> bytes:
    headers = build_hf_headers() | {"Range": f"bytes=0-{_PEEK_BYTES - 1}"}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=timeout) as answer:
        hf_raise_for_status(answer)
        return next(answer.iter_bytes(_PEEK_BYTES), b"")


def _check_digest(path: Path, etag: str, repo: str) -> None:
    """A large file's ETag is its SHA-256. Over plain HTTP the client checks only the size."""
    with path.open("rb") as file:
        if len(etag) != 64 or hashlib.file_digest(file, "sha256").hexdigest() == etag:
            return
    path.resolve().unlink()
    path.unlink(missing_ok=True)
    raise ModelError(f"{path.name} of {repo} was damaged on its way here. Try again.")


def _check_space(repo: str, needed: int) -> None:
    cache = Path(constants.HF_HUB_CACHE)
    cache.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(cache).free):
        raise ModelError(
            f"{repo} needs {needed / 1e9:.1f} GB of disk, but {cache} has {free / 1e9:.1f} GB. "
            "Make room, or set HF_HOME to a folder on another disk."
        )


@contextlib.contextmanager
def _explained(wanted: HubId) -> Iterator[None]:
    repo = wanted.repo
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
    except errors.RevisionNotFoundError:
        raise ModelError(f"{repo} has no branch, tag or commit {wanted.revision!r}. Check the spelling.") from None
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
