"""The web process's end of the embedding model."""

from collections.abc import Iterator, Sequence

from fireside.worker.on_demand import OnDemand
from fireside.worker.protocol import Embed, Embedded, EmbeddingRole

DEFAULT_EMBEDDING_MODEL = "ibm-granite/granite-embedding-97m-multilingual-r2"
TURN_CHARACTERS = 32_000  # callers take turns, so that a question does not wait for a whole book


class Embedder(OnDemand):
    def __init__(self, model: str | None) -> None:
        super().__init__("fireside.worker.embedding_host", "embedding model", model)

    def embed(self, texts: Sequence[str], role: EmbeddingRole | None = None) -> Embedded:
        """Blocks. Raises ModelError if the model cannot be had, and OptionError for a text that is too long."""
        assert self.model
        parts = [self.ask(Embed(self.model, turn, role)).result() for turn in _turns(texts)]
        return Embedded([vector for part in parts for vector in part.vectors], sum(part.tokens for part in parts))


def _turns(texts: Sequence[str]) -> Iterator[list[str]]:
    turn, room = [], TURN_CHARACTERS
    for index, text in enumerate(texts, 1):
        turn.append(text)
        if (room := room - len(text)) <= 0 or index == len(texts):
            yield turn
            turn, room = [], TURN_CHARACTERS
