"""Long documents: how far each is indexed, and its passages."""

from typing import Annotated

from msgspec import Meta

from fireside.chat.commands import Command
from fireside.chat.records import Count, Id, Passage
from fireside.chat.retrieval.indexer import IndexStatus
from fireside.chat.store import documents
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("documents", "/api/documents/<document>")


class Stretch(Command, frozen=True):
    conversation: Id | None = None  # the temporary chat that holds it
    start: Count = 0
    characters: Annotated[int, Meta(ge=1, le=100_000)] = 50_000


@routes.on("GET /index", Who.PERSON)
def show_index(document: str) -> IndexStatus:
    return services().indexer.status([document])


@routes.on("GET /passages", Who.PERSON)
def list_passages(db: Transaction, document: str, query: Stretch) -> list[Passage]:
    return documents.passages(db, document, query.start, query.start + query.characters)
