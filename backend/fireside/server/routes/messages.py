"""Messages and replies."""

from contextlib import nullcontext
from typing import Annotated

from msgspec import Meta

from fireside.chat.commands import Command, MessageChange, NewMessage, NewReply
from fireside.chat.generation import tokens
from fireside.chat.profile.remembering import remember_if_asked
from fireside.chat.records import Id, Message
from fireside.chat.store import conversations, messages, tree, witnesses
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("messages", "/api/conversations/<conversation>")


class PageQuery(Command, frozen=True):
    until: Id | None = None
    through: Id | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = messages.PAGE


@routes.on("GET /messages", Who.READER)
def page(db: Transaction, conversation: str, query: PageQuery) -> list[Message]:
    until = query.until or (query.through and tree.leaf_through(db, conversation, query.through))
    found = messages.page(db, conversation, until or conversations.state(db, conversation).leaf, query.limit)
    return witnesses.shown(db, person(), conversation, found)


@routes.on("POST /messages", Who.PLAYER)
def send(conversation: str, body: NewMessage) -> Message:
    with services().admission.reserved(person()) if body.reply else nullcontext():
        sent = services().turns.send(person(), conversation, body)
    if remember_if_asked(services().database, person(), conversation, sent):
        services().notifier.people_changed(person())
    return sent


@routes.on("PATCH /messages/<message>", Who.PLAYER)
def change(conversation: str, message: str, body: MessageChange) -> Message:
    return services().turns.change(person(), conversation, message, body)


@routes.on("POST /replies", Who.PLAYER)
def reply(conversation: str, body: NewReply) -> Message:
    with services().admission.reserved(person()):
        return services().turns.reply(person(), conversation, body)


@routes.on("POST /messages/<message>/continue", Who.PLAYER)
def resume(conversation: str, message: str) -> Message:
    with services().admission.reserved(person()):
        return services().turns.resume(person(), conversation, message)


@routes.on("GET /messages/<message>/tokens", Who.READER)
def show_tokens(db: Transaction, conversation: str, message: str) -> list[tokens.ShownToken]:
    content = messages.get(db, conversation, message).content
    return tokens.shown(messages.tokens(db, conversation, message), content)


@routes.on("POST /stop", Who.PLAYER)
def stop(conversation: str) -> None:
    services().replies.stop(conversation)
