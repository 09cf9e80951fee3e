"""Ranks texts by meaning and by words together. It knows them only by their keys."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

WORDS_WEIGHT = 0.05  # standard deviations of similarity that a point of BM25 is worth
SURE_BY_WORDS = 2  # always among the first, since a name or a number means little to an embedding model
HUB_SAMPLE, HUB_NEIGHBOURS = 768, 8
_ROWS_AT_ONCE = 512

Key = TypeVar("Key", bound=Hashable)


def pack(vectors: Iterable[bytes]) -> bytes:
    """Float32 vectors as a byte for each value. Only their directions are kept."""
    arrays = (np.frombuffer(vector, np.float32) for vector in vectors)
    return b"".join((each * (127 / abs(each).max())).round().astype(np.int8).tobytes() for each in arrays)


def similarities(query: bytes, packed: Iterable[tuple[Key, bytes]]) -> dict[Key, float]:
    return {key: score for key, (score, _) in nearest(query, packed).items()}


def nearest(query: bytes, packed: Iterable[tuple[Key, bytes]]) -> dict[Key, tuple[float, int]]:
    """The similarity and the index of each text's nearest vector.

    Similarity is in standard deviations above the mean, so that any model's are alike. Vectors are compared less their
    mean, or bland sentences, which lie near it, would be near every question.
    """
    wanted = np.frombuffer(query, np.float32)
    fitting = {key: blob for key, blob in packed if len(blob) % len(wanted) == 0}
    if not fitting:
        return {}
    codes = np.frombuffer(b"".join(fitting.values()), np.int8).reshape(-1, len(wanted))
    cosines = _centred_cosines(codes, wanted)
    counts = np.array([len(blob) // len(wanted) for blob in fitting.values()])
    firsts = counts.cumsum() - counts
    best = np.lexsort((-cosines, firsts.repeat(counts)))[firsts]
    scores = _standardised(cosines[best])
    return dict(zip(fitting, zip(scores.tolist(), (best - firsts).tolist(), strict=True), strict=True))


def hubness(packed: Sequence[bytes]) -> list[float]:
    """How near each vector is to its nearest few of a sample, in standard deviations above the mean.

    A hub, such as one of many remarks on the same person, is near many a question that it does not answer.
    """
    codes = np.frombuffer(b"".join(packed), np.int8).reshape(len(packed), -1)
    if len(codes) <= 2 * HUB_NEIGHBOURS:
        return [0] * len(codes)
    sample = _directions(codes[:: len(codes) // HUB_SAMPLE + 1].astype(np.float32))
    mean = sample.mean(0)
    sample, parts = _directions(sample - mean), []
    for part in np.array_split(codes, len(codes) // _ROWS_AT_ONCE + 1):
        cosines = _directions(_directions(part.astype(np.float32)) - mean) @ sample.T
        parts.append(np.sort(cosines)[:, -HUB_NEIGHBOURS - 1 : -1].mean(1))  # the nearest may be itself
    scores: list[float] = _standardised(np.concatenate(parts)).tolist()
    return scores


def rank(
    by_meaning: Mapping[Key, float], by_words: Mapping[Key, float], sure_by_words: int = SURE_BY_WORDS
) -> list[Key]:
    """The best first. `by_words` holds BM25 scores."""
    scores = {key: by_meaning.get(key, 0) + WORDS_WEIGHT * by_words.get(key, 0) for key in (*by_meaning, *by_words)}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return list(dict.fromkeys([*ranked[:sure_by_words], *surest(by_words, sure_by_words), *ranked]))


def surest(by_words: Mapping[Key, float], count: int = SURE_BY_WORDS) -> list[Key]:
    """Those that their words alone put among the first."""
    return sorted(by_words, key=by_words.__getitem__, reverse=True)[:count]


def _standardised(values: NDArray[Any]) -> NDArray[Any]:
    scores: NDArray[Any] = (values - values.mean()) / max(values.std(), 1e-6)
    return scores


def _directions(rows: NDArray[Any]) -> NDArray[Any]:
    directions: NDArray[Any] = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)
    return directions


def _centred_cosines(codes: NDArray[np.int8], wanted: NDArray[np.float32]) -> NDArray[Any]:
    """Of each row's direction less the mean of those, with `wanted` less that mean. No such row is ever made."""
    parts = np.array_split(codes, len(codes) // _ROWS_AT_ONCE + 1)
    scales, mean = [], np.zeros_like(wanted)
    for values in (part.astype(np.float32) for part in parts):
        scales.append(1 / np.sqrt(np.einsum("ij,ij->i", values, values)).clip(1e-6))
        mean += scales[-1] @ values / len(codes)
    centred = wanted - mean
    towards, along = np.concatenate(
        [part.astype(np.float32) @ np.stack([centred, mean], 1) for part in parts]
    ).T * np.concatenate(scales)
    cosines: NDArray[Any] = (towards - mean @ centred) / np.sqrt((1 - 2 * along + mean @ mean).clip(1e-6))
    return cosines
