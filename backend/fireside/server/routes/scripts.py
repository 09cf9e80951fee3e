"""Regex scripts: a person's own, and what those of a scene make of its messages."""

from typing import Annotated

from msgspec import Meta

from fireside.chat.commands import Command
from fireside.chat.records import Script, Scripts, as_witness
from fireside.chat.roleplay import scripting
from fireside.chat.roleplay.cast import LoadedScene
from fireside.chat.roleplay.scripting import Display, ShownText
from fireside.chat.store import conversations
from fireside.chat.store import scripts as rows
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("scripts", "/api")


class ScriptsBody(Command, frozen=True):
    scripts: Scripts


class DisplayBody(Command, frozen=True):
    texts: Annotated[list[ShownText], Meta(max_length=200)]


@routes.on("GET /scripts", Who.PERSON)
def listed(db: Transaction) -> list[Script]:
    return rows.of_person(db, person())


@routes.on("PUT /scripts", Who.UNMANAGED)
def save(body: ScriptsBody) -> None:
    with services().database.write() as db:
        rows.save(db, person(), body.scripts)
    services().erase_deleted()


@routes.on("POST /conversations/<conversation>/display", Who.READER)
def display(conversation: str, body: DisplayBody) -> Display:
    """The caller brings the texts, so this serves a reply that is still growing, and shows nobody a whisper."""
    with services().database.read() as db:
        state = conversations.state(db, conversation)
        scene = LoadedScene.load(db, state, (as_witness(person()),))
        scripts = scripting.in_force(db, state, scene) if state.scene else []
    return scripting.for_display(scripts, scene, body.texts)
