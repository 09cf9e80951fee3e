"""Rotary position embeddings: each scaling scheme comes down to a table of cosines and sines."""

import math
from collections.abc import Iterable, Mapping

import torch
from msgspec.structs import replace
from torch import Tensor

from fireside.errors import OptionError
from fireside.model.rope_config import Rope
from fireside.options import ModelOptions

# Rotations and query scales, as attention kernels take them, for each RoPE and head size.
RopeTables = Mapping[tuple[Rope | None, int], tuple[Tensor, Tensor | None]]

_POSITIONS_AT_ONCE = 8192  # bounds the float64 intermediates


def apply_options(options: ModelOptions, rope: Rope, head_size: int) -> Rope:
    """The user's changes, with ExLlama's meanings. They combine with each other and with the model's scaling."""
    theta = (options.rope_theta or rope.rope_theta) * (options.rope_alpha or 1) ** (head_size / (head_size - 2))
    if theta <= 1:
        raise OptionError(f"These options make the RoPE base {theta:g}. It must be above 1, and is usually 10000.")
    return replace(rope, rope_theta=theta, compression=options.compress_pos_emb or 1.0)


def rope_tables(ropes: Iterable[tuple[Rope | None, int]], context: int, device: torch.device) -> RopeTables:
    return {
        (rope, size): (_rotations(rope, size, context).to(device), _query_scales(rope, context, device))
        for rope, size in ropes
    }


def _rotations(rope: Rope | None, head_size: int, context: int) -> Tensor:
    """float32 [context, pairs that turn, (cos, sin)]."""
    if rope is None:
        return torch.empty(context, 0, 2)
    speeds = frequencies(rope, head_size, context)
    table = torch.empty(context, len(speeds), 2)
    for start in range(0, context, _POSITIONS_AT_ONCE):
        angles = torch.outer(torch.arange(start, min(start + _POSITIONS_AT_ONCE, context), dtype=torch.float64), speeds)
        table[start : start + len(angles)] = torch.stack((angles.cos(), angles.sin()), dim=-1) * _amplitude(rope)
    return table


def _query_scales(rope: Rope | None, context: int, device: torch.device) -> Tensor | None:
    """Ministral 3 sharpens attention a little with each multiple of its original context."""
    if not (rope and rope.llama_4_scaling_beta):
        return None
    multiples = torch.arange(context, device=device) // rope.original_max_position_embeddings
    return 1 + rope.llama_4_scaling_beta * multiples.log1p()


def frequencies(rope: Rope, head_size: int, context: int) -> Tensor:
    """Radians per position for each rotated pair, in float64.

    Dynamic and longrope scaling depend on the length of the text. The context stands in for it,
    so that cached keys stay valid and results do not depend on how a prompt was chunked.
    """
    size, theta, original = rope.rotary_size(head_size), rope.rope_theta, rope.original_max_position_embeddings
    if rope.rope_type == "dynamic" and context > original:
        theta *= (rope.factor * context / original - rope.factor + 1) ** (size / (size - 2))
    pairs = torch.arange(rope.pairs(head_size), dtype=torch.float64)
    speeds: Tensor = theta ** (-2 * pairs / size)

    match rope.rope_type:
        case "linear" | "proportional":
            speeds = speeds / rope.factor
        case "llama3":
            turns = original * speeds / math.tau
            kept = _ramp(turns, rope.low_freq_factor, rope.high_freq_factor)
            speeds = torch.lerp(speeds / rope.factor, speeds, kept)
        case "yarn":
            low, high = (
                size * math.log(original / (math.tau * turns)) / (2 * math.log(theta))
                for turns in (rope.beta_fast, rope.beta_slow)
            )
            if rope.truncate:
                low, high = math.floor(low), math.ceil(high)
            speeds = torch.lerp(speeds, speeds / rope.factor, _ramp(pairs, max(low, 0), min(high, size - 1)))
        case "longrope":
            speeds = speeds / torch.tensor(rope.long_factor if context > original else rope.short_factor)
    if rope.divisors:
        speeds = speeds / torch.tensor(rope.divisors)
    return speeds / rope.compression


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low or 1e-3)).clamp(0, 1)


def _amplitude(rope: Rope) -> float:
    if rope.rope_type not in ("yarn", "longrope"):
        return 1.0
    if rope.attention_factor:
        return rope.attention_factor
    stretch = math.log(max(rope.factor, 1))
    if rope.rope_type == "longrope":
        return math.sqrt(1 + stretch / math.log(rope.original_max_position_embeddings))
    if rope.mscale and rope.mscale_all_dim:
        return (1 + 0.1 * rope.mscale * stretch) / (1 + 0.1 * rope.mscale_all_dim * stretch)
    return 1 + 0.1 * stretch
