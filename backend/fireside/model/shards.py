"""Which part of every layer each rank holds under tensor parallelism. No torch here.

A rank takes some heads and some of the MLP's inner values. It holds the rows of the matrices that make those and the
columns of the matrices that read them, so what attention and the MLP give is the sum of what the ranks' parts give.
"""

from dataclasses import dataclass, replace

from fireside.errors import OptionError
from fireside.model.config import ModelConfig

_INNER_UNITS = (128, 32, 1)  # whole groups of quantised weights, wherever there are enough to go round


@dataclass(frozen=True)
class Shard:
    model: ModelConfig
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        if self.ranks > self.model.heads:
            raise OptionError(
                f"The model's {self.model.heads} heads cannot be shared among {self.ranks} ranks. "
                "Lower --tensor-parallel."
            )

    @property
    def kv_heads(self) -> range:
        """If there are too few to go round, each is repeated on several ranks."""
        if self.model.kv_heads >= self.ranks:
            return _deal(self.model.kv_heads, self.rank, self.ranks)
        own = next(head for head in range(self.model.kv_heads) if self.rank in self._holders(head))
        return range(own, own + 1)

    @property
    def heads(self) -> range:
        readers, kv_heads = self.model.heads // self.model.kv_heads, self.kv_heads
        first = kv_heads.start * readers
        if self.model.kv_heads >= self.ranks:
            return range(first, kv_heads.stop * readers)
        holders = self._holders(kv_heads.start)
        own = _deal(readers, holders.index(self.rank), len(holders))
        return range(first + own.start, first + own.stop)

    def inner(self, size: int) -> range:
        unit = next((unit for unit in _INNER_UNITS if size >= unit * self.ranks), 1)
        units = _deal(-(-size // unit), self.rank, self.ranks)
        return range(units.start * unit, min(units.stop * unit, size))

    @property
    def tokens(self) -> range:
        """Its rows of the head. All ranks have as many, so the last may run past the vocabulary."""
        each = -(-self.model.vocabulary // self.ranks)
        return range(self.rank * each, (self.rank + 1) * each)

    @property
    def config(self) -> ModelConfig:
        """The shape of its layers."""
        model = self.model
        return replace(
            model,
            heads=len(self.heads),
            kv_heads=len(self.kv_heads),
            inner_size=len(self.inner(model.inner_size)),
            experts=model.experts and replace(model.experts, inner_size=len(self.inner(model.experts.inner_size))),
        )

    def _holders(self, kv_head: int) -> range:
        return _deal(self.ranks, kv_head, self.model.kv_heads)


def _deal(count: int, hand: int, hands: int) -> range:
    return range(count * hand // hands, count * (hand + 1) // hands)
