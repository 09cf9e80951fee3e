"""The web process's end of the embedding model, whose process starts on first use and ends when it is idle."""

import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from fireside.errors import ContextLengthError, ModelError
from fireside.progress import Progress
from fireside.worker.child import Child
from fireside.worker.protocol import Embed, Embedded, EmbeddingRole, Progressed, Refused, TooLong

DEFAULT_EMBEDDING_MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"
IDLE_SECONDS = 600
TURN_CHARACTERS = 32_000  # callers take turns, so that a question does not wait for a whole book


class Embedder:
    def __init__(self, model: str | None) -> None:
        self.model = model
        self.download: Progress | None = None
        self._requests: queue.SimpleQueue[tuple[Embed, Future[Embedded]]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="embedder", daemon=True).start()

    def embed(self, texts: Sequence[str], role: EmbeddingRole | None = None) -> Embedded:
        """Blocks. Raises ModelError if the model cannot be had."""
        assert self.model
        parts = []
        for turn in _turns(texts):
            answer = Future[Embedded]()
            self._requests.put((Embed(self.model, turn, role), answer))
            parts.append(answer.result())
        return Embedded([vector for part in parts for vector in part.vectors], sum(part.tokens for part in parts))

    def _run(self) -> None:
        while True:
            command, answer = self._requests.get()
            try:
                self._serve(Child(command), command, answer)
            except OSError as error:
                answer.set_exception(ModelError(f"The embedding model's process cannot start ({error})."))

    def _serve(self, child: Child, command: Embed, answer: Future[Embedded]) -> None:
        """Until the child has exited."""
        first = answer
        for report in child.reports():
            self.download = report.progress if isinstance(report, Progressed) else None
            match report:
                case Progressed():
                    continue
                case Refused(message):
                    answer.set_exception(ModelError(message))
                    child.stop()
                    continue
                case TooLong(message):
                    answer.set_exception(ContextLengthError(message))
                case Embedded():
                    answer.set_result(report)
            try:
                command, answer = self._requests.get(timeout=IDLE_SECONDS)
                child.send(command)
            except queue.Empty:
                child.stop()
        self.download = None
        if not first.done():
            first.set_exception(ModelError(f"The embedding model's process {child.exit_reason()}. Try again."))
        elif not answer.done():  # it may have died while idle, so a new one tries once
            self._requests.put((command, answer))


def _turns(texts: Sequence[str]) -> Iterator[list[str]]:
    turn, room = [], TURN_CHARACTERS
    for index, text in enumerate(texts, 1):
        turn.append(text)
        if (room := room - len(text)) <= 0 or index == len(texts):
            yield turn
            turn, room = [], TURN_CHARACTERS
