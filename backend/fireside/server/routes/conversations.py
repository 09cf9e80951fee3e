"""Conversations, their drafts, and search."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from fireside.chat.commands import BulkChange, Command, ConversationChange, Fork, NewConversation
from fireside.chat.conversations.updates import Update, Watcher
from fireside.chat.generation import rooms
from fireside.chat.records import Access, Conversation, Draft, Id, Listing, Name, Settings
from fireside.chat.roleplay.prompt_view import ExactPrompt
from fireside.chat.store import backups, conversations, trash
from fireside.chat.store.search import Filters, Hit, search
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import person, services
from fireside.server.errors import ForbiddenError
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("conversations", "/api")


class ListQuery(Command, frozen=True):
    trashed: bool = False
    archived: bool | None = None
    project: Name | None = None  # empty for those in none
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    limit: Annotated[int, Meta(ge=1, le=2**31)] = 100


class SearchQuery(Filters, frozen=True, kw_only=True):
    q: Annotated[str, Meta(max_length=1000)]
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 30


class PromptQuery(Command, frozen=True):
    speaker: Id | None = None
    message: Id | None = None


class NewTemporary(Command, frozen=True):
    settings: Settings | None = None


class Membership(Command, frozen=True):
    access: Literal["play", "read"]
    late: bool = False  # a new member is not shown what was said before


class Trash(Struct):
    deleted_messages: int
    backed_up_until: float | None
    manual_backups: int


class DraftChange(Draft, frozen=True):
    base: str | None = None  # the version that the change began from; without it, the change overwrites any


class DraftSaved(Struct):
    tokens: int | None
    version: str


class SavedDraft(Draft, frozen=True, kw_only=True):
    tokens: int | None
    version: str


@routes.on("GET /conversations", Who.PERSON)
def listed(db: Transaction, query: ListQuery) -> list[Listing]:
    return conversations.listed(db, person(), **asdict(query))


@routes.on("POST /conversations", Who.PERSON)
def create(body: NewConversation) -> Conversation:
    return services().conversations.create(person(), body)


@routes.on("PATCH /conversations", Who.PERSON)
def change_many(body: BulkChange) -> None:
    with services().database.read() as db:
        held = {conversations.access(db, person(), id) for id in body.ids}
    if body.trashed is not None and held - {"own"}:
        raise ForbiddenError("Only its owner can move a conversation to the trash. Leave the others' out.")
    services().conversations.change_many(person(), body)


@routes.on("POST /temporary-chats", Who.PERSON)
def begin_temporary(body: NewTemporary) -> Conversation:
    id = services().begin_temporary(person(), body.settings)
    with services().holding(person(), id).database.read() as db:
        return conversations.get(db, person(), id)


@routes.on("GET /conversations/<conversation>", Who.READER)
def show(conversation: str) -> Update:
    return Watcher(services().database, services().replies, person(), conversation).stored_changes()


@routes.on("PATCH /conversations/<conversation>", Who.READER)
def change(conversation: str, body: ConversationChange) -> Conversation:
    changed = services().conversations.change(person(), conversation, body)
    if body.away:
        services().turns.answer_round(conversation)
    return changed


@routes.on("DELETE /conversations/<conversation>", Who.OWNER)
def delete(conversation: str) -> None:
    if services() is services().stored:
        services().conversations.delete(conversation)
    else:
        services().temporary.end(conversation)


@routes.on("GET /trash", Who.PERSON)
def show_trash(db: Transaction) -> Trash:
    return Trash(trash.count_messages(db, person()), *backups.retention(services().database.folder))


@routes.on("DELETE /trash", Who.PERSON)
def empty_trash() -> None:
    services().conversations.empty_trash(person())


@routes.on("POST /conversations/<conversation>/forks", Who.READER)
def fork(conversation: str, body: Fork) -> Conversation:
    return services().conversations.fork(person(), conversation, body)


@routes.on("GET /conversations/<conversation>/draft", Who.READER)
def show_draft(conversation: str) -> SavedDraft:
    with services().database.read() as db:
        draft = conversations.draft(db, person(), conversation)
    return SavedDraft(
        **asdict(draft),
        tokens=services().conversations.count_tokens(person(), draft, conversation),
        version=draft.digest(),
    )


@routes.on("PUT /conversations/<conversation>/draft", Who.PLAYER)
def save_draft(conversation: str, body: DraftChange) -> DraftSaved:
    draft = Draft(body.content, body.attachments)
    services().conversations.save_draft(person(), conversation, draft, body.base)
    return DraftSaved(services().conversations.count_tokens(person(), draft, conversation), draft.digest())


@routes.on("GET /conversations/<conversation>/prompt", Who.OWNER)
def show_prompt(conversation: str, query: PromptQuery) -> ExactPrompt:
    return services().conversations.exact_prompt(person(), conversation, query.speaker, query.message)


@routes.on("PUT /conversations/<conversation>/members/<member>", Who.OWNER)
def set_member(conversation: str, member: str, body: Membership) -> None:
    _set_access(conversation, member, body.access, late=body.late)


@routes.on("DELETE /conversations/<conversation>/members/<member>", Who.OWNER)
def remove_member(conversation: str, member: str) -> None:
    _set_access(conversation, member, None)


@routes.on("POST /conversations/<conversation>/leave", Who.READER)
def leave(conversation: str) -> None:
    _set_access(conversation, person(), None)


@routes.on("GET /search", Who.PERSON)
def find(query: SearchQuery) -> list[Hit]:
    return search(services().database, person(), query.q, query.offset, query.limit, query)


def _set_access(conversation: str, member: str, access: Access | None, *, late: bool = False) -> None:
    with services().database.write() as db:
        has_lost_player = rooms.set_access(db, conversation, member, access, late=late)
    if has_lost_player:
        services().turns.answer_round(conversation)
