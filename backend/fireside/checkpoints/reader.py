"""What the reader of each file format gives: tensors by their names in the file, checked first and read on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fireside.kernels.weights import Embedding, Weight


@dataclass(frozen=True)
class StoredMatrix:
    """A matrix whose shapes have been checked, and whose values are still on disk."""

    name: str
    read: Callable[[], Weight]
    nbytes: int  # once read
    bits: int = 16  # on disk
    group_size: int | None = None
    act_order: bool = False
    part: str = ""  # which, if the tensor of this name holds other matrices too
    # What its rows and its columns were multiplied by before it was quantised, which an adapter's must be too.
    smoothing: Callable[[], tuple[Tensor, Tensor]] | None = None


@dataclass(frozen=True)
class StoredTable:
    read: Callable[[], Embedding]  # mapped from the file where that is possible
    nbytes: int


class TensorReader(Protocol):
    """Names are without ".weight". Dimensions of 1 do not count in a shape."""

    format: str
    identity: str  # changes when the weights do
    sampling_defaults: dict[str, float | int]
    notes: list[str]  # for the user; complete once every matrix has been read

    def __contains__(self, name: object, /) -> bool: ...

    def matrix(self, name: str, shape: tuple[int, ...], transposed: bool = False) -> StoredMatrix:
        """[outputs, inputs] with its bias, or [experts, outputs, inputs], whose experts' rows follow one another."""

    def vector(self, name: str, shape: tuple[int, ...]) -> Callable[[], Tensor]:
        """In float32."""

    def table(self, name: str, shape: tuple[int, int]) -> StoredTable: ...

    def fault(self, problem: str) -> Exception: ...


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
