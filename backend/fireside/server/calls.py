"""What any route may ask about the request that it serves."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import msgspec
from flask import Response, current_app, g, request

from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.decoding import parse_json
from fireside.errors import OptionError
from fireside.server.access import CALLER
from fireside.server.auth.accounts import Caller
from fireside.server.services import Services

SERVICES = "fireside.services"  # its key in a request's environment


def services() -> Services:
    """Those that hold the conversation which the request names."""
    return cast(Services, request.environ.get(SERVICES) or current_app.extensions["fireside"])


def caller() -> Caller:
    return cast(Caller, request.environ[CALLER])


def person() -> str:
    """For a route that no stranger reaches."""
    return cast(str, caller().person)


@contextmanager
def changing(whose: str | None = None) -> Iterator[Transaction]:
    """A write to something that pages list. That person's, or else everyone's, fetch their lists again after it."""
    with services().database.write() as db:
        yield db
    services().notifier.people_changed(whose)


def json_body() -> dict[str, Any]:
    if "body" not in g:
        try:
            g.body = parse_json(request.get_data())
        except ValueError as error:
            raise OptionError(f"The body is not valid JSON: {error}.") from None
    return as_object(g.body)


def as_object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise OptionError("The body must be a JSON object.")
    return value


def answer(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")
