"""Shows an unquantised checkpoint as a quantised one, rounding each matrix when it is first read.

A few inputs of each matrix are far larger than the rest, and errors in their columns do most of the
harm. So at 4 bits those columns are stretched before rounding, which rounds them more finely, and
whatever makes those inputs, a norm or the rows of the up projection, is shrunk to match. The model
computes the same function in the same steps.
"""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fireside.cache_folder import CACHE_VARIABLE
from fireside.checkpoints.checkpoint import HEAD, Checkpoint, StoredMatrix, site_of
from fireside.checkpoints.tensors import to_16_bits
from fireside.errors import ModelError
from fireside.kernels.weights import DenseWeight, Embedding, QuantizedWeight, Weight
from fireside.loader.calibration import calibration_tokens, measure_inputs
from fireside.loader.weight_cache import WeightCache
from fireside.model.config import ROUTER
from fireside.progress import OnProgress
from fireside.quantization.rtn import GROUP_SIZE, Emphasis, quantize, quantized_bytes

RECIPE = 2  # keys what is cached, so raise it with any change to the results
CACHED_PARAMETERS = 20_000_000  # smaller models are rounded about as quickly as they are read

_STRETCH_POWER = 0.2  # of an input's mean square
_STRETCH_LIMIT = 8.0
_IMPORTANCE_FLOOR = 0.05  # of the median, for inputs that so short a text happened not to wake


class NarrowedCheckpoint:
    """See `fireside.checkpoints.checkpoint.Checkpoint`. Nothing may be read before `prepare`."""

    def __init__(self, source: Checkpoint, bits: int, weights: Path) -> None:
        self.config, self.format, self.notes = source.config, source.format, source.notes
        self.identity = hashlib.sha256(f"{source.identity} {source.config} {bits} {RECIPE}".encode()).hexdigest()
        self._source, self._bits, self._weights = source, bits, weights
        self._cache = WeightCache(weights, bits) if source.config.parameters >= CACHED_PARAMETERS else None
        self._squares: dict[str, Tensor] = {}
        self._listed: set[str] = set()  # the matrices that have been asked for

    def prepare(self, device: torch.device, on_progress: OnProgress) -> None:
        """Measure the inputs of the matrices, unless that has been done before or the width needs no help."""
        if self._bits != 4:
            return
        self._squares = self._recall("inputs")
        if not self._squares:
            tokens = calibration_tokens(self._weights.parent, self.config.vocabulary)
            self._squares = measure_inputs(self._source, tokens, device, on_progress)
            self._keep("inputs", self._squares)
        # Another device would measure a little differently, and matrices must match the norms that go with them.
        digest = hashlib.sha256(self.identity.encode())
        for site in sorted(self._squares):
            digest.update(self._squares[site].numpy().tobytes())
        self.identity = digest.hexdigest()

    def has_cached(self) -> bool:
        return self._cache is not None and all(self._cache.holds(name, self.identity) for name in self._listed)

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        stored = self._source.matrix(name, outputs, inputs)
        if name.endswith(ROUTER):  # It is tiny, and an error in it changes which experts run.
            return replace(stored, read=lambda: self._stretched(name, stored.read()))
        bits = 8 if name == HEAD else self._bits
        self._listed.add(name)

        def read() -> QuantizedWeight:
            if parts := self._recall(name):
                return QuantizedWeight(bits, GROUP_SIZE, inputs, **parts)
            dense = stored.read()
            assert isinstance(dense, DenseWeight)
            weight = quantize(dense, bits, self._emphasis(name, outputs) if bits == 4 else None)
            if not np.isfinite(weight.scales.numpy()).all():
                raise ModelError(f"{self._weights} has values in {name} that are not finite. Download it again.")
            self._keep(name, {field: part for field, part in vars(weight).items() if isinstance(part, Tensor)})
            return weight

        def stretch() -> tuple[Tensor, Tensor]:
            emphasis = self._emphasis(name, outputs)
            return emphasis.rows, emphasis.columns

        nbytes = quantized_bytes(outputs, inputs, bits)
        return StoredMatrix(read, nbytes, bits, GROUP_SIZE, stretch=stretch if bits == 4 else None)

    def norm(self, name: str, size: int) -> Tensor:
        weight = self._source.norm(name, size)
        before_mlp = "pre_feedforward" if self.config.branch_norms else "post_attention"
        feeds = re.fullmatch(rf"model\.layers\.(\d+)\.(input|{before_mlp})_layernorm", name)
        if self._bits != 4 or not feeds:
            return weight
        return weight / self._stretch(feeds[1], "qkv" if feeds[2] == "input" else "gate_up")

    def embedding(self) -> Embedding:
        return self._source.embedding()

    def _stretched(self, name: str, weight: Weight) -> Weight:
        if self._bits != 4:
            return weight
        return DenseWeight(to_16_bits(weight.expand() * self._emphasis(name, weight.outputs).columns), weight.bias)

    def _emphasis(self, name: str, outputs: int) -> Emphasis:
        layer, site = name.split(".")[2], site_of(name)
        columns = self._stretch(layer, site)
        rows = torch.ones(outputs)
        if name.endswith("up_proj"):
            inner = self._stretch(layer, "down")
            rows[-len(inner) :] /= inner
        return Emphasis(self._importance(layer, site) / columns**2, columns, rows)

    def _stretch(self, layer: str, site: str) -> Tensor:
        importance = self._importance(layer, site)
        if site == "output":  # Several heads share each row of v, so there is no one place to shrink their inputs.
            return torch.ones_like(importance)
        return importance.pow(_STRETCH_POWER).clamp(1 / _STRETCH_LIMIT, _STRETCH_LIMIT)

    def _importance(self, layer: str, site: str) -> Tensor:
        """About 1 for a typical input."""
        squares = self._squares[f"{layer}.{site}"]
        return (squares / squares.median()).nan_to_num(1).clamp(max=1e12) + _IMPORTANCE_FLOOR

    def _recall(self, name: str) -> dict[str, Tensor]:
        return self._cache.read(name, self.identity) if self._cache else {}

    def _keep(self, name: str, tensors: dict[str, Tensor]) -> None:
        if not self._cache or self._cache.failure:
            return
        self._cache.write(name, self.identity, tensors)
        if self._cache.failure:
            self.notes.append(
                f"The quantised weights cannot be kept in {self._cache.folder} ({self._cache.failure}), "
                f"so each start makes them again. Set {CACHE_VARIABLE} to another folder."
            )
