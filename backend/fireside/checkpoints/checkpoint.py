"""What every reader gives: tensors under their names in transformers, checked first and read on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fireside.kernels.weights import Embedding, Weight
from fireside.model.config import ModelConfig

HEAD = "lm_head"
SITES = ("qkv", "output", "gate_up", "down")  # a layer's distinct inputs, in the order that they are read


@dataclass(frozen=True)
class StoredMatrix:
    """A matrix whose shapes have been checked, and whose values are still on disk."""

    read: Callable[[], Weight]
    nbytes: int  # once read
    bits: int = 16  # on disk
    group_size: int | None = None
    act_order: bool = False
    # What its rows and its columns were multiplied by, which an adapter's must be too.
    stretch: Callable[[], tuple[Tensor, Tensor]] | None = None


class Checkpoint(Protocol):
    config: ModelConfig
    format: str

    @property
    def identity(self) -> str:
        """Changes when the weights do."""

    @property
    def notes(self) -> list[str]:
        """For the user; complete once every matrix has been read."""

    def matrix(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        """A linear layer with its bias, such as "model.layers.0.mlp.up_proj" or HEAD."""

    def norm(self, name: str, size: int) -> Tensor:
        """What a norm such as "model.norm" multiplies by, in float32."""

    def embedding(self) -> Embedding:
        """[vocabulary, hidden_size] in 16 bits or in blocks, mapped from the file where that is possible."""


def site_of(name: str) -> str:
    """Which of its layer's inputs a matrix reads."""
    role = name.rpartition(".")[2].removesuffix("_proj")
    return {"o": "output", "down": "down"}.get(role, "qkv" if "self_attn" in name else "gate_up")


def list_matrices(checkpoint: Checkpoint) -> dict[str, StoredMatrix]:
    """Every matrix of the model, so that a faulty file is refused before any slow work."""
    config = checkpoint.config
    matrices = {
        f"model.layers.{layer}.{name}": checkpoint.matrix(f"model.layers.{layer}.{name}", *shape)
        for layer in range(config.layers)
        for name, shape in config.layer_shapes(layer).items()
    }
    return matrices | {HEAD: checkpoint.matrix(HEAD, config.vocabulary, config.hidden_size)}
