"""Cards' assets, backgrounds, and what a scene shows of them."""

from typing import Annotated, Literal

from flask import Response
from msgspec import Meta, Struct

from fireside.chat.commands import Command
from fireside.chat.library_items import Item
from fireside.chat.roleplay import card_assets, library, pictures, stage
from fireside.chat.store import assets
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routes.library import lasting_picture
from fireside.server.routing import Routes

routes = Routes("stage", "/api")


class NamedPicture(Command, frozen=True):
    name: Annotated[str, Meta(max_length=1024, pattern=r"\S")]


class NewAsset(NamedPicture, frozen=True):
    type: Literal["emotion", "background", "other"]


class CardAsset(Struct):
    id: str
    type: str
    name: str
    path: str
    size: int
    url: str | None  # of a small copy, if it is a picture


@routes.on("GET /conversations/<conversation>/stage", Who.READER)
def show(db: Transaction, conversation: str) -> stage.Stage:
    return stage.describe(db, conversation)


@routes.on("GET /conversations/<conversation>/stage/<item>/<id>", Who.READER)
def show_picture(conversation: str, item: str, id: str) -> Response:
    with services().database.read() as db:
        data = stage.picture(db, conversation, item, id)
    return lasting_picture(pictures.thumbnail(data, "the card", pictures.LARGE))


@routes.on("POST /backgrounds", Who.PERSON)
def add_background(query: NamedPicture, body: bytes) -> Item:
    valid = library.background(query.name, body)
    with services().database.write() as db:
        added = library.add(db, person(), valid)
        return added or rows.item(db, person(), "background", str(rows.find_duplicate(db, person(), valid.record)))


@routes.on("GET /characters/<id>/assets", Who.PERSON)
def list_assets(db: Transaction, id: str) -> list[CardAsset]:
    return _listed(db, rows.usable(db, person(), "character", id).id)


@routes.on("POST /characters/<id>/assets", Who.PERSON)
def add_asset(id: str, query: NewAsset, body: bytes) -> list[CardAsset]:
    pictures.thumbnail(body, query.name)  # which refuses what could not be shown
    with services().database.write() as db:
        card_assets.put(
            db, rows.item(db, person(), "character", id).id, card_assets.named(query.type, query.name, body)
        )
        return _listed(db, id)


@routes.on("GET /characters/<id>/assets/<asset>", Who.PERSON)
def show_asset(id: str, asset: str) -> Response:
    with services().database.read() as db:
        data = assets.picture(db, rows.usable(db, person(), "character", id).id, asset)
    return lasting_picture(pictures.thumbnail(data, "the card"))


@routes.on("DELETE /characters/<id>/assets/<asset>", Who.PERSON)
def delete_asset(db: Transaction, id: str, asset: str) -> None:
    assets.delete(db, rows.item(db, person(), "character", id).id, asset)


def _listed(db: Transaction, card: str) -> list[CardAsset]:
    return [
        CardAsset(id, type, name, path, size, f"/api/characters/{card}/assets/{id}" if is_picture else None)
        for id, path, type, name, is_picture, size in assets.listed(db, card)
    ]
