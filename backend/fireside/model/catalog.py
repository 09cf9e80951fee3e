"""The models already on this computer, and the memory that one would take. No torch and no network here."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from huggingface_hub import constants

from fireside.errors import ModelError
from fireside.model import hub
from fireside.model.config import ModelConfig
from fireside.model.families import read_config
from fireside.model.files import check_file, choose_weights, first_shards, read_json, weight_files
from fireside.model.formats.gguf_config import read_gguf_config, read_headers
from fireside.model.memory import HOST_WORKING_BYTES, USUAL_CONTEXT, narrowed_bits
from fireside.model.options import ModelOptions
from fireside.model.source import display_name, find_weights

_DEPTH = 3  # reaches publisher/model/file.gguf, as other programs lay out their folders


class LocalModel(msgspec.Struct, frozen=True):
    model: str  # the id or path that loads it
    name: str
    disk_bytes: int
    problem: str | None  # why it cannot run, as far as its config and a glance at its files tell


def list_models(folders: Iterable[Path] = ()) -> list[LocalModel]:
    """Those in the Hugging Face cache and in or under `folders`, the usable ones first."""
    models = [*_in_hub_cache(), *(model for folder in folders for model in _in_folder(folder.expanduser(), _DEPTH))]
    return sorted(map(_describe, dict.fromkeys(models)), key=lambda found: (bool(found.problem), found.name.lower()))


def estimate_bytes(model: str, options: ModelOptions) -> int:
    """Roughly what the weights, one full context and working room come to. Loading makes the exact count."""
    weights = find_weights(model, None)
    config, paths = _read_config(weights), weight_files(weights)
    weight_bytes = _size(paths)
    table = config.vocabulary * config.hidden_size
    if weight_bytes >= 2 * config.parameters:  # so it is unquantised
        bits = narrowed_bits(options, config)
        in_layers = config.parameters - table * (1 if config.tied_head else 2)
        scale_bits = 0.5 if bits < 16 else 0
        weight_bytes = int(in_layers * (bits + scale_bits) + table * (max(bits, 8) + scale_bits + 16)) // 8
    elif weights.suffix == ".gguf":
        weight_bytes = _gguf_bytes(paths, config)
    context = options.context or min(config.trained_context, USUAL_CONTEXT)
    cache_bytes = context * config.layers * 2 * config.kv_heads * config.head_size * options.cache_bits // 8
    return weight_bytes + cache_bytes + HOST_WORKING_BYTES


def _gguf_bytes(paths: list[Path], config: ModelConfig) -> int:
    """Some types are widened in memory, and the embedding is expanded to 16 bits."""
    from fireside.model.formats.gguf_blocks import BLOCK_TYPES, type_name  # The gguf package is slow to import.

    total = 2 * config.vocabulary * config.hidden_size
    for name, tensor in read_headers(paths).tensors.items():
        if name != "token_embd.weight" or config.tied_head:
            kind, values = BLOCK_TYPES.get(type_name(tensor.kind)), math.prod(tensor.shape)
            total += kind.nbytes(values) if kind else 2 * values
    return total


def _describe(model: str) -> LocalModel:
    name, disk_bytes = model, 0
    try:
        weights = find_weights(model, None)
        name, paths = display_name(weights), weight_files(weights)
        disk_bytes = _size(paths)
        _read_config(weights)
    except ModelError as error:
        return LocalModel(model, name, disk_bytes, str(error))
    return LocalModel(model, name, disk_bytes, None)


def _read_config(weights: Path) -> ModelConfig:
    if weights.suffix == ".gguf":
        return read_gguf_config(read_headers(weight_files(weights)), str(weights))
    return read_config(read_json(weights.with_name("config.json")), str(weights.with_name("config.json")))


def _size(paths: list[Path]) -> int:
    for path in paths:
        check_file(path)
    return sum(path.stat().st_size for path in paths)


def _in_hub_cache() -> Iterator[str]:
    for folder in Path(constants.HF_HUB_CACHE).glob("models--*--*"):
        repo = folder.name.removeprefix("models--").replace("--", "/", 1)
        names = hub.cached_names(repo)
        yield from (f"{repo}:{name}" for name in first_shards(names, ".gguf"))
        if "config.json" in names and first_shards(names, ".safetensors"):
            yield repo


def _in_folder(folder: Path, depth: int) -> Iterator[str]:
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
