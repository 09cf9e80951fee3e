"""Messages and replies."""

from contextlib import nullcontext
from typing import Annotated

from flask import Blueprint, Response
from msgspec import Meta

from fireside.chat import tokens
from fireside.chat.commands import Command, MessageChange, NewMessage, NewReply
from fireside.chat.records import Id
from fireside.chat.store import conversations, messages
from fireside.server.calls import answer, body, no_content, person, query, services

routes = Blueprint("messages", __name__, url_prefix="/api/conversations/<conversation>")


class PageQuery(Command, frozen=True):
    until: Id | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = messages.PAGE


@routes.get("/messages")
def page(conversation: str) -> Response:
    asked = query(PageQuery)
    with services().database.read() as db:
        return answer(
            messages.page(db, conversation, asked.until or conversations.state(db, conversation).leaf, asked.limit)
        )


@routes.post("/messages")
def send(conversation: str) -> Response:
    new = body(NewMessage)
    with services().admission.holding_place(person()) if new.reply else nullcontext():
        return answer(services().turns.send(person(), conversation, new))


@routes.patch("/messages/<message>")
def change(conversation: str, message: str) -> Response:
    return answer(services().turns.change(person(), conversation, message, body(MessageChange)))


@routes.post("/replies")
def reply(conversation: str) -> Response:
    with services().admission.holding_place(person()):
        return answer(services().turns.reply(person(), conversation, body(NewReply)))


@routes.post("/messages/<message>/continue")
def resume(conversation: str, message: str) -> Response:
    with services().admission.holding_place(person()):
        return answer(services().turns.resume(person(), conversation, message))


@routes.get("/messages/<message>/tokens")
def show_tokens(conversation: str, message: str) -> Response:
    with services().database.read() as db:
        content = messages.get(db, conversation, message).content
        return answer(tokens.shown(messages.tokens(db, conversation, message), content))


@routes.post("/stop")
def stop(conversation: str) -> Response:
    services().replies.stop(conversation)
    return no_content()
