"""A checkpoint as llama.cpp saves it, whole or split."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fireside.checkpoints.files import FETCH_AGAIN, identify, weight_files
from fireside.checkpoints.generation_config import gguf_sampling_defaults
from fireside.checkpoints.gguf_header import GgufHeader, GgufTensor
from fireside.checkpoints.reader import StoredMatrix, StoredTable, squeezed
from fireside.checkpoints.tensors import to_16_bits
from fireside.errors import ModelError
from fireside.kernels.weights import BlockWeight, DenseWeight, Embedding, Weight
from fireside.quantization.blocks import has_finite_scales, map_blocks
from fireside.quantization.ggml_types import BLOCK_TYPES, BY_NAME, type_name

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


class GgufReader:
    """See `fireside.checkpoints.reader.TensorReader`."""

    format = "gguf"

    def __init__(self, weights: Path, header: GgufHeader) -> None:
        self._where, self._tensors = str(weights), header.tensors
        self._vectors: set[str] = set()
        self.identity = identify(weight_files(weights))
        self.sampling_defaults = gguf_sampling_defaults(header)
        self.notes: list[str] = []

    def __contains__(self, name: object, /) -> bool:
        return name in self._tensors or f"{name}.weight" in self._tensors

    def matrix(self, name: str, shape: tuple[int, ...], transposed: bool = False) -> StoredMatrix:
        tensor, scale = self._check(f"{name}.weight", shape), f"{name}.scale"
        kind, values = BLOCK_TYPES.get(tensor.kind), math.prod(shape)
        bias = self._check(f"{name}.bias", shape[:-1], is_vector=True) if f"{name}.bias" in self else None
        scales = self._check(scale, shape[:-2], is_vector=True) if kind and scale in self else None

        def read() -> Weight:
            weight: Weight = _blocks(tensor) if kind else DenseWeight(to_16_bits(_floats(tensor).view(-1, shape[-1])))
            if isinstance(weight, BlockWeight):
                # The tensor or each of its experts may have a scale, unless the model applies that itself.
                if scales and scale not in self._vectors:
                    weight = replace(weight, scales=_floats(scales).float().repeat_interleave(shape[-2])[:, None])
                if not has_finite_scales(weight):
                    raise self.fault(f"has scales for {name} that are not finite")
            return replace(weight, bias=_floats(bias).to(torch.float32, copy=True)) if bias else weight

        if kind:
            return StoredMatrix(name, read, kind.size(values), kind.bits, kind.group_size)
        return StoredMatrix(name, read, 2 * values)

    def vector(self, name: str, shape: tuple[int, ...]) -> Callable[[], Tensor]:
        tensor = self._check(name if name in self._tensors else f"{name}.weight", shape, is_vector=True)
        self._vectors.add(name)
        return lambda: _floats(tensor).to(torch.float32, copy=True).view(shape)

    def table(self, name: str, shape: tuple[int, int]) -> StoredTable:
        tensor = self._check(f"{name}.weight", shape)
        kind = BLOCK_TYPES.get(tensor.kind)

        def read() -> Embedding:
            return _blocks(tensor) if kind else to_16_bits(_floats(tensor).view(shape))

        return StoredTable(read, kind.size(math.prod(shape)) if kind else 2 * math.prod(shape))

    def fault(self, problem: str) -> ModelError:
        return ModelError(f"{self._where} {problem}. {FETCH_AGAIN}")

    def _check(self, name: str, shape: tuple[int, ...], is_vector: bool = False) -> GgufTensor:
        """The tensor, once it is known to be readable and whole."""
        tensor = self._tensors.get(name)
        if not tensor or squeezed(tensor.shape) != squeezed(shape):
            raise self.fault(f"has no tensor {name} of shape {list(shape)}")
        kind = None if is_vector else BLOCK_TYPES.get(tensor.kind)
        if not kind and type_name(tensor.kind) not in _FLOATS:
            raise ModelError(
                f"{self._where} stores {name} as {type_name(tensor.kind)}, which Fireside does not read. "
                f"Choose a file such as Q4_K_M, made of these types: {', '.join([*_FLOATS, *BY_NAME])}."
            )
        if (kind and shape[-1] % kind.values) or tensor.start + _size(tensor) > tensor.path.stat().st_size:
            raise ModelError(f"{tensor.path} is cut short or damaged at {name}. {FETCH_AGAIN}")
        return replace(tensor, shape=shape)


def _size(tensor: GgufTensor) -> int:
    kind, values = BLOCK_TYPES.get(tensor.kind), math.prod(tensor.shape)
    return kind.size(values) if kind else values * _FLOATS[type_name(tensor.kind)].itemsize


def _floats(tensor: GgufTensor) -> Tensor:
    """Flat, and mapped from the file."""
    data = np.memmap(tensor.path, np.uint8, "c", tensor.start, _size(tensor))
    return torch.from_numpy(data).view(_FLOATS[type_name(tensor.kind)])


def _blocks(tensor: GgufTensor) -> BlockWeight:
    *outputs, inputs = tensor.shape
    return map_blocks(BLOCK_TYPES[tensor.kind], tensor.path, tensor.start, math.prod(outputs), inputs)
