"""Conversations, their drafts, and search."""

from typing import Annotated, Literal

from flask import Blueprint, Response, request
from msgspec import Meta
from msgspec.structs import asdict

from fireside.chat import rooms
from fireside.chat.commands import Command, ConversationChange, Fork, NewConversation
from fireside.chat.records import Access, Draft
from fireside.chat.store import conversations
from fireside.chat.store.search import search
from fireside.chat.updates import Watcher
from fireside.server.calls import answer, body, no_content, person, query, services

routes = Blueprint("conversations", __name__, url_prefix="/api")


class ListQuery(Command, frozen=True):
    trashed: bool = False
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    limit: Annotated[int, Meta(ge=1, le=2**31)] = 100


class SearchQuery(Command, frozen=True):
    q: Annotated[str, Meta(max_length=1000)]
    limit: Annotated[int, Meta(ge=1, le=200)] = 30


class Seat(Command, frozen=True):
    access: Literal["play", "read"]


@routes.get("/conversations")
def listed() -> Response:
    with services().database.read() as db:
        return answer(conversations.listed(db, person(), **asdict(query(ListQuery))))


@routes.post("/conversations")
def create() -> Response:
    return answer(services().shelf.create(person(), body(NewConversation)))


@routes.get("/conversations/<conversation>")
def show(conversation: str) -> Response:
    return answer(Watcher(services().database, services().replies, person(), conversation).stored_changes())


@routes.patch("/conversations/<conversation>")
def change(conversation: str) -> Response:
    return answer(services().shelf.change(person(), conversation, body(ConversationChange)))


@routes.delete("/conversations/<conversation>")
def delete(conversation: str) -> Response:
    services().shelf.delete([conversation])
    return no_content()


@routes.delete("/trash")
def empty_trash() -> Response:
    with services().database.read() as db:
        trashed = conversations.listed(db, person(), trashed=True)
    services().shelf.delete([listing.id for listing in trashed])
    return no_content()


@routes.post("/conversations/<conversation>/forks")
def fork(conversation: str) -> Response:
    return answer(services().shelf.fork(person(), conversation, body(Fork)))


@routes.get("/conversations/<conversation>/draft")
def show_draft(conversation: str) -> Response:
    with services().database.read() as db:
        draft = conversations.draft(db, person(), conversation)
    return answer(asdict(draft) | {"tokens": services().shelf.count_tokens(draft)})


@routes.put("/conversations/<conversation>/draft")
def save_draft(conversation: str) -> Response:
    draft = body(Draft)
    services().shelf.save_draft(person(), conversation, draft)
    return answer({"tokens": services().shelf.count_tokens(draft)})


@routes.get("/conversations/<conversation>/prompt")
def show_prompt(conversation: str) -> Response:
    return answer(services().shelf.exact_prompt(person(), conversation, request.args.get("speaker")))


@routes.put("/conversations/<conversation>/members/<member>")
def seat(conversation: str, member: str) -> Response:
    return _seat(conversation, member, body(Seat).access)


@routes.delete("/conversations/<conversation>/members/<member>")
def unseat(conversation: str, member: str) -> Response:
    return _seat(conversation, member, None)


@routes.post("/conversations/<conversation>/leave")
def leave(conversation: str) -> Response:
    return _seat(conversation, person(), None)


@routes.get("/search")
def find() -> Response:
    asked = query(SearchQuery)
    with services().database.read() as db:
        return answer(search(db, person(), asked.q, asked.limit))


def _seat(conversation: str, member: str, access: Access | None) -> Response:
    with services().database.write() as db:
        rooms.seat(db, conversation, member, access)
    return no_content()
