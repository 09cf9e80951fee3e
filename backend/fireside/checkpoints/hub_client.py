"""Downloads the files that a model needs from Hugging Face, all of one commit."""

import contextlib
import errno
import sysconfig
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fireside.checkpoints.files import COMPANIONS, INDEX, TOKENIZERS, read_json, shards_of, weight_files
from fireside.checkpoints.gguf_header import PEEK_BYTES, peek_architecture
from fireside.checkpoints.hub import delete_partial_files, free_disk_bytes, pinned, record_revision
from fireside.checkpoints.hub_blobs import Blob, progress_bar
from fireside.checkpoints.hub_id import HubId
from fireside.checkpoints.quantization_config import check_quantization
from fireside.errors import ModelError
from fireside.progress import OnProgress, Progress

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, of bars that are never drawn
    from huggingface_hub import HfApi, constants, errors, get_hf_file_metadata, get_session, hf_hub_download, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

Result = TypeVar("Result")

RETRY_SECONDS = (1, 4, 15)
_LISTING_SECONDS = 20


class GatedError(ModelError):
    def __init__(self, repo: str) -> None:
        super().__init__(
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, make a token that may read at "
            f"https://huggingface.co/settings/tokens, and give it to `{login_command()}` on this computer."
        )


def login_command() -> str:
    """It comes with Fireside's packages, and so is seldom on the PATH."""
    return f"{Path(sysconfig.get_path('scripts'), 'hf')} auth login"


def download(
    wanted: HubId,
    on_progress: OnProgress,
    check_config: Callable[[dict[str, Any], str], object],
    check_architecture: Callable[[str, str], object],
    companions: Sequence[str] = COMPANIONS,
    gguf_companions: Callable[[Collection[str], str, str], list[str]] = lambda *_: [],
) -> Path:
    """Returns the first weights file. The checks, of a config.json and of a GGUF file, come before any weights.

    `gguf_companions` is given the repository's files, the model's and its architecture.
    """
    repo = wanted.repo
    with explained(wanted):
        commit, names = _retried(partial(list_files, wanted))
        first = pinned(wanted).choose(names)

        def fetch(name: str) -> Path:
            bar = progress_bar(lambda _: None)
            return Path(_retried(partial(hf_hub_download, repo, name, revision=commit, tqdm_class=bar)))

        def blob_of(name: str) -> Blob:
            file = _retried(partial(get_hf_file_metadata, hf_hub_url(repo, name, revision=commit)))
            return Blob(repo, commit, name, file.size or 0, file.etag or "")

        def peek(name: str) -> bytes:
            return _retried(partial(read_range, repo, commit, name, 0, PEEK_BYTES))

        # The weights come last, so that a snapshot which has them all is known to be complete.
        parts: list[str] = []
        if not first.endswith(".gguf"):
            check_layout(repo, first, names, companions)
            for name in filter(names.__contains__, companions):
                path = fetch(name)
                if name == "config.json":
                    check_config(read_json(path), repo)
        elif architecture := peek_architecture(peek(first)):
            check_architecture(architecture, repo)
            parts = gguf_companions(names, first, architecture)
        parts += [path.name for path in weight_files(fetch(INDEX))] if first == INDEX else shards_of(first)
        check_parts(repo, parts, names)
        if not first.endswith(".gguf"):
            check_quantization(fetch("config.json").parent, peek(parts[0]), repo)

        blobs = [*map(blob_of, parts)]
        delete_partial_files()
        done = {blob: blob.size if blob.is_cached() else blob.partial_bytes() for blob in blobs}
        total = sum(blob.size for blob in blobs)
        _check_space(repo, total - sum(done.values()))
        record_revision(wanted, commit)

        def report(blob: Blob, nbytes: int) -> None:
            done[blob] = min(nbytes, blob.size)
            on_progress(Progress("downloading", sum(done.values()), total))

        for blob in blobs:
            report(blob, done[blob])
            path = _retried(partial(blob.fetch, partial(report, blob)))
            report(blob, blob.size)
        return path.with_name(Path(first).name)


def check_layout(repo: str, first: str, names: Collection[str], companions: Sequence[str] = COMPANIONS) -> None:
    """That a repository has what safetensors need beside them."""
    if "/" in first or "config.json" not in names:
        raise ModelError(
            f"{first} of {repo} cannot run: safetensors need a config.json beside them, at the top of the "
            "repository. Choose another upload of the model."
        )
    tokenizers = [name for name in TOKENIZERS if name in companions]
    if not any(name in names for name in tokenizers):
        raise ModelError(f"{repo} has no tokenizer ({' or '.join(tokenizers)}). Choose another upload of the model.")


def check_parts(repo: str, parts: list[str], names: Collection[str]) -> None:
    if absent := [name for name in parts if name not in names]:
        raise ModelError(f"{repo} lacks {absent[0]}, a part of its weights. Choose another upload of the model.")


def list_files(wanted: HubId) -> tuple[str, dict[str, int]]:
    """The commit, and the size of each of its files."""
    info = HfApi().model_info(wanted.repo, revision=wanted.revision, files_metadata=True, timeout=_LISTING_SECONDS)
    return str(info.sha), {file.rfilename: file.size or 0 for file in info.siblings or ()}


def get_json(path: str, query: Mapping[str, Any]) -> bytes:
    """The client's own listings have no timeout."""
    answer = get_session().get(
        constants.ENDPOINT + path, params=query, headers=build_hf_headers(), timeout=_LISTING_SECONDS
    )
    hf_raise_for_status(answer)
    return answer.content


def read_range(repo: str, commit: str, name: str, start: int, end: int) -> bytes:
    url, headers = hf_hub_url(repo, name, revision=commit), build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=timeout) as answer:
        hf_raise_for_status(answer)
        skipped = 0 if answer.status_code == 206 else start  # a mirror may send the whole file
        return next(answer.iter_bytes(skipped + end - start), b"")[skipped:]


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


def _check_space(repo: str, needed: int) -> None:
    if needed > (free := free_disk_bytes()):
        raise ModelError(
            f"{repo} needs {needed / 1e9:.1f} GB of disk, but {constants.HF_HUB_CACHE} has {free / 1e9:.1f} GB. "
            "Make room, or set HF_HOME to a folder on another disk."
        )


@contextlib.contextmanager
def explained(wanted: HubId) -> Iterator[None]:
    repo = wanted.repo
    unknown = ModelError(
        f"{repo!r} is neither a folder here nor a public model on Hugging Face. "
        f"Check the spelling, or run `{login_command()}` if it is private."
    )
    try:
        yield
    except errors.GatedRepoError:
        raise GatedError(repo) from None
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
