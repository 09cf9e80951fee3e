"""Turns what a user calls a model into a place on disk. No torch here."""

import re
from pathlib import Path

import msgspec

from fireside.checkpoints import ollama
from fireside.checkpoints.files import (
    INDEX,
    PICKLES,
    choose_weights,
    is_blob,
    is_gguf,
    is_snapshot,
    refuse_pickle,
    shards_of,
)
from fireside.checkpoints.hub_id import HubId, parse_hub_id
from fireside.errors import ModelError


class Synthetic(msgspec.Struct, frozen=True):
    """Random weights in place of a model: asymmetric GPTQ with a 16-bit head. There is no tokenizer."""

    shape: str
    group_size: int = 128
    act_order: bool = False


class NotDownloadedError(ModelError):
    def __init__(self, hub_id: HubId) -> None:
        super().__init__(f"{hub_id} has not been downloaded whole. Load or download it to fetch the rest.")
        self.hub_id = hub_id


def find_weights(model: str) -> Path:
    """The file that holds, lists or begins the weights of a folder, a file, or a model of Hugging Face or Ollama."""
    if model.startswith(ollama.PREFIX):
        return ollama.find_ollama(model)
    try:
        path = Path(model).expanduser().absolute()
        if model and path.exists():
            return _local_weights(path)
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{model!r} cannot be opened ({error}). Check the path and its permissions.") from None
    if not (hub_id := parse_hub_id(model)):
        raise ModelError(
            f"There is no folder or file {model!r}. Give a model's path, or a Hugging Face id such as owner/name."
        )
    from fireside.checkpoints.hub import find_cached  # slow to import

    if not (weights := find_cached(hub_id)):
        raise NotDownloadedError(hub_id)
    return weights


def home_of(weights: Path) -> Path:
    return weights if is_gguf(weights) else weights.parent


def display_name(weights: Path) -> str:
    if is_blob(weights):
        return ollama.name_of(weights)
    if is_gguf(weights):
        return re.sub(r"-\d{5}-of-\d{5}$", "", weights.stem)
    home = weights.parent
    if is_snapshot(home):
        return home.parent.parent.name.removeprefix("models--").replace("--", "/")
    return home.resolve().name


def _local_weights(path: Path) -> Path:
    if (path.suffix == ".safetensors" or is_gguf(path)) and path.is_file():
        return path.with_name(shards_of(path.name)[0])
    if path.is_dir() or path.name in ("config.json", INDEX):
        folder = path if path.is_dir() else path.parent
        return folder / choose_weights([file.name for file in folder.iterdir()], str(folder))
    if path.suffix in PICKLES:
        raise refuse_pickle(str(path))
    raise ModelError(f"{path} is not a model. Name a model's folder, a .safetensors file or a .gguf file.")
