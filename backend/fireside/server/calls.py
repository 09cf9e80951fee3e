"""What a route is given, as typed values, and how it answers."""

from typing import TypeVar, cast

import msgspec
from flask import Response, current_app, request

from fireside.chat.decoding import parse_json
from fireside.errors import OptionError
from fireside.server.access import CALLER, Caller
from fireside.server.services import Services
from fireside.validation import parse

Shape = TypeVar("Shape", bound=msgspec.Struct)


def services() -> Services:
    return cast(Services, current_app.extensions["fireside"])


def caller() -> Caller:
    return cast(Caller, request.environ[CALLER])


def person() -> str:
    """For a route that no stranger reaches."""
    return cast(str, caller().person)


def body(shape: type[Shape]) -> Shape:
    try:
        value = parse_json(request.get_data())
    except ValueError as error:
        raise OptionError(f"The body is not valid JSON: {error}.") from None
    return converted(value, shape)


def converted(value: object, shape: type[Shape]) -> Shape:
    if not isinstance(value, dict):
        raise OptionError("The body must be a JSON object.")
    return parse(shape, value)


def query(shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(request.args.to_dict(), shape, strict=False)
    except msgspec.ValidationError as error:
        raise OptionError(f"Bad query: {error}.") from None


def answer(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


def no_content() -> Response:
    return Response(status=204)
