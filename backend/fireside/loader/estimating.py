"""The memory that a model would take and where it would go, from its config and its size. No torch here."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from fireside.checkpoints.files import disk_size, is_gguf
from fireside.checkpoints.gguf_header import GgufTensor, read_headers
from fireside.checkpoints.source import find_weights
from fireside.errors import DeviceError, ModelError
from fireside.model.config import EMBEDDING, HEAD
from fireside.model.families import read_family, read_gguf_config
from fireside.model.families.base import Family, Names
from fireside.model.layers.block import WeightId
from fireside.model.vision.config import AnyVision
from fireside.model.vision.finding import find_vision
from fireside.options import ModelOptions
from fireside.placement.devices import candidate_devices
from fireside.placement.estimate import DeviceMemory, MemoryEstimate, load_time_bits
from fireside.placement.plan import Plan
from fireside.placement.planner import make_plan, wanted_context
from fireside.quantization.ggml_types import BLOCK_TYPES

_BOUNDLESS = 2**60


class Estimate(msgspec.Struct, frozen=True):
    needs_bytes: int  # for the weights, one full context and scratch
    plan: Plan | None = None
    spills: bool = False  # some layers would be left to the CPU

    @property
    def fits(self) -> bool:
        return self.plan is not None


def estimate(model: str, options: ModelOptions, free_bytes: Mapping[str, int]) -> Estimate:
    """Of a model on this computer. `free_bytes` names the CPU and every GPU."""
    needs = _local_needs(model, options)
    if draft := options.draft_in_use:
        with contextlib.suppress(ModelError):  # it is a Gemma's assistant or yet to be downloaded, or loading says why
            needs = replace(needs, draft=_local_needs(draft, ModelOptions(vision=False)))
    return place(needs, options, free_bytes)


def place(needs: MemoryEstimate, options: ModelOptions, free_bytes: Mapping[str, int]) -> Estimate:
    devices = device_memories(options, free_bytes)
    one_context = msgspec.structs.replace(options, cache_tokens=options.cache_tokens or wanted_context(needs, options))
    placements = make_plan(needs, one_context, [DeviceMemory(devices[0].device, _BOUNDLESS)] * needs.ranks).placements
    needs_bytes = sum(placement.total_bytes for placement in placements)
    try:
        plan = make_plan(needs, options, devices)
    except DeviceError:
        return Estimate(needs_bytes)
    return Estimate(needs_bytes, plan, spills=plan.slowest_device == "cpu" != devices[0].device)


def device_memories(options: ModelOptions, free_bytes: Mapping[str, int]) -> list[DeviceMemory]:
    candidates = candidate_devices(options, len(free_bytes) - 1)
    sharers = Counter(candidate.device for candidate in candidates)
    return [
        DeviceMemory(name, free_bytes[name] // sharers[name], budget, optional) for name, budget, optional in candidates
    ]


def rough_needs(
    family: Family, tensors: Mapping[str, GgufTensor], size: int, options: ModelOptions, scale: float = 1
) -> MemoryEstimate:
    """Exact for a quantised GGUF file. In any other, every matrix of the layers is taken to have the same width.

    `tensors` may be of another quantisation of the model, if `scale` is `size` over that one's.
    """
    config = family.config()
    tables = sum(map(math.prod, config.tables().values()))
    outer = tables + (0 if config.tied_head else config.vocabulary * config.hidden_size)
    names = Names(family, is_gguf=True)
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
        return scale * kind.nbytes / kind.values if tensor and (kind := BLOCK_TYPES.get(tensor.kind)) else 2

    matrix_bytes = {
        WeightId(role, layer): int(outputs * linear.inputs * (linear.experts or 1) * value_bytes(WeightId(role, layer)))
        for layer, linear in config.linears()
        for role, outputs in linear.outputs.items()
    }
    table_bytes = sum(int(math.prod(shape) * value_bytes(weight)) for weight, shape in config.tables().items())
    return MemoryEstimate(config, matrix_bytes, table_bytes, ranks=options.tensor_parallel)


def with_tower(needs: MemoryEstimate, vision: AnyVision | None) -> MemoryEstimate:
    return replace(needs, vision=vision, tower_bytes=vision.rough_weight_bytes) if vision else needs


def file_needs(weights: Path, size: int, options: ModelOptions) -> MemoryEstimate:
    """Of safetensors, only the configuration beside `weights` is read."""
    header = read_headers(weights) if is_gguf(weights) else None
    family = read_gguf_config(header, str(weights)) if header else read_family(weights)
    needs = rough_needs(family, header.tensors if header else {}, size, options)
    with contextlib.suppress(ModelError):  # it is then loaded without its tower
        if options.vision and (found := find_vision(weights, needs.config)):
            return with_tower(needs, found.vision)
    return needs


def _local_needs(model: str, options: ModelOptions) -> MemoryEstimate:
    weights = find_weights(model)
    return file_needs(weights, disk_size(weights), options)
