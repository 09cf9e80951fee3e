"""What replies are written with. Roleplay arrives here, as a prompt builder and a speaker policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from fireside.chat.generation import audiences
from fireside.chat.memory.recall import Recaller
from fireside.chat.models.choosing import Models
from fireside.chat.prompt.builder import History, Prompt
from fireside.chat.records import NARRATOR, Audience, Message, View
from fireside.chat.retrieval.retriever import Retriever
from fireside.chat.store import conversations
from fireside.chat.store.conversations import State
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.tools.toolbox import Toolbox
from fireside.engine_api.messages import Usage
from fireside.engine_api.settings import Sampling
from fireside.text.pipeline import Output
from fireside.worker.remote import RemoteModel

Generate = Callable[[Prompt, Sampling, str], Output]  # an answer that fits a Lark expression, with no reasoning


class Round(NamedTuple):
    """Turns that follow one another. With no set number of `turns`, the speaker policy says when they end."""

    turns: int | None = 1
    taken: int = 0


class SpeakerPolicy(Protocol):
    def prepare_message(
        self, db: Transaction, person: str, conversation: str, message: Message, speaker: str | None
    ) -> Message:
        """A message that a person has written, under its speaker's name."""

    def answers_unasked(self, state: State, audience: Audience) -> bool: ...

    def listeners(self, state: State, audience: Audience) -> list[str]:
        """The characters of that audience who may speak unasked."""

    def sampling_of(self, db: Transaction, state: State, reply: Message) -> dict[str, Any]:
        """The fields of `Sampling` that its speaker has in place of the conversation's."""

    def assign(
        self, db: Transaction, person: str, state: State, reply: Message, speaker: str | None, replaced: Message | None
    ) -> Message:
        """The reply under its speaker's name, or unchanged if that is left to `choose`."""

    def choose(
        self, history: History, round: Round, reply: Message, generate: Generate
    ) -> tuple[Message, Usage | None] | None:
        """The reply under the next speaker's name, and what choosing took. None if the round is over."""


@dataclass(frozen=True)
class ChatContext:
    database: Database
    models: Models
    prompt_builder: Callable[[Database, History, str], History]  # as one person's request sees the stored history
    speakers: SpeakerPolicy
    toolbox: Toolbox
    retriever: Retriever
    recaller: Recaller

    def state(self, conversation: str) -> State:
        with self.database.read() as db:
            return conversations.state(db, conversation)

    def history(
        self, model: RemoteModel, conversation: str, person: str, below: str | None = None, view: View = (NARRATOR,)
    ) -> History:
        return self.prompt_builder(self.database, History.load(self.database, model, conversation, below, view), person)

    def view_of(self, conversation: str, person: str, reply: Message) -> View:
        """Its speaker is chosen in the view of one who may be it, so that choosing needs no prefix of its own."""
        with self.database.read() as db:
            listeners = (
                [] if reply.name else self.speakers.listeners(conversations.state(db, conversation), reply.audience)
            )
        return (listeners[0],) if listeners else audiences.view_of(reply, person)

    def views(self, conversation: str) -> list[View]:
        """Those from which the next reply may be written, the likeliest first. Each has a window to keep ready."""
        with self.database.read() as db:
            state = conversations.state(db, conversation)
            witnesses = self.speakers.listeners(state, Audience(absent=state.away)) or [NARRATOR]
            distinct = {conversations.state(db, conversation, (each,)).view: (each,) for each in reversed(witnesses)}
        return list(reversed(distinct.values()))
