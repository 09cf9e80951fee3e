"""Embeds the stored passages that have no vectors. All its progress is in the database, so a restart loses none."""

import logging
import threading
from collections.abc import Collection
from itertools import islice

import msgspec

from fireside.chat.errors import OWN_FAULT
from fireside.chat.retrieval.passages import sentences
from fireside.chat.store import documents
from fireside.chat.store.database import Database
from fireside.errors import FiresideError
from fireside.progress import Progress
from fireside.worker.embedder import Embedder

log = logging.getLogger(__name__)

PASSAGES_PER_COMMIT = 80


class IndexStatus(msgspec.Struct, frozen=True):
    passages: int
    embedded: int
    working: bool
    download: Progress | None  # of the embedding model
    problem: str | None  # why it is searched by words alone


class Indexer:
    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database, self._embedder = database, embedder
        self._problem: str | None = None
        self._lock = threading.Lock()
        self._is_due = self._is_running = False
        self.wake()

    def wake(self) -> None:
        """There may be new passages. After a failure, this also tries again."""
        with self._lock:
            self._is_due = True
            if self._embedder.model and not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, args=(self._embedder.model,), name="indexer", daemon=True).start()

    def status(self, ids: Collection[str]) -> IndexStatus:
        problem = self._problem
        with self._database.read() as db:
            embedded, passages = documents.count_embedded(db, ids, self._embedder.model)
        is_pending = embedded < passages and bool(self._embedder.model)
        working = is_pending and not problem
        return IndexStatus(passages, embedded, working, self._embedder.download, problem if is_pending else None)

    def _goes_on(self) -> bool:
        """The thread ends when its work does, so that none outlives a temporary chat."""
        with self._lock:
            self._is_running, self._is_due = self._is_due, False
            return self._is_running

    def _run(self, model: str) -> None:
        while self._goes_on():
            try:
                while self._embed_some(model):
                    self._problem = None
                self._problem = None
            except FiresideError as error:
                self._problem = str(error)
            except Exception:
                log.exception("Indexing a document failed")
                self._problem = OWN_FAULT

    def _embed_some(self, model: str) -> bool:
        with self._database.read() as db:
            pending = documents.next_unembedded(db, model, PASSAGES_PER_COMMIT)
        if not pending:
            return False
        from fireside.chat.retrieval.ranking import pack  # NumPy takes memory that most servers never need

        parts = {passage.start: sentences(passage.text) for passage in pending.passages}
        vectors = iter(self._embedder.embed([each for part in parts.values() for each in part], "document").vectors)
        packed = [(start, pack(islice(vectors, len(part)))) for start, part in parts.items()]
        with self._database.write() as db:
            documents.save_vectors(db, pending.document, model, packed)
        return True
