"""Shows an unquantised checkpoint as a quantised one, rounding each matrix when it is first read."""

import hashlib
from pathlib import Path

from torch import Tensor

from fireside.kernels.weights import DenseWeight, QuantizedWeight
from fireside.model.checkpoint import HEAD, Checkpoint, StoredMatrix
from fireside.model.quantize import GROUP_SIZE, RECIPE, quantize, quantized_bytes
from fireside.model.weight_cache import CACHE_VARIABLE, WeightCache

CACHED_PARAMETERS = 20_000_000  # smaller models are rounded about as quickly as they are read


class NarrowedCheckpoint:
    """See `fireside.model.checkpoint.Checkpoint`."""

    def __init__(self, source: Checkpoint, bits: int, weights: Path) -> None:
        self.config, self.format, self.notes = source.config, source.format, source.notes
        self.identity = hashlib.sha256(f"{source.identity} {bits} {RECIPE}".encode()).hexdigest()
        self.has_work = False  # some matrix that was asked for is not in the cache
        self._source, self._bits = source, bits
        worth_keeping = source.config.parameters >= CACHED_PARAMETERS
        self._cache = WeightCache(weights, bits, self.identity) if worth_keeping else None

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        stored = self._source.matrix(name, outputs, inputs)
        bits = 8 if name == HEAD else self._bits
        self.has_work = self.has_work or not (self._cache and self._cache.holds(name))

        def read() -> QuantizedWeight:
            if self._cache and (parts := self._cache.read(name)):
                return QuantizedWeight(bits, GROUP_SIZE, inputs, **parts)
            dense = stored.read()
            assert isinstance(dense, DenseWeight)
            weight = quantize(dense, bits)
            self._keep(name, weight)
            return weight

        return StoredMatrix(read, quantized_bytes(outputs, inputs, bits), bits, GROUP_SIZE)

    def norm(self, name: str, size: int) -> Tensor:
        return self._source.norm(name, size)

    def embedding(self) -> Tensor:
        return self._source.embedding()

    def _keep(self, name: str, weight: QuantizedWeight) -> None:
        if not self._cache or self._cache.failure:
            return
        self._cache.write(name, {field: part for field, part in vars(weight).items() if isinstance(part, Tensor)})
        if self._cache.failure:
            self.notes.append(
                f"The quantised weights cannot be kept in {self._cache.folder} ({self._cache.failure}), "
                f"so each start makes them again. Set {CACHE_VARIABLE} to another folder."
            )
