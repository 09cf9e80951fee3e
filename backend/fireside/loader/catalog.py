"""The models already on this computer. No torch and no network here."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from fireside.checkpoints import ollama
from fireside.checkpoints.files import choose_weights, disk_size, first_shards, is_gguf, read_json, weight_files
from fireside.checkpoints.generation_config import gguf_sampling_defaults, read_sampling_defaults
from fireside.checkpoints.gguf_header import PEEK_BYTES, peek_architecture, read_headers
from fireside.checkpoints.hub import list_cached
from fireside.checkpoints.other_programs import model_folders
from fireside.checkpoints.quantization_config import check_quantization
from fireside.checkpoints.source import display_name, find_weights, home_of
from fireside.errors import ModelError
from fireside.model.families import read_family, read_gguf_config

_DEPTH = 3  # reaches publisher/model/file.gguf, as other programs lay out their folders


class LocalModel(msgspec.Struct, frozen=True):
    model: str  # the id or path that loads it
    name: str
    path: str  # as in `ModelInfo`
    disk_bytes: int
    problem: str | None  # why it cannot run, as far as its config and a glance at its files tell
    sampling_defaults: dict[str, float | int] = {}


def list_models(folders: Iterable[Path] = (), described: Callable[[str], LocalModel] | None = None) -> list[LocalModel]:
    """Those in the Hugging Face cache, in or under `folders` and with other programs, the usable ones first.

    `described` is a cache.
    """
    models = [
        *map(str, list_cached()),
        *(model for folder in (*folders, *model_folders().values()) for model in _in_folder(folder.expanduser())),
        *ollama.list_ollama(),
    ]
    listed = (found for found in map(described or describe, dict.fromkeys(models)) if not _is_not_for_chat(found))
    return sorted(listed, key=lambda found: (bool(found.problem), found.name.lower()))


def describe(model: str) -> LocalModel:
    if (spelled := model.encode(errors="replace").decode()) != model:  # or no list that has it could be sent
        return LocalModel(spelled, spelled, "", 0, "Its path is not valid UTF-8. Rename it.")
    name, path, disk_bytes = model, "", 0
    try:
        weights = find_weights(model)
        name, path = display_name(weights), str(home_of(weights))
        disk_bytes = disk_size(weights)
        if is_gguf(weights):
            read_gguf_config(header := read_headers(weights), str(weights))
            sampling = gguf_sampling_defaults(header)
        else:
            read_family(weights)
            with weight_files(weights)[0].open("rb") as file:
                check_quantization(weights.parent, file.read(PEEK_BYTES), path)
            sampling = read_sampling_defaults(weights.parent)
    except ModelError as error:
        return LocalModel(model, name, path, disk_bytes, str(error))
    return LocalModel(model, name, path, disk_bytes, None, sampling)


def program_of(model: str) -> str | None:
    """The other program that holds it."""
    if model.startswith(ollama.PREFIX):
        return "Ollama"
    return next((name for name, folder in model_folders().items() if Path(model).is_relative_to(folder)), None)


def _is_not_for_chat(found: LocalModel) -> bool:
    """Embedding and speech models share the cache, and are not broken chat models."""
    if not (found.problem and found.path):
        return False
    with contextlib.suppress(ModelError, OSError):
        if is_gguf(home := Path(found.path)):
            with home.open("rb") as file:
                return "bert" in (peek_architecture(file.read(PEEK_BYTES)) or "")
        return (home / "modules.json").exists() or read_json(home / "config.json").get("model_type") == "whisper"
    return False


def _in_folder(folder: Path, depth: int = _DEPTH) -> Iterator[str]:
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
        subfolders = [entry for entry in entries if entry.is_dir()]
    except OSError:
        return
    names = [entry.name for entry in entries]
    yield from (str(folder / name) for name in first_shards(names, ".gguf"))
    if "config.json" in names:
        with contextlib.suppress(ModelError):
            if choose_weights(names, str(folder)).endswith(".gguf"):
                return
        yield str(folder)
    elif depth > 1:
        for subfolder in subfolders:
            yield from _in_folder(subfolder, depth - 1)
