"""Quantises an unquantised checkpoint, each matrix when it is first read.

A few inputs of each matrix are far larger than the rest, and errors in their columns do most of the harm. So at 4 bits
those columns are scaled up before rounding, as in AWQ, and whatever makes those inputs, a norm or the rows of the up
projection, is scaled down to match. The model computes the same function in the same steps.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from fireside.cache_folder import CACHE_VARIABLE
from fireside.checkpoints.reader import StoredMatrix
from fireside.checkpoints.tensors import to_16_bits
from fireside.errors import ModelError
from fireside.kernels.weights import DenseWeight, QuantizedWeight, Weight
from fireside.loader.calibration import calibration_tokens, input_name, measure_inputs
from fireside.loader.weight_cache import WeightCache
from fireside.model.checkpoint import Checkpoint
from fireside.model.layers.block import Linear, WeightId
from fireside.progress import OnProgress
from fireside.quantization.rtn import GROUP_SIZE, Emphasis, quantize, quantized_bytes

RECIPE = 3  # keys what is cached, so raise it with any change to the results
CACHED_PARAMETERS = 20_000_000  # smaller models are rounded about as quickly as they are read

_SMOOTHING_POWER = 0.2  # of an input's mean square
_SMOOTHING_LIMIT = 8.0
_IMPORTANCE_FLOOR = 0.05  # of the median, for inputs that so short a text happened not to wake


class LoadTimeQuantizer:
    def __init__(self, source: Checkpoint, bits: int, weights: Path) -> None:
        self._source, self._bits, self._weights = source, bits, weights
        self._identity = hashlib.sha256(msgspec.json.encode([source.identity, source.config, bits, RECIPE])).hexdigest()
        self._cache = WeightCache(weights, bits) if source.config.parameters >= CACHED_PARAMETERS else None
        self._squares: dict[str, Tensor] = {}
        self._notes: list[str] = []
        self._cached_names: list[str] = []
        self._matrices, self._vectors = dict(source.matrices), dict(source.vectors)
        linears = list(source.config.linears())
        readers = {(layer, linear.inputs_from): linear for layer, linear in linears}
        for layer, linear in linears:
            is_smoothed = bits == 4 and layer is not None
            for weight in linear.weight_ids(layer):
                emphasis = partial(self._emphasis, weight, linear, readers.get((layer, weight.role)))
                self._matrices[weight] = self._matrix(weight, linear, emphasis if is_smoothed else None)
            if is_smoothed and linear.norm:
                self._vectors[WeightId(linear.norm, layer)] = partial(self._norm, WeightId(linear.norm, layer), linear)

    @property
    def checkpoint(self) -> Checkpoint:
        """Nothing may be read before `prepare`, which also changes the identity."""
        notes = (*self._source.notes, self._notes)
        return replace(
            self._source, identity=self._identity, matrices=self._matrices, vectors=self._vectors, notes=notes
        )

    def prepare(self, device: torch.device, on_progress: OnProgress) -> None:
        """Measure the inputs of the matrices, unless that has been done before or the width needs no help."""
        if self._bits != 4:
            return
        self._squares = self._recall("inputs")
        if not self._squares:
            tokens = calibration_tokens(self._weights.parent, self._source.config.vocabulary)
            self._squares = measure_inputs(self._source, tokens, device, on_progress)
            self._keep("inputs", self._squares)
        # Another device would measure a little differently, and matrices must match the norms that go with them.
        digest = hashlib.sha256(self._identity.encode())
        for name in sorted(self._squares):
            digest.update(self._squares[name].numpy().tobytes())
        self._identity = digest.hexdigest()

    def has_cached(self) -> bool:
        return self._cache is not None and all(self._cache.holds(name, self._identity) for name in self._cached_names)

    def _matrix(self, weight: WeightId, linear: Linear, emphasis: Callable[[], Emphasis] | None) -> StoredMatrix:
        stored, bits = self._source.matrices[weight], 8 if weight.layer is None else self._bits
        if emphasis:
            stored = replace(stored, smoothing=lambda: (emphasis().rows, emphasis().columns))
        if weight.role in linear.unquantized:
            return replace(stored, read=partial(_smoothed, stored.read, emphasis)) if emphasis else stored
        self._cached_names.append(name := stored.name + stored.part)

        def read() -> QuantizedWeight:
            if parts := self._recall(name):
                return QuantizedWeight(bits, GROUP_SIZE, linear.inputs, **parts)
            dense = stored.read()
            assert isinstance(dense, DenseWeight)
            result = quantize(dense, bits, emphasis() if emphasis else None)
            if not np.isfinite(result.scales.numpy()).all():
                raise ModelError(f"{self._weights} has values in {stored.name} that are not finite. Download it again.")
            self._keep(name, {field: part for field, part in vars(result).items() if isinstance(part, Tensor)})
            return result

        nbytes = quantized_bytes(linear.outputs[weight.role], linear.inputs, bits)
        return replace(stored, read=read, nbytes=nbytes, bits=bits, group_size=GROUP_SIZE)

    def _norm(self, weight: WeightId, reader: Linear) -> Tensor:
        return self._source.vectors[weight]() / self._smoothing(weight.layer, reader)

    def _emphasis(self, weight: WeightId, linear: Linear, reader: Linear | None) -> Emphasis:
        """`reader` takes its inputs from this matrix's rows."""
        columns, rows = self._smoothing(weight.layer, linear), torch.ones(linear.outputs[weight.role])
        if reader:
            rows /= self._smoothing(weight.layer, reader)
        return Emphasis(self._importance(weight.layer, linear) / columns**2, columns, rows)

    def _smoothing(self, layer: int | None, linear: Linear) -> Tensor:
        importance = self._importance(layer, linear)
        if not (linear.norm or linear.inputs_from):  # There is no one place to scale its inputs down.
            return torch.ones_like(importance)
        return importance.pow(_SMOOTHING_POWER).clamp(1 / _SMOOTHING_LIMIT, _SMOOTHING_LIMIT)

    def _importance(self, layer: int | None, linear: Linear) -> Tensor:
        """About 1 for a typical input."""
        squares = self._squares[f"{layer}.{input_name(linear)}"]
        return (squares / squares.median()).nan_to_num(1).clamp(max=1e12) + _IMPORTANCE_FLOOR

    def _recall(self, name: str) -> dict[str, Tensor]:
        return self._cache.read(name, self._identity) if self._cache else {}

    def _keep(self, name: str, tensors: dict[str, Tensor]) -> None:
        if not self._cache or self._cache.failure:
            return
        self._cache.write(name, self._identity, tensors)
        if self._cache.failure:
            self._notes.append(
                f"The quantised weights cannot be kept in {self._cache.folder} ({self._cache.failure}), "
                f"so each start makes them again. Set {CACHE_VARIABLE} to another folder."
            )


def _smoothed(read: Callable[[], Weight], emphasis: Callable[[], Emphasis]) -> Weight:
    weight = read()
    return DenseWeight(to_16_bits(weight.expand() * emphasis().columns), weight.bias)
