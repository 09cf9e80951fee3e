"""Shows two checkpoints of one shape as one, with some layers taken from the second."""

import re

from torch import Tensor

from fireside.checkpoints.checkpoint import Checkpoint, StoredMatrix
from fireside.errors import ModelError, OptionError
from fireside.kernels.weights import Embedding
from fireside.model.config import ModelConfig

_MIX = re.compile(r"(\d{1,6}(?:-\d{1,6})?(?:,\d{1,6}(?:-\d{1,6})?)*):(.+)", re.ASCII)


def parse_mix(text: str, layers: int) -> tuple[frozenset[int], str]:
    """The layers and the model that a value of --mix-layers names."""
    match = _MIX.fullmatch(text)
    if not match:
        raise OptionError(f"--mix-layers {text!r} is not layers and a model. Write it as 1,6-7:OTHER_MODEL.")
    chosen: set[int] = set()
    for part in match[1].split(","):
        first, _, last = part.partition("-")
        if not int(first) <= int(last or first) < layers:
            raise OptionError(f"--mix-layers cannot take {part}. Give layers or rising ranges from 0 to {layers - 1}.")
        chosen.update(range(int(first), int(last or first) + 1))
    return frozenset(chosen), match[2]


class MixedCheckpoint:
    """See `fireside.checkpoints.checkpoint.Checkpoint`. Whatever is outside the layers is the first's."""

    def __init__(self, first: Checkpoint, second: Checkpoint, layers: frozenset[int], second_name: str) -> None:
        own, other = _shape(first.config), _shape(second.config)
        if trait := next((trait for trait in own if own[trait] != other[trait]), None):
            raise ModelError(
                f"{second_name} cannot lend its layers, because the two models differ in {trait}. "
                "Choose another copy or a fine-tune of the same model."
            )
        self.config, self.format = first.config, first.format
        self.parts = first, second
        self._layers = layers

    @property
    def identity(self) -> str:
        return f"{self.parts[0].identity} {sorted(self._layers)} {self.parts[1].identity}"

    @property
    def notes(self) -> list[str]:
        return [note for part in self.parts for note in part.notes]

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        return self._holder(name).matrix(name, outputs, inputs)

    def norm(self, name: str, size: int) -> Tensor:
        return self._holder(name).norm(name, size)

    def embedding(self) -> Embedding:
        return self.parts[0].embedding()

    def _holder(self, name: str) -> Checkpoint:
        layer = re.match(r"model\.layers\.(\d+)\.", name)
        return self.parts[bool(layer and int(layer[1]) in self._layers)]


def _shape(config: ModelConfig) -> dict[str, object]:
    return {
        "their number of layers": config.layers,
        "their heads": (config.heads, config.kv_heads, config.head_size),
        "their sizes": (config.hidden_size, config.inner_size),
        "their experts": config.experts,
        "their family": (config.head_norms, config.branch_norms, config.fused_on_disk, config.activation),
    }
