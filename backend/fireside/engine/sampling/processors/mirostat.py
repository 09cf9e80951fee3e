"""Mirostat 2: moves a limit on surprise so that the text's average comes to tau bits."""

from dataclasses import dataclass, field

import numpy as np

from fireside.engine.sampling.noise import Floats, Ids
from fireside.engine.sampling.processors import LogitsProcessor, log_softmax


@dataclass
class Mirostat(LogitsProcessor):
    setting = "mirostat_tau"

    _limits: dict[int, float] = field(default_factory=dict)  # by position, so that a rollback leaves no trace

    def keep(self, tokens: Ids, scores: Floats, position: int) -> Ids:
        surprise = -log_softmax(scores) / np.log(2)
        return np.flatnonzero(surprise <= max(self._limit(position), surprise.min()))

    def accept(self, scores: Floats, chosen: int, position: int) -> None:
        excess = float(-log_softmax(scores)[chosen] / np.log(2)) - self.settings.mirostat_tau
        self._limits[position + 1] = self._limit(position) - self.settings.mirostat_eta * excess

    def _limit(self, position: int) -> float:
        return self._limits.get(position, 2 * self.settings.mirostat_tau)
