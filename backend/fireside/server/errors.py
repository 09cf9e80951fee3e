"""How a refusal is put on the wire."""

from fireside.chat.errors import ConflictError, NotFoundError, StorageError, TooLargeError
from fireside.errors import ContextLengthError, FiresideError


class ForbiddenError(FiresideError):
    """The request comes from somewhere that may not use this server."""


_KINDS = {
    ContextLengthError: (400, "context_length"),
    ForbiddenError: (403, "forbidden"),
    NotFoundError: (404, "not_found"),
    ConflictError: (409, "conflict"),
    TooLargeError: (413, "too_large"),
    StorageError: (507, "storage"),
}


def describe(error: FiresideError) -> tuple[dict[str, object], int]:
    """The body and the HTTP status."""
    status, code = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), (400, "invalid"))
    return error_body(code, str(error)), status


def error_body(code: str, message: str) -> dict[str, object]:
    return {"error": {"code": code, "message": message}}
