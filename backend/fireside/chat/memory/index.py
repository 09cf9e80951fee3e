"""Searches the sentences of the messages that one view has dropped. It is built anew, in memory, at each step."""

import math
import sqlite3
import threading
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
import xxhash

from fireside.chat.memory_entries import DIGEST_RANGE
from fireside.chat.prompt.branch import Witnessed
from fireside.chat.retrieval.passages import sentences, split
from fireside.chat.retrieval.retriever import QUERY_PHRASES, query_phrases
from fireside.chat.store.words import index_text

CANDIDATES = 24
LEAST_SIMILARITY = 1.5  # in standard deviations, as are the next three
HUB_PENALTY = 0.5
LENGTH_PENALTY = 0.3  # for each factor of e, since a long sentence takes the room of several others
WHOLE_TURN_PENALTY = 0.7  # against what its questions find
USUAL_BYTES = 128  # of a sentence
LEAST_WORDS_SHARE = 0.5  # of the best score by words
_TABLE = """
    CREATE VIRTUAL TABLE words USING fts5 (
        text, content = '', tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
    )
"""
_MATCHING = "SELECT rowid, -bm25(words) AS score FROM words WHERE words MATCH ? ORDER BY score DESC LIMIT 256"


class Indexed(NamedTuple):
    digest: int
    made_from: int  # tells whether stored vectors are of these sentences and this model
    sentences: list[str]
    first_row: int


class Hit(NamedTuple):
    position: int  # of its message
    sentence: int


def sentences_of(text: str) -> list[str]:
    return [sentence for passage in split(text) for sentence in sentences(passage.text)]


class Index:
    def __init__(self, messages: Sequence[Witnessed], texts: Sequence[str], model: str | None) -> None:
        self.messages: list[Indexed] = []
        self._rows: list[Hit] = []
        for position, (message, text) in enumerate(zip(messages, texts, strict=True)):
            parts = sentences_of(text)
            made_from = xxhash.xxh3_64_intdigest(msgspec.json.encode([model, parts])) % DIGEST_RANGE
            self.messages.append(Indexed(message.digest, made_from, parts, len(self._rows)))
            self._rows += [Hit(position, sentence) for sentence in range(len(parts))]
        self.vectors: dict[int, bytes] = {}  # by row
        self._penalties: dict[int, float] = {}  # likewise
        self._lock = threading.Lock()
        self._words = sqlite3.connect(":memory:", check_same_thread=False)
        self._words.execute(_TABLE)
        words = (index_text(sentence) for message in self.messages for sentence in message.sentences)
        self._words.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", enumerate(words))
        self._words.commit()

    def __del__(self) -> None:
        self._words.close()

    def lacking_vectors(self) -> list[Indexed]:
        return [each for each in self.messages if each.sentences and each.first_row not in self.vectors]

    def take_vectors(self, packed: Mapping[tuple[int, int], bytes]) -> None:
        """`packed` is by a message's digest and what they were made from."""
        more = {}
        for message in self.lacking_vectors():
            if blob := packed.get((message.digest, message.made_from)):
                width = len(blob) // len(message.sentences)
                for number in range(len(message.sentences)):
                    more[message.first_row + number] = blob[number * width : (number + 1) * width]
        self.vectors = self.vectors | more  # a search may be going through the old one

    def penalties(self) -> dict[int, float]:
        """What comes off the similarity of each row that has a vector, whatever the query."""
        from fireside.chat.retrieval.ranking import hubness  # NumPy takes memory that most servers never need

        if len(penalties := self._penalties) != len(vectors := self.vectors):
            texts = [sentence for message in self.messages for sentence in message.sentences]
            self._penalties = penalties = {
                row: HUB_PENALTY * hub + LENGTH_PENALTY * math.log((len(texts[row].encode()) + 16) / USUAL_BYTES)
                for row, hub in zip(vectors, hubness(list(vectors.values())), strict=True)
            }
        return penalties

    def search(self, turn: str, vectors: Sequence[bytes]) -> list[Hit]:
        """Those that stand out from the rest, the best first. `vectors` are the turn's, and then its questions'."""
        from fireside.chat.retrieval import ranking

        phrases = " OR ".join(f'"{each}"' for each in islice(dict.fromkeys(query_phrases(turn)), QUERY_PHRASES))
        with self._lock:
            by_words = dict(self._words.execute(_MATCHING, (phrases,))) if phrases else {}
        near: dict[int, float] = {}
        for vector in vectors:
            near = {row: score - WHOLE_TURN_PENALTY for row, score in near.items()}
            similarities, penalties = ranking.similarities(vector, self.vectors.items()), self.penalties()
            for row, similarity in similarities.items():
                if similarity >= LEAST_SIMILARITY:
                    near[row] = max(similarity - penalties[row], near.get(row, -math.inf))
        least = LEAST_WORDS_SHARE * max(by_words.values(), default=1)
        matching = {row: score for row, score in by_words.items() if score >= least or row in near}
        unembedded = not self.vectors.keys() >= set(ranking.surest(matching, 1))
        return [self._rows[row] for row in ranking.rank(near, matching, sure_by_words=unembedded)[:CANDIDATES]]
