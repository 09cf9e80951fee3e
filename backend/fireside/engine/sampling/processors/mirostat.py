"""Mirostat 2: moves a limit on surprise so that the text's average comes to tau bits."""

from dataclasses import dataclass, field

import numpy as np

from fireside.engine.sampling.noise import Floats, Ids
from fireside.engine.sampling.processors import LogitsProcessor, log_softmax


@dataclass
class Mirostat(LogitsProcessor):
    setting = "mirostat_tau"
    runs_on_device = True

    _limits: dict[int, float] = field(default_factory=dict)  # by position, so that a rollback leaves no trace

    def keep(self, tokens: Ids, scores: Floats, position: int) -> Ids:
        surprise = -log_softmax(scores) / np.log(2)
        return np.flatnonzero(surprise <= max(self.limit(position), surprise.min()))

    def accept(self, scores: Floats, chosen: int, position: int) -> None:
        self.note_surprise(float(-log_softmax(scores)[chosen] / np.log(2)), position)

    def note_surprise(self, bits: float, position: int) -> None:
        excess = bits - self.settings.mirostat_tau
        self._limits[position + 1] = self.limit(position) - self.settings.mirostat_eta * excess

    def limit(self, position: int) -> float:
        return self._limits.get(position, 2 * self.settings.mirostat_tau)
