"""Files in and out: attachments, imports and exports."""

import io
from typing import Annotated

from flask import Blueprint, Response, request, send_file
from msgspec import Meta

from fireside.chat.commands import Command
from fireside.chat.decoding import decode_text
from fireside.chat.exporting import Format, export
from fireside.chat.importers.files import import_file
from fireside.chat.records import MAX_NAME, Attachment, Draft, Id
from fireside.server.calls import answer, person, query, services

routes = Blueprint("files", __name__, url_prefix="/api")


class Named(Command, frozen=True):
    name: Annotated[str, Meta(max_length=1024)] = "file"


class ExportQuery(Command, frozen=True):
    format: Format = "json"
    conversation: Id | None = None


@routes.post("/attachments")
def read_attachment() -> Response:
    name = query(Named).name[:MAX_NAME]
    text = decode_text(request.get_data(), name)
    return answer(Attachment(name, text, services().shelf.count_tokens(Draft(text))))


@routes.post("/import")
def bring_in() -> Response:
    return answer(import_file(services().database, person(), query(Named).name, request.get_data()))


@routes.get("/export")
def write_out() -> Response:
    asked = query(ExportQuery)
    with services().database.read() as db:
        file = export(db, person(), asked.format, asked.conversation)
    return send_file(io.BytesIO(file.data), file.media_type, as_attachment=True, download_name=file.name)
