"""Finds what was said long ago that bears on the present turn."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from cachetools import LRUCache

from fireside.chat.memory.index import Hit, Index, Indexed
from fireside.chat.memory.query import Query, query_for
from fireside.chat.memory.quoting import HEADING, QUOTE_OVERHEAD
from fireside.chat.prompt.builder import History
from fireside.chat.records import Recalled
from fireside.chat.store import memory
from fireside.chat.store.database import Database
from fireside.errors import ContextLengthError, FiresideError, ModelError
from fireside.worker.embedder import Embedder

log = logging.getLogger(__name__)

INDEXES_KEPT = 8
SEARCHED_MESSAGES = 10_000  # the latest of those dropped
QUERY_SECONDS = 1.5  # a reply goes by words alone, rather than wait for the embedding model to start
RETRY_SECONDS = 600  # after that model could not be had
MESSAGES_PER_COMMIT = 12
MOST_QUOTES = 12


class Recaller:
    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database, self._embedder = database, embedder
        self._lock = threading.Lock()
        self._indexes = LRUCache[tuple[str, int, Hashable], Index](INDEXES_KEPT)
        self._to_embed: dict[Index, str] = {}  # with its conversation. A thread runs while there are any
        self._retry_at = 0.0
        self._query_vectors = lru_cache(8)(self._embed_soon)  # a draft's serve again when it is sent

    def prepare(self, history: History, start: int, is_busy: Callable[[], bool]) -> None:
        """Index what lies above depth `start`, and embed it whenever no reply is open."""
        assert history.memory
        index = self._index(history, start)
        if index.vectors and self._may_embed and (query := query_for(history.memory.branch, None)).turn:
            self._query_vectors(query)  # which starts the embedding model, ahead of the next turn
        if not index.lacking_vectors():
            index.penalties()
        elif self._may_embed:
            with self._lock:
                if not self._to_embed:
                    threading.Thread(target=self._embed_all, args=(is_busy,), name="recall", daemon=True).start()
                self._to_embed[index] = history.state.id

    def find(self, history: History, start: int, draft: str | None = None) -> tuple[Recalled, ...]:
        """For the reply to `history`, or to a `draft` after it, in a window that begins at depth `start`."""
        if not (history.memory and start and (query := query_for(history.memory.branch, draft)).turn):
            return ()
        index, vectors = self._index(history, start), []
        if index.vectors and self._may_embed:
            with suppress(TimeoutError, FiresideError):
                vectors = self._query_vectors(query).result(QUERY_SECONDS)
        depths = [each.depth for each in history.memory.branch.messages[_searched(history, start)]]
        found = _within_room(history, index.messages, index.search(query.turn, vectors))
        return tuple(Recalled(depths[position], each.start, each.stop) for position, each in found)

    @property
    def _may_embed(self) -> bool:
        return bool(self._embedder.model) and time.monotonic() >= self._retry_at

    def _index(self, history: History, start: int) -> Index:
        """Views and branches with the same past share one."""
        assert history.memory
        messages = history.memory.branch.messages[_searched(history, start)]
        key = history.state.id, messages[-1].witnessed if messages else 0, history.rewriting
        with self._lock:
            index = self._indexes.get(key)
        if not index:
            index = Index(messages, history.as_given(messages), self._embedder.model)
            with self._database.read() as db:
                index.take_vectors(memory.vectors(db, history.state.id))
        with self._lock:
            return self._indexes.setdefault(key, index)

    def _embed_soon(self, query: Query) -> Future[list[bytes]]:
        def run() -> None:
            try:
                vectors.set_result(self._embedder.embed([*filter(None, query)], "query").vectors)
            except FiresideError as error:
                self._give_up(error)
                vectors.set_exception(error)

        vectors = Future[list[bytes]]()
        threading.Thread(target=run, name="recall", daemon=True).start()
        return vectors

    def _give_up(self, error: FiresideError) -> None:
        self._retry_at = time.monotonic() + RETRY_SECONDS
        log.warning("Old messages are recalled by their words alone. %s", error)

    def _embed_all(self, is_busy: Callable[[], bool]) -> None:
        while True:
            with self._lock:
                index, conversation = next(iter(self._to_embed.items()))
            try:
                while self._may_embed and (lacking := index.lacking_vectors()):
                    if is_busy():
                        time.sleep(0.2)
                    else:
                        self._embed(conversation, lacking[-MESSAGES_PER_COMMIT:], index)
                index.penalties()
            except (ModelError, ContextLengthError) as error:
                self._give_up(error)
            except FiresideError:  # such as a full disk, or the conversation's end
                pass
            except Exception:
                log.exception("Embedding old messages failed")
            with self._lock:
                del self._to_embed[index]
                if not self._to_embed:
                    return

    def _embed(self, conversation: str, messages: Sequence[Indexed], index: Index) -> None:
        from fireside.chat.retrieval.ranking import pack  # NumPy takes memory that most servers never need

        texts = [sentence for message in messages for sentence in message.sentences]
        vectors = iter(self._embedder.embed(texts, "document").vectors)
        packed = {(each.digest, each.made_from): pack(islice(vectors, len(each.sentences))) for each in messages}
        with self._database.write() as db:
            memory.save_vectors(db, conversation, packed)
        with self._lock:
            others = [self._indexes[key] for key in self._indexes if key[0] == conversation]
        for each in {index, *others}:
            each.take_vectors(packed)


def _searched(history: History, start: int) -> slice:
    assert history.memory
    dropped = history.memory.branch.position(start)
    return slice(max(dropped - SEARCHED_MESSAGES, 0), dropped)


def _within_room(history: History, messages: Sequence[Indexed], hits: Sequence[Hit]) -> list[tuple[int, range]]:
    """Runs of sentences with the positions of their messages, the best first. Words said twice are given once.

    Each hit is one sentence at first. What room is left goes to their neighbours, which say who "she" is.
    """
    room = history.recall_room - history.count(HEADING) - 2 * QUOTE_OVERHEAD
    given: set[str] = set()

    def take(position: int, number: int, overhead: int = 0) -> bool:
        nonlocal room
        for text in messages[position].sentences[number : number + 1]:
            if text not in given and (size := history.count(text) + overhead) <= room:
                room -= size
                given.add(text)
                return True
        return False

    taken = list(islice((hit for hit in hits if take(*hit, QUOTE_OVERHEAD)), MOST_QUOTES))
    return [
        (position, range(number - take(position, number - 1), number + 1 + take(position, number + 1)))
        for position, number in taken
    ]
