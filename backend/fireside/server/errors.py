"""How a refusal is put on the wire."""

import msgspec
from flask import Response

from fireside.chat.errors import BusyError, ConflictError, DailyLimitError, NotFoundError, StorageError, TooLargeError
from fireside.errors import ContextLengthError, FiresideError
from fireside.invalid_value import InvalidValueError


class ForbiddenError(FiresideError):
    """The request comes from somewhere that may not use this server."""


class UnknownCallerError(FiresideError):
    """The caller has not shown who they are."""


class TooManyTriesError(BusyError):
    """Too many wrong passwords came from one address, or for one name."""


class Problem(msgspec.Struct):
    code: str
    message: str
    type: str
    param: str | None


class Refusal(msgspec.Struct):
    """The one shape of every refusal, which is OpenAI's."""

    error: Problem


_KINDS = {
    ContextLengthError: (400, "context_length"),
    UnknownCallerError: (401, "unauthorized"),
    ForbiddenError: (403, "forbidden"),
    NotFoundError: (404, "not_found"),
    ConflictError: (409, "conflict"),
    TooLargeError: (413, "too_large"),
    TooManyTriesError: (429, "too_many_tries"),
    DailyLimitError: (429, "daily_limit"),
    BusyError: (429, "queue_full"),
    StorageError: (507, "storage"),
}
_TYPES = dict.fromkeys(["queue_full", "daily_limit"], "rate_limit_error")
_TYPES |= dict.fromkeys(["internal", "storage", "unavailable"], "server_error")
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def describe(error: FiresideError) -> tuple[Refusal, int]:
    """The body and the HTTP status."""
    status, code = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), (400, "invalid"))
    if isinstance(error, InvalidValueError):
        return error_body(code, error.for_people(), error.path), status
    return error_body(code, str(error)), status


def refusal(error: FiresideError, path: str) -> Response:
    response = error_response(*describe(error), path)
    if isinstance(error, BusyError):
        response.retry_after = error.retry_seconds
    elif isinstance(error, UnknownCallerError):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def error_response(body: Refusal, status: int, path: str) -> Response:
    shown = anthropic_refusal(body, status) if path.startswith("/v1/messages") else body
    return Response(msgspec.json.encode(shown), status, mimetype="application/json")


def anthropic_refusal(body: Refusal, status: int) -> dict[str, object]:
    """The same fields, with the types that Anthropic's clients know."""
    kind = _ANTHROPIC_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": msgspec.structs.replace(body.error, type=kind)}


def error_body(code: str, message: str, param: str | None = None) -> Refusal:
    return Refusal(Problem(code, message, _TYPES.get(code, "invalid_request_error"), param))
