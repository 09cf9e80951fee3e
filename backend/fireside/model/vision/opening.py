"""A vision tower whose shapes have been checked, and whose weights are still on disk."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fireside.checkpoints.files import is_gguf
from fireside.checkpoints.folder import SafetensorsReader
from fireside.checkpoints.gguf import GgufReader
from fireside.checkpoints.gguf_header import read_headers
from fireside.checkpoints.reader import TensorReader
from fireside.kernels.interface import Kernels
from fireside.model.vision.config import AnyVision, Gemma4Vision, Idefics3Vision, Qwen35Vision
from fireside.model.vision.gemma4 import Gemma4Projector, Gemma4Tower
from fireside.model.vision.idefics3 import Idefics3Tower
from fireside.model.vision.qwen3_5 import Qwen35Tower
from fireside.model.vision.tower import Tower, TowerWeights


class OpenTower:
    def __init__(self, vision: AnyVision, weights: Path) -> None:
        self._reader: TensorReader = (
            GgufReader(weights, read_headers(weights)) if is_gguf(weights) else SafetensorsReader(weights)
        )
        self.vision = replace(vision, identity=self._reader.identity)
        self._build(checked := TowerWeights(self._reader, None))
        self.nbytes = checked.nbytes

    def load(self, kernels: Kernels[Any]) -> Tower:
        return self._build(TowerWeights(self._reader, kernels))

    def _build(self, weights: TowerWeights) -> Tower:
        match vision := self.vision:
            case Idefics3Vision():
                return Idefics3Tower(vision, weights)
            case Qwen35Vision():
                return Qwen35Tower(vision, weights)
            case Gemma4Vision():
                return (Gemma4Tower if vision.num_hidden_layers else Gemma4Projector)(vision, weights)
