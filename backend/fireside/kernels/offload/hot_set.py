"""Decides which experts a GPU holds, from how often each has lately been chosen. No torch here."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

HORIZON_USES = 8  # a choice fades while its layer makes this many for each expert: 128 tokens at 8 of 128
MARGIN = 2.5  # standard deviations by which an expert must lead, so that chance alone seldom moves one


class Swap(NamedTuple):
    layer: int
    slot: int
    expert: int  # that takes it


class HotSet:
    def __init__(self, layers: int, experts: int, slots: int) -> None:
        self.experts = np.tile(np.arange(slots), (layers, 1))  # [layers, slots]
        self._scores = np.zeros((layers, experts))

    def observe(self, uses: NDArray[np.int32]) -> None:
        """`uses` counts the choices since the last call. Of a long prompt's, only a horizon's worth is kept."""
        horizons = np.maximum(uses.sum(1, keepdims=True), 1) / (HORIZON_USES * uses.shape[1])
        self._scores = self._scores * np.exp(-horizons) - uses * np.expm1(-horizons) / horizons

    def adapt(self, most: int) -> list[Swap]:
        """The most used absent experts take the slots of the least used, where that gains the most."""
        scores, (_, slots) = self._scores, self.experts.shape
        pairs = min(slots, scores.shape[1] - slots)
        held, absent = np.take_along_axis(scores, self.experts, 1), scores.copy()
        np.put_along_axis(absent, self.experts, -1, 1)
        leaving, coming = (np.argsort(each, axis=1, kind="stable")[:, :pairs] for each in (held, -absent))
        worse, better = np.take_along_axis(held, leaving, 1), np.take_along_axis(scores, coming, 1)
        # Counts vary as a Poisson distribution does.
        layers, ranks = np.nonzero(better - worse > MARGIN * np.sqrt(better + worse))
        best = np.argsort((worse - better)[layers, ranks], kind="stable")[:most]
        chosen = layers[best], ranks[best]
        self.experts[chosen[0], leaving[chosen]] = coming[chosen]
        return [Swap(*each) for each in np.stack((chosen[0], leaving[chosen], coming[chosen]), axis=1).tolist()]
