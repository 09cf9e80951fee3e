"""Finds the lore that recent messages are about, by an embedding model."""

import threading
from collections.abc import Collection, Sequence
from statistics import NormalDist

import xxhash
from cachetools import LRUCache

from fireside.errors import FiresideError
from fireside.worker.embedder import Embedder
from fireside.worker.protocol import EmbeddingRole

MAX_RELATED = 3
TEXT_CHARACTERS = 1000
MAX_VECTORS = 20_000

# Models differ widely in the similarity of unrelated texts, and a book may have too few entries to show it.
_BACKGROUND = (
    "She smiled and said good morning, and he nodded back.",
    "They talked for a while about nothing in particular.",
    '"I am not sure," he said, and looked away.',
    "She laughed, shook her head, and asked what he meant.",
    "He thanked them, and waited for an answer.",
    '"Come on, let us go," she said, walking ahead.',
    "The room was quiet, and somebody sat down.",
    "It was late, and they were tired after the long day.",
    "A stranger came in and looked around.",
    "The people of that place have customs of their own.",
    "He is a tall man of middle age, known to many.",
    "She is a young woman who keeps to herself.",
    "The town lies some distance from the capital.",
    "It happened many years ago, and few remember it.",
    "The group has a leader, several members and strict rules.",
    "The object is small, old and rarely used.",
    "The weather changes with the seasons.",
    "The meeting was moved to Tuesday afternoon.",
    "Prices went up a little over the last year.",
    "The game ended in a draw after extra time.",
    "Turn the device off before you clean it.",
    "The train was on time, and the journey was short.",
    "The children did their homework after school.",
    "The report lists the results in a table.",
)


class Meanings:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._lock = threading.Lock()
        self._vectors = LRUCache[int, bytes](MAX_VECTORS)  # by a hash of the text

    def related(self, messages: Sequence[str], texts: Collection[str]) -> list[str] | None:
        """The nearest first. None if there is no embedding model to be had."""
        from fireside.chat.retrieval import ranking  # NumPy takes memory that most servers never need

        if not self._embedder.model:
            return None
        compared = list(dict.fromkeys([*texts, *_BACKGROUND]))
        try:
            vectors = self._embed([text[:TEXT_CHARACTERS] for text in compared], "document")
            queries = self._embed([message[-TEXT_CHARACTERS:] for message in messages if message.strip()], "query")
        except FiresideError:
            return None
        packed = [(text, ranking.pack([vector])) for text, vector in zip(compared, vectors, strict=True)]
        by_query = [ranking.similarities(query, packed) for query in queries]
        scores = {text: max((each[text] for each in by_query), default=0) for text in texts}
        nearest = sorted(scores, key=scores.__getitem__, reverse=True)[:MAX_RELATED]
        by_chance = NormalDist().inv_cdf(1 - 1 / len(compared))  # about the best score among so many unrelated texts
        return [text for text in nearest if scores[text] > by_chance]

    def _embed(self, texts: Sequence[str], role: EmbeddingRole) -> list[bytes]:
        keys = [xxhash.xxh3_128_intdigest(f"{role} {text}".encode()) for text in texts]
        with self._lock:
            known = {key: self._vectors[key] for key in keys if key in self._vectors}
        if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
            known.update(zip(missing, self._embedder.embed(list(missing.values()), role).vectors, strict=True))
        with self._lock:
            self._vectors.update(known)
        return [known[key] for key in keys]
