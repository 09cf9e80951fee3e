"""The models already on this computer, and the memory that one would take. No torch and no network here."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from fireside.checkpoints.files import check_file, choose_weights, first_shards, read_json, weight_files
from fireside.checkpoints.generation_config import gguf_sampling_defaults, read_sampling_defaults
from fireside.checkpoints.gguf_header import read_headers
from fireside.checkpoints.hub import list_cached
from fireside.checkpoints.source import display_name, find_weights, home_of
from fireside.errors import DeviceError, ModelError
from fireside.model.config import EMBEDDING, HEAD
from fireside.model.families import read_family
from fireside.model.families.base import Names
from fireside.model.layers.block import WeightId
from fireside.model.vision.finding import find_vision
from fireside.options import ModelOptions
from fireside.placement.devices import candidate_devices
from fireside.placement.estimate import DeviceMemory, MemoryEstimate, load_time_bits
from fireside.placement.planner import make_plan, wanted_context
from fireside.quantization.ggml_types import BLOCK_TYPES

_BOUNDLESS = 2**60
_DEPTH = 3  # reaches publisher/model/file.gguf, as other programs lay out their folders


class LocalModel(msgspec.Struct, frozen=True):
    model: str  # the id or path that loads it
    name: str
    path: str  # as in `ModelInfo`
    disk_bytes: int
    problem: str | None  # why it cannot run, as far as its config and a glance at its files tell
    sampling_defaults: dict[str, float | int] = {}


class Estimate(msgspec.Struct, frozen=True):
    needs_bytes: int  # for the weights, one full context and scratch
    fits: bool
    spills: bool  # some layers would be left to the CPU


def list_models(folders: Iterable[Path] = (), described: Callable[[str], LocalModel] | None = None) -> list[LocalModel]:
    """Those in the Hugging Face cache and in or under `folders`, the usable ones first. `described` is a cache."""
    models = [
        *map(str, list_cached()),
        *(model for folder in folders for model in _in_folder(folder.expanduser(), _DEPTH)),
    ]
    listed = (found for found in map(described or describe, dict.fromkeys(models)) if not _is_not_for_chat(found))
    return sorted(listed, key=lambda found: (bool(found.problem), found.name.lower()))


def estimate(model: str, options: ModelOptions, free_bytes: Mapping[str, int]) -> Estimate:
    """What the planner makes of the sizes of a model's files. `free_bytes` names the CPU and every GPU."""
    needs, candidates = _rough_estimate(model, options), candidate_devices(options, len(free_bytes) - 1)
    if draft := options.draft_in_use:
        needs = replace(needs, draft=_rough_estimate(draft, ModelOptions(vision=False)))
    sharers = Counter(candidate.device for candidate in candidates)
    devices = [
        DeviceMemory(name, free_bytes[name] // sharers[name], budget, optional) for name, budget, optional in candidates
    ]
    one_context = msgspec.structs.replace(options, cache_tokens=options.cache_tokens or wanted_context(needs, options))
    placements = make_plan(
        needs, one_context, [DeviceMemory(candidates[0].device, _BOUNDLESS)] * needs.ranks
    ).placements
    needs_bytes = sum(placement.total_bytes for placement in placements)
    try:
        plan = make_plan(needs, options, devices)
    except DeviceError:
        return Estimate(needs_bytes, fits=False, spills=False)
    return Estimate(needs_bytes, fits=True, spills=plan.pace == "cpu" != candidates[0].device)


def _rough_estimate(model: str, options: ModelOptions) -> MemoryEstimate:
    """Exact for a quantised GGUF file. In any other, every matrix of the layers is taken to have the same width."""
    weights = find_weights(model)
    family, size = read_family(weights), _size(weight_files(weights))
    config = family.config()
    tables = sum(map(math.prod, config.tables().values()))
    outer = tables + (0 if config.tied_head else config.vocabulary * config.hidden_size)
    names, tensors = Names(family, is_gguf=True), read_headers(weights).tensors if weights.suffix == ".gguf" else {}
    present = {name.removesuffix(".weight"): tensor for name, tensor in tensors.items()}

    parameters, load_bits = config.parameters, load_time_bits(options, config)

    def value_bytes(weight: WeightId) -> float:
        if size >= 2 * parameters:  # so it is unquantised
            bits = 16 if weight in config.tables() else max(load_bits, 8 * (weight == HEAD))
            return (bits + (0.5 if bits < 16 else 0)) / 8
        if not tensors:
            return 2 if weight.layer is None else max(size - 2 * outer, 0) / (parameters - outer)
        role, layer, _ = EMBEDDING if weight == HEAD and config.tied_head else weight
        tensor = present.get(names.find(role, layer, present).source.name)
        return kind.nbytes / kind.values if tensor and (kind := BLOCK_TYPES.get(tensor.kind)) else 2

    matrix_bytes = {
        WeightId(role, layer): int(outputs * linear.inputs * (linear.experts or 1) * value_bytes(WeightId(role, layer)))
        for layer, linear in config.linears()
        for role, outputs in linear.outputs.items()
    }
    table_bytes = sum(int(math.prod(shape) * value_bytes(weight)) for weight, shape in config.tables().items())
    estimate = MemoryEstimate(config, matrix_bytes, table_bytes, ranks=options.tensor_parallel)
    with contextlib.suppress(ModelError):  # it is then loaded without its tower
        if options.vision and (found := find_vision(weights, config)):
            return replace(estimate, vision=found.vision, tower_bytes=found.vision.rough_weight_bytes)
    return estimate


def describe(model: str) -> LocalModel:
    name, path, disk_bytes = model, "", 0
    try:
        weights = find_weights(model)
        name, path = display_name(weights), str(home_of(weights))
        disk_bytes = _size(weight_files(weights))
        read_family(weights)
        is_gguf = weights.suffix == ".gguf"
        sampling = gguf_sampling_defaults(read_headers(weights)) if is_gguf else read_sampling_defaults(weights.parent)
    except ModelError as error:
        return LocalModel(model, name, path, disk_bytes, str(error))
    return LocalModel(model, name, path, disk_bytes, None, sampling)


def _is_not_for_chat(found: LocalModel) -> bool:
    """Embedding and speech models share the cache, and are not broken chat models."""
    if not (found.problem and found.path):
        return False
    with contextlib.suppress(ModelError):
        if read_json(Path(found.path, "config.json")).get("model_type") == "whisper":
            return True
    return Path(found.path, "modules.json").exists()


def _size(paths: list[Path]) -> int:
    for path in paths:
        check_file(path)
    return sum(path.stat().st_size for path in paths)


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
