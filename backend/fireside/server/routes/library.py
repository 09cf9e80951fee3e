"""Characters, personas and lorebooks, and who is in a scene."""

from typing import Annotated, Any, Literal, cast

from flask import Response
from msgspec import Meta, Struct
from msgspec.structs import asdict

from fireside.chat.commands import Command
from fireside.chat.library_items import Character, Content, Item, ItemKind, Lorebook, Persona
from fireside.chat.records import Conversation, Draft, Id
from fireside.chat.roleplay import library, pictures, scenes
from fireside.chat.store import catalogue
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.exporting import File, ItemFormat, export_item
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("library", "/api")

Collection = Literal["characters", "personas", "lorebooks", "backgrounds"]
COLLECTION = "/<any(characters, personas, lorebooks, backgrounds):collection>"
YEAR_SECONDS = 365 * 24 * 3600


class LibraryQuery(Command, frozen=True):
    q: Annotated[str, Meta(max_length=1000)] = ""
    tag: str | None = None
    order: catalogue.Order = "name"


class ItemQuery(Command, frozen=True):
    format: ItemFormat = "json"


class SaveQuery(Command, frozen=True):
    base: str | None = None


class Starter(Command, frozen=True):
    id: Id


class Texts(Command, frozen=True):
    texts: Annotated[list[str], Meta(max_length=10_000)]


class Counts(Struct):
    tokens: list[int] | None


class WholeItem(Item, frozen=True, kw_only=True):
    version: str
    content: Annotated[Any, Meta(description="A Character, a Persona or a Lorebook.")]


@routes.on(f"GET {COLLECTION}", Who.PERSON)
def listed(db: Transaction, collection: Collection, query: LibraryQuery) -> list[catalogue.CatalogueItem]:
    kind = kind_of(collection)
    return catalogue.arranged(db, person(), kind, rows.listed(db, person(), kind, query.q, query.tag), query.order)


@routes.on(f"GET {COLLECTION}/<id>", Who.PERSON)
def show(db: Transaction, collection: Collection, id: str) -> WholeItem:
    return _whole(db, kind_of(collection), id)


@routes.on("PUT /characters/<id>", Who.UNMANAGED)
def save_character(id: Id, query: SaveQuery, body: Character) -> WholeItem:
    return _save("character", id, body, query.base)


@routes.on("PUT /personas/<id>", Who.PERSON)
def save_persona(id: Id, query: SaveQuery, body: Persona) -> WholeItem:
    return _save("persona", id, body, query.base)


@routes.on("PUT /lorebooks/<id>", Who.UNMANAGED)
def save_lorebook(id: Id, query: SaveQuery, body: Lorebook) -> WholeItem:
    return _save("lorebook", id, body, query.base)


@routes.on(f"DELETE {COLLECTION}/<id>", Who.PERSON)
def delete(collection: Collection, id: str) -> None:
    with services().withdrawing() as (db, borrowed):
        scenes.delete_item(db, rows.item(db, person(), kind_of(collection), id).id, borrowed)
    services().notifier.people_changed()  # it may have been offered


@routes.on(f"GET {COLLECTION}/<id>/portrait", Who.PERSON)
def show_portrait(db: Transaction, collection: Collection, id: str) -> Response:
    return lasting_picture(rows.thumbnail(db, rows.usable(db, person(), kind_of(collection), id).id))


@routes.on(f"PUT {COLLECTION}/<id>/portrait", Who.PERSON)
def save_portrait(collection: Collection, id: str, body: bytes) -> Item:
    return _set_portrait(kind_of(collection), id, body, pictures.thumbnail(body, "the upload"))


@routes.on(f"DELETE {COLLECTION}/<id>/portrait", Who.PERSON)
def delete_portrait(collection: Collection, id: str) -> Item:
    return _set_portrait(kind_of(collection), id, None, None)


@routes.on(f"GET {COLLECTION}/<id>/export", Who.PERSON)
def download(db: Transaction, collection: Collection, id: str, query: ItemQuery) -> File:
    return export_item(db, person(), kind_of(collection), id, query.format)


@routes.on("POST /tokens", Who.PERSON)
def count_tokens(body: Texts) -> Counts:
    counts = [services().conversations.count_tokens(person(), Draft(text)) for text in body.texts]
    return Counts(None if None in counts else cast(list[int], counts))


@routes.on("POST /starter", Who.UNMANAGED)
def start(body: Starter) -> Conversation:
    return services().conversations.create_starter(person(), body.id)


@routes.on("GET /conversations/<conversation>/players", Who.READER)
def players(db: Transaction, conversation: str) -> list[scenes.Participant]:
    return scenes.players(db, conversation)


@routes.on("GET /conversations/<conversation>/players/<id>/portrait", Who.READER)
def show_players_portrait(db: Transaction, conversation: str, id: str) -> Response:
    return lasting_picture(scenes.portrait(db, conversation, id))


def kind_of(collection: Collection) -> ItemKind:
    return cast(ItemKind, collection.removesuffix("s"))


def _whole(db: Transaction, kind: ItemKind, id: str) -> WholeItem:
    item, stored = rows.usable(db, person(), kind, id), rows.find(db, id)
    assert stored
    return WholeItem(**asdict(item), version=library.version(stored), content=library.parsed(stored).content)


def _save(kind: ItemKind, id: str, content: Content, base: str | None) -> WholeItem:
    with services().database.write() as db:
        library.edit(db, person(), kind, id, content, base)
        return _whole(db, kind, id)


def _set_portrait(kind: ItemKind, id: str, picture: bytes | None, thumbnail: bytes | None) -> Item:
    with services().database.write() as db:
        rows.set_portrait(db, rows.item(db, person(), kind, id).id, picture, thumbnail)
        return rows.item(db, person(), kind, id)


def lasting_picture(thumbnail: bytes) -> Response:
    """Its address changes when it does."""
    response = Response(thumbnail, mimetype="image/webp")
    response.cache_control.private, response.cache_control.max_age = True, YEAR_SECONDS
    return response
