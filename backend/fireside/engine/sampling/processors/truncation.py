"""Top-k, top-p and min-p, which all cut below some score. Ties all stay."""

import numpy as np

from fireside.engine.sampling.noise import Floats, Ids
from fireside.engine.sampling.processors import LogitsProcessor


class Truncation(LogitsProcessor):
    setting = "top_k"
    runs_on_device = True

    def is_on(self) -> bool:
        return not self.settings.mirostat_tau

    def keep(self, tokens: Ids, scores: Floats, position: int) -> Ids:
        settings, best = self.settings, scores
        lowest = float(np.log(settings.min_p)) if settings.min_p else -np.inf
        if 0 < settings.top_k < len(scores):
            kth = np.partition(scores, -settings.top_k)[-settings.top_k]
            best, lowest = scores[scores >= kth], max(lowest, float(kth))
        if settings.top_p < 1:
            lowest = max(lowest, _nucleus_edge(best, settings.top_p))
        return np.flatnonzero(scores >= lowest)


def _nucleus_edge(scores: Floats, top_p: float) -> float:
    wanted = top_p * float(np.exp(scores).sum(dtype=np.float64))
    for floor in (-6, -10, -14, -np.inf):  # the nucleus is seldom deep, and sorting all the scores takes a millisecond
        ranked = np.sort(scores.compress(scores >= floor))[::-1]
        mass = np.exp(ranked).cumsum(dtype=np.float64)
        if len(mass) and mass[-1] >= wanted:
            break
    return float(ranked[mass[:-1].searchsorted(wanted)])
