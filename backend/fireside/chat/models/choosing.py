"""Which model answers a conversation or a request."""

import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

import msgspec

from fireside.chat.errors import ConflictError
from fireside.chat.models.on_disk import ModelsOnDisk
from fireside.chat.models.saved import SavedModels
from fireside.chat.store import managed, models, people
from fireside.chat.store.conversations import State
from fireside.chat.store.database import Database
from fireside.worker.choice import Choice
from fireside.worker.remote import RemoteModel
from fireside.worker.supervisor import Supervisor
from fireside.worker.switching import Asker

if TYPE_CHECKING:
    from fireside.loader.catalog import LocalModel


class NamedModel(msgspec.Struct, frozen=True):
    name: str  # as requests and conversations give it
    model: str  # the id or path that loads it


class Models:
    """A Choice of None stands for the current model, whichever that is by the time the reply begins."""

    def __init__(self, database: Database, supervisor: Supervisor, saved: SavedModels, on_disk: ModelsOnDisk) -> None:
        self._database, self._supervisor, self._saved, self._on_disk = database, supervisor, saved, on_disk
        self.forget = supervisor.forget

    def permitted(self, person: str) -> set[str] | None:
        """The ids of the models that the person may use, or None for all. Nothing else decides that."""
        with self._database.read() as db:
            if people.is_administrator(db, person):
                return None
            if people.is_managed(db, person):
                return models.named_for(db, person) or self._current()
            return self._current() | models.granted(db, person)

    def usable(self, person: str) -> list[NamedModel]:
        """The first answers whatever names none."""
        return self._among(self.permitted(person))

    def find(self, name: str | None) -> NamedModel | None:
        """By its name, its id, or its name without the publisher, in any case."""
        if not name:
            return None
        seen = self._on_disk.last_seen
        is_seen = any(each.name == name and not each.problem for each in seen)
        return _closest(name, self._named(seen if is_seen else self._on_disk.listed()))

    def may_use(self, person: str, model: NamedModel) -> bool:
        permitted = self.permitted(person)
        return permitted is None or model.model in permitted

    def choose(self, person: str, name: str | None) -> Choice | None:
        """A name that matches nothing that they may use counts as none. Raises ConflictError if there is no model."""
        return self._choose(self.permitted(person), name)

    def known(self, choice: Choice | None) -> RemoteModel | None:
        """For its tokenizer, formats and sizes, if it has been loaded in this run. To generate, hold it."""
        state = self._supervisor.state
        if not choice:
            return state.model
        return found.model if (found := state.models.get(choice.model)) else None

    def peek(self, person: str) -> RemoteModel | None:
        """As `known`, of the model that answers the person where none is named."""
        with suppress(ConflictError):
            return self.known(self.choose(person, None))
        return None

    def of(self, state: State) -> RemoteModel | None:
        with suppress(ConflictError):
            return self.known(self.require(state))
        return None

    def require(self, state: State) -> Choice | None:
        """One that its owner may use, and each managed account in it, unless it is an administrator's.

        Raises ConflictError unless some model will answer in the conversation.
        """
        if permitted := self.permitted(state.owner):
            with self._database.read() as db:
                others = managed.members(db, state.id)
            permitted = permitted.intersection(*(self.permitted(each) or () for each in others))
        return self._choose(permitted, state.settings.model)

    def hold(self, state: State, give_up: threading.Event) -> AbstractContextManager[RemoteModel | None]:
        """For a reply: the conversation's model, loaded if need be. No switch takes it away until the block ends."""
        return self._hold(state, Asker.PERSON, give_up)

    def borrow(self, state: State) -> AbstractContextManager[RemoteModel | None]:
        """For a job between turns, which is not worth a load. A switch ends the job as if the engine had died."""
        return self._hold(state, Asker.BACKGROUND, None)

    def error(self) -> str | None:
        """Why there is no current model, if it has failed."""
        return self._supervisor.state.error

    def _hold(
        self, state: State, asker: Asker, give_up: threading.Event | None
    ) -> AbstractContextManager[RemoteModel | None]:
        with suppress(ConflictError):
            return self._supervisor.hold(self.require(state), asker, give_up)
        return nullcontext()

    def _choose(self, permitted: set[str] | None, name: str | None) -> Choice | None:
        if (found := self.find(name)) and (permitted is None or found.model in permitted):
            return self._choice(found.model)
        if not (current := self._current()):
            raise ConflictError("No model is loaded. Choose one under Models.")
        if permitted is None or current <= permitted:
            return None
        if not (usable := self._among(permitted)):
            raise ConflictError("None of the models that may be used here is on this computer. Ask an administrator.")
        return self._choice(usable[0].model)

    def _among(self, permitted: set[str] | None) -> list[NamedModel]:
        return [each for each in self._named(self._on_disk.listed()) if permitted is None or each.model in permitted]

    def _current(self) -> set[str]:
        """Two during a switch."""
        state = self._supervisor.state
        return {choice.model for choice in (state.choice, state.working) if choice}

    def _choice(self, model: str) -> Choice:
        wanted = self._supervisor.state.choice
        return wanted if wanted and wanted.model == model else self._saved.choice(model)

    def _named(self, on_disk: Iterable["LocalModel"]) -> list[NamedModel]:
        """The current one first. It need not be on this computer: it may be downloading, or on a cluster."""
        names = {each.model: each.name for each in on_disk if not each.problem}
        if choice := self._supervisor.state.choice:
            known = self.known(choice)
            names = {choice.model: known.info.name if known else choice.model} | names
        return [NamedModel(name, model) for model, name in names.items()]


def _closest(name: str, among: list[NamedModel]) -> NamedModel | None:
    exact = (each for each in among if name in (each.name, each.model))
    folded = name.casefold()
    loose = (each for each in among if folded in (each.name.casefold(), each.name.rpartition("/")[2].casefold()))
    return next(exact, None) or next(loose, None)
