"""Random 4-bit models in the shapes of real ones, for measuring speed and memory without a download."""

import math
import zlib
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Generator, Tensor

from fireside.checkpoints.reader import StoredMatrix, StoredTable
from fireside.checkpoints.source import Synthetic
from fireside.errors import OptionError, suggest
from fireside.kernels.weights import GROUP_SIZES, DenseWeight, QuantizedWeight
from fireside.loader.shapes import SHAPES
from fireside.model.checkpoint import Checkpoint
from fireside.model.config import HEAD, ModelConfig
from fireside.model.families.base import Described, Family

# At temperature 0.8, this leaves a few likely tokens and a long tail, as a real model does.
LOGIT_SPREAD = 3.0
EMBEDDING_SPREAD = 8.0  # above what the layers add, so that each token chooses its own experts
_CODE_SPREAD = math.sqrt((16**2 - 1) / 12)  # of codes drawn evenly from 0 to 15


def synthetic_family(model: Synthetic) -> Family:
    if model.shape not in SHAPES:
        raise OptionError(f"Unknown shape {model.shape!r}. {suggest(model.shape, SHAPES)}")
    if model.group_size not in GROUP_SIZES:
        raise OptionError(f"The group size must be one of {', '.join(map(str, GROUP_SIZES))}, not {model.group_size}.")
    return SHAPES[model.shape]


def synthetic_checkpoint(model: Synthetic, config: ModelConfig, copies: bool) -> Checkpoint:
    """Every layer holds the same random values.

    `copies` is for kernels that keep what they are given: a shared layer would sit in the processor's cache.
    """
    made = cache(partial(_quantized, model))

    def read(role: str, outputs: int, inputs: int) -> QuantizedWeight:
        weight = made(role, outputs, inputs)
        parts = {field: part.clone() for field, part in vars(weight).items() if copies and isinstance(part, Tensor)}
        return replace(weight, **parts)  # type: ignore[arg-type]

    def matrix(role: str, outputs: int, inputs: int) -> StoredMatrix:
        if role == HEAD.role or role.endswith("router"):
            spread = (LOGIT_SPREAD if role == HEAD.role else 1) / inputs**0.5
            return StoredMatrix(role, lambda: DenseWeight(_table(role, outputs, inputs, spread)), 2 * outputs * inputs)
        group_size = _group_size(model, inputs)
        nbytes = outputs * inputs // 2 + 4 * outputs * inputs // group_size
        return StoredMatrix(role, partial(read, role, outputs, inputs), nbytes, 4, group_size, model.act_order)

    matrices = {
        weight: matrix(weight.role, linear.outputs[weight.role], linear.inputs)
        for layer, linear in config.linears()
        for weight in linear.weight_ids(layer)
    }
    vectors = {weight: partial(random_vector, str(weight), shape) for weight, shape in config.vectors().items()}
    spread = EMBEDDING_SPREAD / config.embedding_scale
    tables = {
        weight: StoredTable(partial(_table, weight.role, *shape, spread), 2 * math.prod(shape))
        for weight, shape in config.tables().items()
    }
    return Checkpoint(config, "gptq", str(model), matrices, dict(vectors), tables)


def synthetic_mtp(model: Synthetic, family: Family, target: ModelConfig) -> Checkpoint | None:
    layout = family.mtp_layout(target, Described(target.family, {}, model.shape))
    return synthetic_checkpoint(model, layout.config(), copies=False) if layout else None


def _group_size(model: Synthetic, inputs: int) -> int:
    """Smaller where a row would not be whole groups, as with SmolLM2-135M's 576 values."""
    return math.gcd(model.group_size, inputs)


def _quantized(model: Synthetic, role: str, outputs: int, inputs: int) -> QuantizedWeight:
    """A matrix that keeps the size of its input, with no mean that could pile up over the layers."""
    group_size, generator = _group_size(model, inputs), _seeded(role)
    groups = outputs, inputs // group_size
    scales = (0.75 + 0.5 * torch.rand(groups, generator=generator)) / (_CODE_SPREAD * inputs**0.5)
    zeros = torch.randint(7, 9, groups, generator=generator)
    # As in real files, matrices that share an input share an order.
    order = torch.randperm(inputs, generator=Generator().manual_seed(inputs), dtype=torch.int32)
    return QuantizedWeight(
        bits=4,
        group_size=group_size,
        inputs=inputs,
        codes=_random_bytes(outputs, inputs // 2, generator),
        scales=scales.half(),
        offsets=(scales * (8 - zeros)).half(),
        order=order if model.act_order else None,
    )


def random_vector(name: str, shape: tuple[int, ...]) -> Tensor:
    mean, spread = {"decay": (-0.1, 0.01), "conv": (0, 0.5)}.get(name.rpartition(".")[2], (1, 0.1))
    return mean + spread * torch.randn(shape, generator=_seeded(name))


def _table(name: str, rows: int, columns: int, spread: float) -> Tensor:
    """In float16. Drawing bytes is many times quicker than drawing normal values."""
    return _random_bytes(rows, columns, _seeded(name)).half().sub_(127.5).mul_(spread * math.sqrt(12) / 256)


def _seeded(name: str) -> Generator:
    """Every rank makes the same values, whichever of them it reads."""
    return Generator().manual_seed(zlib.crc32(name.encode()))


def _random_bytes(rows: int, columns: int, generator: Generator) -> Tensor:
    words = torch.empty(rows, columns // 8, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    return words.view(torch.uint8)
