"""Ranks texts by meaning and by words together. It knows them only by their keys."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import TypeVar

import numpy as np

WORDS_WEIGHT = 0.05  # standard deviations of similarity that a point of BM25 is worth
SURE_BY_WORDS = 2  # always among the first, since a name or a number means little to an embedding model
_ROWS_AT_ONCE = 1000

Key = TypeVar("Key", bound=Hashable)


def pack(vectors: Iterable[bytes]) -> bytes:
    """Float32 vectors as a byte for each value. Only their directions are kept."""
    arrays = (np.frombuffer(vector, np.float32) for vector in vectors)
    return b"".join((each * (127 / abs(each).max())).round().astype(np.int8).tobytes() for each in arrays)


def similarities(query: bytes, packed: Iterable[tuple[Key, bytes]]) -> dict[Key, float]:
    """Of each text's nearest vector, in standard deviations above the mean, so that any model's are alike."""
    wanted = np.frombuffer(query, np.float32)
    fitting = (row for row in packed if len(row[1]) % len(wanted) == 0)
    keys: list[Key] = []
    cosines = []
    while rows := list(islice(fitting, _ROWS_AT_ONCE)):
        vectors = np.frombuffer(b"".join(blob for _, blob in rows), np.int8).reshape(-1, len(wanted)).astype(np.float32)
        firsts = np.cumsum([0, *(len(blob) // len(wanted) for _, blob in rows[:-1])])
        cosines.append(np.maximum.reduceat(vectors @ wanted / np.linalg.norm(vectors, axis=1), firsts))
        keys += (key for key, _ in rows)
    if not keys:
        return {}
    scores = np.concatenate(cosines)
    return dict(zip(keys, ((scores - scores.mean()) / max(scores.std(), 1e-6)).tolist(), strict=True))


def rank(by_meaning: Mapping[Key, float], by_words: Mapping[Key, float]) -> list[Key]:
    """The best first. `by_words` holds BM25 scores."""
    scores = {key: by_meaning.get(key, 0) + WORDS_WEIGHT * by_words.get(key, 0) for key in (*by_meaning, *by_words)}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    sure = sorted(by_words, key=by_words.__getitem__, reverse=True)[:SURE_BY_WORDS]
    return list(dict.fromkeys([*ranked[:SURE_BY_WORDS], *sure, *ranked]))
