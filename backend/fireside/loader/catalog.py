"""The models already on this computer, and the memory that one would take. No torch and no network here."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
from huggingface_hub import constants

from fireside.checkpoints import hub
from fireside.checkpoints.files import check_file, choose_weights, first_shards, read_json, weight_files
from fireside.checkpoints.gguf_config import read_gguf_config, read_headers
from fireside.checkpoints.source import display_name, find_weights
from fireside.errors import DeviceError, ModelError
from fireside.model.config import ModelConfig
from fireside.model.families import read_config
from fireside.options import ModelOptions
from fireside.placement.devices import candidate_devices
from fireside.placement.estimate import DeviceMemory, MemoryEstimate, narrowed_bits
from fireside.placement.planner import make_plan, wanted_context

_BOUNDLESS = 2**60
_DEPTH = 3  # reaches publisher/model/file.gguf, as other programs lay out their folders


class LocalModel(msgspec.Struct, frozen=True):
    model: str  # the id or path that loads it
    name: str
    disk_bytes: int
    problem: str | None  # why it cannot run, as far as its config and a glance at its files tell


class Estimate(msgspec.Struct, frozen=True):
    needs_bytes: int  # for the weights, one full context and scratch
    fits: bool
    spills: bool  # some layers would be left to the CPU


def list_models(folders: Iterable[Path] = ()) -> list[LocalModel]:
    """Those in the Hugging Face cache and in or under `folders`, the usable ones first."""
    models = [*_in_hub_cache(), *(model for folder in folders for model in _in_folder(folder.expanduser(), _DEPTH))]
    return sorted(map(_describe, dict.fromkeys(models)), key=lambda found: (bool(found.problem), found.name.lower()))


def estimate(model: str, options: ModelOptions, free_bytes: Mapping[str, int]) -> Estimate:
    """What the planner makes of the sizes of a model's files. `free_bytes` names the CPU and every GPU."""
    needs, offers = _rough_needs(model, options), candidate_devices(options, len(free_bytes) - 1)
    if draft := options.draft_in_use:
        needs = replace(needs, draft=_rough_needs(draft, ModelOptions()))
    sharers = Counter(offer.device for offer in offers)
    rooms = [
        DeviceMemory(name, free_bytes[name] // sharers[name], budget, optional) for name, budget, optional in offers
    ]
    one_context = msgspec.structs.replace(options, cache_tokens=options.cache_tokens or wanted_context(needs, options))
    shares = make_plan(needs, one_context, [DeviceMemory(offers[0].device, _BOUNDLESS)] * needs.ranks).placements
    needs_bytes = sum(share.total_bytes for share in shares)
    try:
        plan = make_plan(needs, options, rooms)
    except DeviceError:
        return Estimate(needs_bytes, fits=False, spills=False)
    return Estimate(needs_bytes, fits=True, spills=plan.pace == "cpu" != offers[0].device)


def _rough_needs(model: str, options: ModelOptions) -> MemoryEstimate:
    """Every matrix of the layers is taken to have the same width. Loading makes the exact count."""
    weights = find_weights(model, None)
    config, paths = _read_config(weights), weight_files(weights)
    table, size = config.vocabulary * config.hidden_size, _size(paths)
    tables = table * (1 if config.tied_head else 2)
    if size >= 2 * config.parameters:  # so it is unquantised
        bits = narrowed_bits(options, config)
        width, head_width = ((held + (0.5 if held < 16 else 0)) / 8 for held in (bits, max(bits, 8)))
    elif weights.suffix == ".gguf":
        width, head_width = _gguf_widths(paths, config)
    else:
        width, head_width = max(size - 2 * tables, 0) / (config.parameters - tables), 2
    matrix_bytes = {
        f"model.layers.{layer}.{name}": int(math.prod(shape) * width)
        for layer in range(config.layers)
        for name, shape in config.layer_shapes(layer).items()
    }
    return MemoryEstimate(config, matrix_bytes, int(table * head_width), ranks=options.tensor_parallel)


def _gguf_widths(paths: list[Path], config: ModelConfig) -> tuple[float, float]:
    """The bytes in memory for a weight of the layers, and for one of the head."""
    from fireside.quantization.ggml_types import BLOCK_TYPES  # The gguf package is slow to import.

    tensors = read_headers(paths).tensors

    def width(names: list[str]) -> float:
        counts = [(BLOCK_TYPES.get(tensors[name].kind), math.prod(tensors[name].shape)) for name in names]
        held = sum(kind.size(values) if kind else 2 * values for kind, values in counts)
        return held / max(sum(values for _, values in counts), 1)

    head = "token_embd.weight" if config.tied_head else "output.weight"
    return width([name for name in tensors if name.startswith("blk.")]), width([head] if head in tensors else [])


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
