"""The steps of a pick on the host. A device sampler must do the same, in the order that `Picker` does.

A draw is the argmax of the scores plus Gumbel noise that is a pure function of the seed, the
position and the token. So a reply does not depend on what shares its batch, on whether the host or
the device picked, or on speculation.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fireside.engine.settings import Sampling

Floats = NDArray[np.float32]
Ids = NDArray[np.intp]

# Tokens this far below the best score can never be drawn: the noise spans less.
REACH = 20.0


def penalize(scores: Floats, history: Sequence[int], prompt_tokens: int, settings: Sampling) -> None:
    """Apply the repetition, presence and frequency penalties to `scores`, in place."""
    reach = settings.repetition_range + settings.repetition_decay
    if settings.repetition_penalty != 1 and reach:
        recent = np.array(history[-reach:], np.intp)
        age = np.arange(len(recent), dtype=np.float32)[::-1]
        strength = np.minimum((reach - age) / (settings.repetition_decay + 1), 1)
        penalty = 1 + (settings.repetition_penalty - 1) * strength
        seen = scores[recent]
        # Of a repeated index the last assignment stands, so a token pays once, for its latest use.
        scores[recent] = np.where(seen > 0, seen / penalty, seen * penalty)
    if settings.presence_penalty or settings.frequency_penalty:
        tokens, counts = np.unique(np.array(history[prompt_tokens:], np.intp), return_counts=True)
        scores[tokens] -= settings.presence_penalty + settings.frequency_penalty * counts


def temper(scores: Floats, temperature: float) -> tuple[Ids, Floats]:
    """The tokens that could be drawn, and their scores over the temperature, with the best at 0."""
    best = scores.max()
    tokens = np.flatnonzero(scores >= best - REACH * temperature)
    return tokens, (scores[tokens] - best) / np.float32(max(temperature, 1e-30))


def truncate(tempered: Floats, settings: Sampling) -> Ids:
    """Which scores top-k, top-p, min-p and typical sampling keep."""
    kept = np.flatnonzero(tempered >= _lowest_kept(tempered, settings))
    return kept[_typical(tempered[kept], settings.typical)] if 0 < settings.typical < 1 else kept


def choose(tokens: Ids, tempered: Floats, seed: int, position: int) -> int:
    """An index into `tokens`, drawn by the softmax of their scores."""
    return int((tempered + gumbel_noise(seed, position, tokens)).argmax())


def log_softmax(scores: Floats) -> Floats:
    shifted: Floats = scores - scores.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def coin(seed: int, position: int) -> float:
    """A number between 0 and 1, drawn as the noise of a token that no vocabulary has."""
    return float(_uniform(seed, position, np.array([2**31]))[0])


def gumbel_noise(seed: int, position: int, tokens: Ids) -> Floats:
    return -np.log(-np.log(_uniform(seed, position, tokens)))


def _uniform(seed: int, position: int, tokens: Ids) -> Floats:
    stream = _mix(_mix(np.array([seed], np.uint32)) + np.uint32(position))
    bits = _mix(_mix(tokens.astype(np.uint32)) ^ stream) >> 9
    return (bits.astype(np.float32) + 0.5) * 2.0**-23


def _mix(x: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """A 32-bit hash with the constants of MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    x ^= x >> 16
    return x


def _lowest_kept(tempered: Floats, settings: Sampling) -> float:
    """The score that top-k, top-p and min-p cut below. The best score is 0, and ties all stay."""
    lowest = float(np.log(settings.min_p)) if settings.min_p else -np.inf
    if 0 < settings.top_k < len(tempered):
        kth = np.partition(tempered, -settings.top_k)[-settings.top_k]
        tempered, lowest = tempered[tempered >= kth], max(lowest, float(kth))
    return max(lowest, _nucleus_edge(tempered, settings.top_p)) if settings.top_p < 1 else lowest


def _nucleus_edge(tempered: Floats, top_p: float) -> float:
    total = float(np.exp(tempered).sum(dtype=np.float64))
    # All the scores below this together weigh less than what top-p drops, and they are most, so they go unsorted.
    negligible = math.log((1 - top_p) * total / len(tempered) / 2)
    ranked = np.sort(tempered[tempered >= negligible])[::-1]
    mass = np.exp(ranked).cumsum(dtype=np.float64)
    return float(ranked[mass[:-1].searchsorted(top_p * total)])


def _typical(tempered: Floats, mass: float) -> Ids:
    """The tokens whose surprise is nearest the entropy, until they hold `mass`."""
    logprobs = log_softmax(tempered)
    probabilities = np.exp(logprobs)
    nearest_first: Ids = np.abs(logprobs - probabilities @ logprobs).argsort(kind="stable")
    return nearest_first[: int(probabilities[nearest_first].cumsum().searchsorted(mass)) + 1]
