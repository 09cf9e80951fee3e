"""A checkpoint as transformers saves it: config.json beside safetensors files."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from fireside.checkpoints.files import identify, weight_files
from fireside.checkpoints.generation_config import read_sampling_defaults
from fireside.checkpoints.packed import PackedMatrices
from fireside.checkpoints.quantization_config import read_quantization_settings
from fireside.checkpoints.reader import StoredMatrix, StoredTable, squeezed
from fireside.checkpoints.tensors import TensorFiles, to_16_bits
from fireside.kernels.weights import DenseWeight, Weight
from fireside.quantization.blocks import from_mxfp4

_VALUES = (".weight", "", ".qweight", ".weight_packed", "_blocks")  # what follows a name, in each format


class SafetensorsReader:
    """See `fireside.checkpoints.reader.TensorReader`."""

    def __init__(self, weights: Path) -> None:
        paths, settings = weight_files(weights), read_quantization_settings(weights.parent)
        is_mxfp4 = settings.get("quant_method") == "mxfp4"
        self.sampling_defaults = read_sampling_defaults(weights.parent)
        self.notes: list[str] = []
        self._files = TensorFiles(paths)
        self._packed = PackedMatrices(self._files, {} if is_mxfp4 else settings, self.notes)
        self.format = "mxfp4" if is_mxfp4 else self._packed.format
        self.identity, self.fault = f"{identify(paths)} {settings}", self._files.fault

    def __contains__(self, name: object, /) -> bool:
        return any(f"{name}{suffix}" in self._files for suffix in _VALUES)

    def matrix(self, name: str, shape: tuple[int, ...], transposed: bool = False) -> StoredMatrix:
        if f"{name}_blocks" in self._files:
            stored = self._mxfp4(name, shape)
        else:
            packed = self._packed.find(name, *shape) if len(shape) == 2 else None
            stored = packed or self._dense(name, shape, transposed)
        bias_name = next((bias for bias in (f"{name}.bias", f"{name}_bias") if bias in self._files), None)
        if not bias_name:
            return stored
        read_bias = self.vector(bias_name, shape[:-1])

        def read_with_bias() -> Weight:
            bias = read_bias().flatten()
            return replace(stored.read(), bias=bias if bias.any() else None)

        return replace(stored, read=read_with_bias)

    def vector(self, name: str, shape: tuple[int, ...]) -> Callable[[], Tensor]:
        own = self._tensor_name(name)
        if squeezed(self._files.shape(own)) != squeezed(shape):
            self._files.expect(own, shape)
        return lambda: self._files.read(own).float().view(shape)

    def table(self, name: str, shape: tuple[int, int]) -> StoredTable:
        self._files.expect(f"{name}.weight", shape)
        return StoredTable(lambda: to_16_bits(self._files.map(f"{name}.weight")), 2 * math.prod(shape))

    def _dense(self, name: str, shape: tuple[int, ...], transposed: bool) -> StoredMatrix:
        own = self._tensor_name(name)
        self._files.expect(own, (*shape[:-2], shape[-1], shape[-2]) if transposed else shape)

        def read() -> Weight:
            values = to_16_bits(self._files.read(own))
            return DenseWeight((values.mT if transposed else values).reshape(-1, shape[-1]))

        return StoredMatrix(name, read, 2 * math.prod(shape))

    def _mxfp4(self, name: str, shape: tuple[int, ...]) -> StoredMatrix:
        files, codes, scales = self._files, f"{name}_blocks", f"{name}_scales"
        if shape[-1] % 32:
            raise self.fault(f"has {codes} for rows of {shape[-1]}, which are not whole blocks")
        groups = (*shape[:-1], shape[-1] // 32)
        files.expect(codes, (*groups, 16), ("U8",))
        files.expect(scales, groups, ("U8",))
        return StoredMatrix(
            name, lambda: from_mxfp4(files.read(codes), files.read(scales)), 17 * math.prod(groups), 4, 32
        )

    def _tensor_name(self, name: str) -> str:
        return name if name in self._files else f"{name}.weight"
