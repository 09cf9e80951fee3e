"""A checkpoint as transformers saves it: config.json beside safetensors files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from fireside.checkpoints.checkpoint import HEAD, StoredMatrix
from fireside.checkpoints.files import identify, read_json, weight_files
from fireside.checkpoints.packed import PackedMatrices
from fireside.checkpoints.tensors import TensorFiles, to_16_bits
from fireside.errors import ModelError
from fireside.kernels.weights import DenseWeight, Weight
from fireside.model.families import read_config

_EMBEDDING = "model.embed_tokens"
_QUANTIZATION_FILES = ("quantize_config.json", "quant_config.json", "quantization_config.json")


class FolderCheckpoint:
    """See `fireside.checkpoints.checkpoint.Checkpoint`."""

    def __init__(self, weights: Path) -> None:
        described_in = weights.with_name("config.json")
        if not described_in.exists():
            raise ModelError(f"{weights.parent} has no config.json. Put the model's own beside its weights.")
        content = read_json(described_in)
        config = read_config(content, str(described_in))
        paths = weight_files(weights)
        settings = _quantization_settings(weights.parent, content)

        self.notes: list[str] = []
        self._files = TensorFiles(paths)
        self._packed = PackedMatrices(self._files, settings, self.notes)
        self._files.expect(f"{_EMBEDDING}.weight", (config.vocabulary, config.hidden_size))
        if any(name.startswith(f"model.layers.{config.layers}.") for name in self._files.names()):
            raise self._files.fault(f"has more layers than the {config.layers} that are expected")
        has_head = any(name.startswith(f"{HEAD}.") and name != f"{HEAD}.bias" for name in self._files.names())
        self._head_is_embedding = config.tied_head and not has_head
        self.config = config
        self.format = self._packed.format
        self.identity = f"{identify(paths)} {settings}"

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        source = _EMBEDDING if name == HEAD and self._head_is_embedding else name
        stored = self._packed.find(source, outputs, inputs) or self._dense(f"{source}.weight", outputs, inputs)
        if f"{name}.bias" not in self._files:
            return stored
        self._files.expect(f"{name}.bias", (outputs,))

        def read_with_bias() -> Weight:
            bias = self._files.read(f"{name}.bias").float()
            return replace(stored.read(), bias=bias if bias.any() else None)

        return replace(stored, read=read_with_bias)

    def norm(self, name: str, size: int) -> Tensor:
        self._files.expect(f"{name}.weight", (size,))
        return self._files.read(f"{name}.weight").float() + self.config.norm_offset

    def embedding(self) -> Tensor:
        return to_16_bits(self._files.map(f"{_EMBEDDING}.weight"))

    def _dense(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        self._files.expect(name, (outputs, inputs))
        return StoredMatrix(lambda: DenseWeight(to_16_bits(self._files.read(name))), nbytes=2 * outputs * inputs)


def _quantization_settings(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    inside = config.get("quantization_config") or config.get("compression_config")
    beside = next((read_json(folder / name) for name in _QUANTIZATION_FILES if (folder / name).exists()), {})
    return (inside if isinstance(inside, dict) else {}) | beside
