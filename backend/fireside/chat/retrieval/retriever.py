"""Decides which attachments are searched instead of given whole, and which of their passages a reply gets."""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice, pairwise, zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from fireside.chat.prompt.builder import History
from fireside.chat.prompt.sources import excerpt, room_for_sources
from fireside.chat.records import Attachment, Passage, Source
from fireside.chat.retrieval.indexer import Indexer
from fireside.chat.retrieval.passages import sentence_spans, store_document
from fireside.chat.store import documents, messages
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.store.words import UNSPACED_RUN, query_words
from fireside.errors import ModelError
from fireside.worker.embedder import Embedder
from fireside.worker.remote import RemoteModel

WHOLE_SHARE = 0.75  # of the context, which one message's files may take
WHOLE_CHARACTERS = 100_000  # stands in for that while no model is loaded
QUERY_CHARACTERS, QUERY_PHRASES = 2000, 64
CANDIDATES = 64
WIDENED = 2  # the best hits come with the passages around them
WHOLE = 4  # of the hits after these only the nearest sentence is given, so that twice as many fit
FOLLOW_UP_EVERY = 4  # one hit in this many is for the last two questions together, since "And when?" finds nothing


class Hit(NamedTuple):
    document: str
    start: int  # of a passage
    sentence: int | None = None  # its nearest by meaning, if that is why it was found


class Retriever:
    def __init__(self, database: Database, embedder: Embedder, indexer: Indexer) -> None:
        self._database, self._embedder, self._indexer = database, embedder, indexer

    def fit(self, person: str, attachments: Sequence[Attachment], model: RemoteModel | None) -> tuple[Attachment, ...]:
        """With the longest stored as documents, until the rest can be given whole."""
        fitted = [replace(each, text="") if each.document else each for each in attachments]
        room = int(model.info.context * WHOLE_SHARE) if model else WHOLE_CHARACTERS
        sizes = [model.tokenizer.count(each.text, room) if model else len(each.text) for each in fitted]
        while sum(sizes) > room:
            longest = sizes.index(max(sizes))
            with self._database.write() as db:
                fitted[longest], sizes[longest] = store_document(db, person, fitted[longest]), 0
            self._indexer.wake()
        return tuple(fitted)

    def sources(self, history: History, stopping: threading.Event) -> tuple[Source, ...]:
        """For the reply to `history`, the best first. It waits until the documents are indexed."""
        self._indexer.wake()
        while self._indexer.status(history.documents).working:
            if stopping.wait(0.2):
                return ()
        hits = self.search(history.documents, *self._last_questions(history))
        room, tokenizer = room_for_sources(history), history.model.tokenizer
        found: list[Source] = []
        with self._database.read() as db:
            for hit in hits:
                for run in _runs(db, hit, found):
                    id, start, end = hit.document, run[0].start, run[-1].end
                    source = Source(id, history.documents[id], run[0].place, start, end)
                    if any(each.document == id and each.start < end and start < each.end for each in found):
                        break
                    if (size := tokenizer.count(excerpt(db, len(found) + 1, source), room)) <= room:
                        found.append(source)
                        room -= size
                        break
                else:
                    if found:
                        break
        return tuple(found)

    def search(self, ids: Collection[str], question: str = "", earlier: str = "") -> list[Hit]:
        """The best first. With nothing to go by, they are the documents' first passages."""
        hits = self._ranked(ids, question)
        for index, hit in enumerate(self._ranked(ids, f"{earlier}\n{question}") if earlier else (), 1):
            hits.insert(index * FOLLOW_UP_EVERY - 2, hit)
        if not hits:
            with self._database.read() as db:
                openings = [[Hit(id, each.start) for each in documents.passages(db, id, 0, 10_000)] for id in ids]
            hits = list(filter(None, chain(*zip_longest(*reversed(openings)))))
        return hits[:CANDIDATES]

    def _ranked(self, ids: Collection[str], query: str) -> list[Hit]:
        from fireside.chat.retrieval import ranking  # NumPy takes memory that most servers never need

        if not query.strip():
            return []
        vector = None
        if self._indexer.status(ids).embedded:
            with suppress(ModelError):  # the words are still there to go by
                (vector,) = self._embedder.embed([query], "query").vectors
        with self._database.read() as db:
            by_words = documents.matching(
                db, ids, list(islice(dict.fromkeys(query_phrases(query)), QUERY_PHRASES)), 256
            )
            nearest = ranking.nearest(vector, documents.vectors(db, ids, self._embedder.model)) if vector else {}
        ranked = ranking.rank({key: score for key, (score, _) in nearest.items()}, by_words)[:CANDIDATES]
        narrowed = nearest.keys() - ranking.surest(by_words)
        return [Hit(*key, nearest[key][1] if key in narrowed else None) for key in ranked]

    def _last_questions(self, history: History) -> list[str]:
        """The latest first, without their files."""
        ids = dict.fromkeys(turn.id for turn in reversed(history.turns) if turn.id)
        with self._database.read() as db:
            said = (messages.get(db, history.state.id, id) for id in ids)
            return list(islice((each.content[-QUERY_CHARACTERS:] for each in said if each.role == "user"), 2))


def _runs(db: Transaction, hit: Hit, found: Sequence[Source]) -> Iterator[list[Passage]]:
    """The ways to give a hit, the widest first. There are none if its document has been deleted meanwhile."""
    for passage in documents.passages(db, hit.document, hit.start, hit.start + 1):
        if len(found) < WIDENED:
            taken = [range(each.start, each.end) for each in found if each.document == hit.document]
            around = documents.passages(db, hit.document, hit.start - 1, passage.end + 1)
            free = [each for each in around if each == passage or all(each.start not in r for r in taken)]
            yield [each for each in free if each.place == passage.place]
        if len(found) < WHOLE or hit.sentence is None:
            yield [passage]
        else:
            start, end = sentence_spans(passage.text)[hit.sentence]
            yield [Passage(passage.start + start, passage.place, passage.text[start:end])]


def query_phrases(query: str) -> Iterator[str]:
    """Each term, such as `X-4471`, as a phrase and as its words. Scripts without spaces give pairs of characters."""
    for term in query.split():
        for is_unspaced, run in groupby(query_words(term), key=lambda word: bool(UNSPACED_RUN.match(word))):
            words = list(run)
            yield from map(" ".join, pairwise(words) if is_unspaced and words[1:] else [words])
            if not is_unspaced and words[1:]:
                yield from (word for word in words if len(word) > 2)
