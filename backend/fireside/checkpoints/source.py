"""Turns what a user calls a model into a place on disk. No torch here."""

import re
from pathlib import Path

import msgspec

from fireside.checkpoints.files import INDEX, choose_weights, is_pickle, refuse_pickle, shards_of
from fireside.errors import ModelError
from fireside.progress import OnProgress, ignore_progress

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w./-]+))?", re.ASCII)


class Synthetic(msgspec.Struct, frozen=True):
    """Random weights in place of a model: asymmetric GPTQ with a 16-bit head. There is no tokenizer."""

    shape: str
    group_size: int = 128
    act_order: bool = False


def locate(model: str, on_progress: OnProgress = ignore_progress) -> Path:
    """The folder or GGUF file that holds a model and its tokenizer, downloaded first if need be."""
    return home_of(find_weights(model, on_progress))


def find_weights(model: str, on_progress: OnProgress | None) -> Path:
    """The file that holds, lists or begins the weights of a folder, a file or a Hugging Face id.

    Without a listener for its progress, nothing is downloaded.
    """
    try:
        path = Path(model).expanduser().absolute()
        if model and path.exists():
            return _local_weights(path)
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{model!r} cannot be opened ({error}). Check the path and its permissions.") from None
    hub_id = _HUB_ID.fullmatch(model)
    if not hub_id or hub_id[1].endswith((".gguf", ".safetensors")):
        raise ModelError(
            f"There is no folder or file {model!r}. Give a model's path, or a Hugging Face id such as owner/name."
        )
    from fireside.checkpoints import hub  # Its client is slow to import.

    repo, variant = hub_id.groups()
    return hub.fetch(repo, variant, on_progress) if on_progress else hub.find_cached(repo, variant)


def home_of(weights: Path) -> Path:
    return weights if weights.suffix == ".gguf" else weights.parent


def display_name(weights: Path) -> str:
    if weights.suffix == ".gguf":
        return re.sub(r"-\d{5}-of-\d{5}$", "", weights.stem)
    home = weights.parent
    if home.parent.name == "snapshots" and home.parent.parent.name.startswith("models--"):
        return home.parent.parent.name.removeprefix("models--").replace("--", "/")
    return home.resolve().name


def _local_weights(path: Path) -> Path:
    if path.suffix in (".safetensors", ".gguf") and path.is_file():
        return path.with_name(shards_of(path.name)[0])
    if path.is_dir() or path.name in ("config.json", INDEX):
        folder = path if path.is_dir() else path.parent
        return folder / choose_weights([file.name for file in folder.iterdir()], str(folder))
    if is_pickle(path):
        raise refuse_pickle(str(path))
    raise ModelError(f"{path} is not a model. Name a model's folder, a .safetensors file or a .gguf file.")
