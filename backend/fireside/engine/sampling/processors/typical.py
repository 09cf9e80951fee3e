"""Typical sampling: the tokens whose surprise is nearest the entropy, until they hold the given mass."""

import numpy as np

from fireside.engine.sampling.noise import Floats, Ids
from fireside.engine.sampling.processors import LogitsProcessor, log_softmax


class Typical(LogitsProcessor):
    setting = "typical"
    runs_on_device = True

    def is_on(self) -> bool:
        return 0 < self.settings.typical < 1 and not self.settings.mirostat_tau

    def keep(self, tokens: Ids, scores: Floats, position: int) -> Ids:
        logprobs = log_softmax(scores)
        probabilities = np.exp(logprobs)
        nearest_first: Ids = np.abs(logprobs - probabilities @ logprobs).argsort(kind="stable")
        return nearest_first[: int(probabilities[nearest_first].cumsum().searchsorted(self.settings.typical)) + 1]
