"""Named settings, the defaults among them, and quick replies."""

from typing import Annotated

from msgspec import Meta

from fireside.chat import house_library, presets
from fireside.chat.commands import Command
from fireside.chat.records import Id, Name, Preset, PresetKind, QuickReply, Settings
from fireside.chat.settings import checked
from fireside.chat.store import preferences, quick_replies
from fireside.chat.store.transaction import Transaction
from fireside.errors import OptionError
from fireside.server.calls import changing, person
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("presets", "/api")


class PresetBody(Command, frozen=True):
    name: Name
    settings: Settings
    kind: PresetKind = "whole"


class PresetQuery(Command, frozen=True):
    built_in: bool = False


class QuickReplies(Command, frozen=True):
    replies: Annotated[list[QuickReply], Meta(max_length=quick_replies.MAX_QUICK_REPLIES)]


@routes.on("GET /presets", Who.PERSON)
def listed(db: Transaction, query: PresetQuery) -> list[Preset]:
    return list(presets.available(db, person()).values()) if query.built_in else preferences.presets(db, person())


@routes.on("PUT /presets/<id>", Who.PERSON)
def save(db: Transaction, id: Id, body: PresetBody) -> Preset:
    preset = Preset(id, body.name, checked(body.settings), body.kind)
    preferences.save_preset(db, person(), preset)
    return preset


@routes.on("DELETE /presets/<id>", Who.PERSON)
def delete(id: str) -> None:
    with changing() as db:  # it may have been offered
        house_library.withdraw_preset(db, person(), id)
        preferences.delete_preset(db, person(), id)


@routes.on("GET /default-presets", Who.PERSON)
def show_defaults(db: Transaction) -> presets.Defaults:
    return presets.defaults(db, person())


@routes.on("PATCH /default-presets", Who.PERSON)
def change_defaults(db: Transaction, body: presets.DefaultsChange) -> presets.Defaults:
    presets.change_defaults(db, person(), body)
    return presets.defaults(db, person())


@routes.on("GET /quick-replies", Who.PERSON)
def list_quick_replies(db: Transaction) -> list[QuickReply]:
    return quick_replies.listed(db, person())


@routes.on("PUT /quick-replies", Who.PERSON)
def save_quick_replies(db: Transaction, body: QuickReplies) -> list[QuickReply]:
    if len({each.id for each in body.replies}) < len(body.replies):
        raise OptionError("Two quick replies have the same id. Give each its own.")
    quick_replies.replace_all(db, person(), body.replies)
    return body.replies
