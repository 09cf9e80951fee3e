"""A conversation's chapters and pinned facts."""

from fireside.chat.commands import Command
from fireside.chat.memory.panel import EntryChange, NewFact, Panel
from fireside.chat.records import Id
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("memory", "/api/conversations/<conversation>")

_EDITOR = Who.OWNER | Who.UNMANAGED


class Whose(Command, frozen=True):
    speaker: Id | None = None  # by default whoever is likeliest to speak next


@routes.on("GET /memory", Who.READER)
def show(conversation: str, query: Whose) -> Panel:
    return services().memory.show(person(), conversation, query.speaker)


@routes.on("POST /memory", _EDITOR)
def pin(conversation: str, body: NewFact) -> None:
    services().memory.pin(person(), conversation, body)


@routes.on("PATCH /memory/<id>", _EDITOR)
def change(conversation: str, id: str, query: Whose, body: EntryChange) -> None:
    services().memory.change(person(), conversation, query.speaker, id, body)


@routes.on("DELETE /memory/<id>", _EDITOR)
def delete(conversation: str, id: str, query: Whose) -> None:
    services().memory.delete(person(), conversation, query.speaker, id)


@routes.on("POST /memory/<id>/rewrite", _EDITOR)
def rewrite(conversation: str, id: str, query: Whose) -> None:
    services().memory.rewrite(person(), conversation, query.speaker, id)
