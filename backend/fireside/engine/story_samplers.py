"""Samplers that keep long stories fresh: DRY, XTC and Mirostat 2. They run on the host alone."""

from collections.abc import Callable, Sequence

import numpy as np

from fireside.engine.sampling import Floats, Ids, log_softmax
from fireside.engine.settings import Sampling

LONGEST_REPEAT = 50  # the penalty is decisive long before this, and must stay finite


def penalize_repeats(scores: Floats, history: Sequence[int], settings: Sampling, breaks: Callable[[int], bool]) -> None:
    """DRY: lower each token that would lengthen a repeat, the more the longer that repeat already is."""
    recent = np.array(history[max(len(history) - settings.dry_range, 0) :], np.intp)
    followers = np.arange(1, len(recent))  # places whose predecessors match the end of `recent` so far
    lengths: dict[int, int] = {}
    for length in range(1, min(LONGEST_REPEAT, len(recent) - 1) + 1):
        followers = followers[followers >= length]
        followers = followers[recent[followers - length] == recent[-length]]
        if not len(followers) or breaks(int(recent[-length])):
            break
        if length >= settings.dry_allowed_length:
            lengths |= dict.fromkeys(recent[followers].tolist(), length)
    for token, length in lengths.items():
        if not breaks(token):
            scores[token] -= settings.dry_multiplier * settings.dry_base ** (length - settings.dry_allowed_length)


def exclude_top_choices(tokens: Ids, tempered: Floats, threshold: float, ends: Callable[[int], bool]) -> Ids:
    """XTC: which to keep, if all but the least likely of those above `threshold` are to go.

    None goes if one of them `ends` a line or the reply, or the model would run on without a break.
    """
    likely = np.flatnonzero(np.exp(log_softmax(tempered)) >= threshold)
    excluded = likely[np.argsort(tempered[likely], kind="stable")[1:]]
    everything = np.arange(len(tokens))
    return everything if any(map(ends, tokens[excluded].tolist())) else np.delete(everything, excluded)


class Mirostat:
    """Mirostat 2: moves a limit on surprise so that the text's average comes to `tau` bits."""

    def __init__(self, tau: float, eta: float) -> None:
        self._tau, self._eta = tau, eta
        self._limits: dict[int, float] = {}  # by position, so that guesses and backtracking leave no trace

    def keep(self, tempered: Floats, position: int) -> Ids:
        surprise = -log_softmax(tempered) / np.log(2)
        return np.flatnonzero(surprise <= max(self._limit(position), surprise.min()))

    def observe(self, kept: Floats, chosen: int, position: int) -> None:
        surprise = float(-log_softmax(kept)[chosen] / np.log(2))
        self._limits[position + 1] = self._limit(position) - self._eta * (surprise - self._tau)

    def _limit(self, position: int) -> float:
        return self._limits.get(position, 2 * self._tau)
