"""Attached pictures, for those who may see them."""

from flask import Response

from fireside.chat.store import pictures, uploads
from fireside.chat.store.transaction import Transaction
from fireside.picture import media_type
from fireside.server.calls import person
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("pictures", "/api")

CACHED_SECONDS = 86_400


@routes.on("GET /pictures/<id>", Who.PERSON)
def show(db: Transaction, id: str) -> Response:
    uploads.require_readable(db, person(), id, "That picture")
    data = pictures.read(db, id)
    response = Response(data, mimetype=media_type(data))
    if not db.is_temporary:
        response.cache_control.private, response.cache_control.max_age = True, CACHED_SECONDS
    return response
