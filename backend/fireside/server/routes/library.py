"""Characters, personas and lorebooks, and who is in a scene."""

import io
from typing import Annotated, Literal, cast

from flask import Blueprint, Response, request, send_file
from msgspec import Meta
from msgspec.structs import asdict

from fireside.chat.commands import Command
from fireside.chat.exporting import export_item
from fireside.chat.records import Draft, Id
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.chat.story import library, pictures, scenes
from fireside.chat.story.shapes import Character, Content, ItemKind, Lorebook, Persona
from fireside.server.calls import answer, body, converted, no_content, person, query, services

routes = Blueprint("library", __name__, url_prefix="/api")

SHELF = "/<any(characters, personas, lorebooks):shelf>"
YEAR_SECONDS = 365 * 24 * 3600
_SHAPES: dict[ItemKind, type[Content]] = {"character": Character, "persona": Persona, "lorebook": Lorebook}


class ListQuery(Command, frozen=True):
    q: Annotated[str, Meta(max_length=1000)] = ""
    tag: str | None = None


class ExportQuery(Command, frozen=True):
    format: Literal["json", "png"] = "json"


class Identified(Command, frozen=True):
    id: Id


class Texts(Command, frozen=True):
    texts: Annotated[list[str], Meta(max_length=10_000)]


@routes.get(SHELF)
def listed(shelf: str) -> Response:
    asked = query(ListQuery)
    with services().database.read() as db:
        return answer(rows.listed(db, person(), _kind(shelf), asked.q, asked.tag))


@routes.get(f"{SHELF}/<id>")
def show(shelf: str, id: str) -> Response:
    with services().database.read() as db:
        return _with_content(db, shelf, id)


@routes.put(f"{SHELF}/<id>")
def save(shelf: str, id: str) -> Response:
    content = body(_SHAPES[_kind(shelf)])
    with services().database.write() as db:
        library.edit(db, person(), _kind(shelf), converted({"id": id}, Identified).id, content)
        return _with_content(db, shelf, id)


@routes.delete(f"{SHELF}/<id>")
def delete(shelf: str, id: str) -> Response:
    with services().database.write() as db:
        scenes.withdraw(db, rows.item(db, person(), _kind(shelf), id).id)
    return no_content()


@routes.get(f"{SHELF}/<id>/portrait")
def show_portrait(shelf: str, id: str) -> Response:
    with services().database.read() as db:
        return _picture(rows.thumbnail(db, rows.item(db, person(), _kind(shelf), id).id))


@routes.route(f"{SHELF}/<id>/portrait", methods=["PUT", "DELETE"])
def change_portrait(shelf: str, id: str) -> Response:
    picture = request.get_data() if request.method == "PUT" else None
    thumbnail = None if picture is None else pictures.thumbnail(picture, "the upload")
    with services().database.write() as db:
        rows.set_portrait(db, rows.item(db, person(), _kind(shelf), id).id, picture, thumbnail)
        return answer(rows.item(db, person(), _kind(shelf), id))


@routes.get(f"{SHELF}/<id>/export")
def write_out(shelf: str, id: str) -> Response:
    with services().database.read() as db:
        file = export_item(db, person(), _kind(shelf), id, query(ExportQuery).format)
    return send_file(io.BytesIO(file.data), file.media_type, as_attachment=True, download_name=file.name)


@routes.post("/tokens")
def count_tokens() -> Response:
    counts = [services().shelf.count_tokens(Draft(text)) for text in body(Texts).texts]
    return answer({"tokens": None if None in counts else counts})


@routes.post("/starter")
def start() -> Response:
    return answer(services().shelf.create_starter(person(), body(Identified).id))


@routes.get("/conversations/<conversation>/players")
def players(conversation: str) -> Response:
    with services().database.read() as db:
        return answer(scenes.players(db, conversation))


@routes.get("/conversations/<conversation>/players/<id>/portrait")
def show_players_portrait(conversation: str, id: str) -> Response:
    with services().database.read() as db:
        return _picture(scenes.portrait(db, conversation, id))


def _kind(shelf: str) -> ItemKind:
    return cast(ItemKind, shelf.removesuffix("s"))


def _with_content(db: Transaction, shelf: str, id: str) -> Response:
    item, stored = rows.item(db, person(), _kind(shelf), id), rows.find(db, id)
    return answer(asdict(item) | {"content": stored and library.parsed(stored).content})


def _picture(thumbnail: bytes) -> Response:
    """Its address changes when it does."""
    response = Response(thumbnail, mimetype="image/webp")
    response.cache_control.private, response.cache_control.max_age = True, YEAR_SECONDS
    return response
