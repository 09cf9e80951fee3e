"""Refusals that carry what a client looks at: the status, the field and the code."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fireside.chat.generation.requests import Request
from fireside.errors import FiresideError
from fireside.server.errors import error_body
from fireside.text.grammar import SchemaError

MAX_COUNTED_TOKENS = 2**20  # which may be past the context, since a client counts to learn whether a text fits


class ApiError(FiresideError):
    def __init__(self, message: str, param: str | None = None, *, code: str = "invalid", status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.body = error_body(code, message, param)


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Names the field that a schema came in."""
    try:
        yield
    except SchemaError as error:
        raise ApiError(str(error), param) from None


@contextmanager
def renaming(names: Mapping[str, str]) -> Iterator[None]:
    """Names the caller's own field in a refusal of what its request was translated into."""
    try:
        yield
    except ApiError as error:
        problem = error.body.error
        problem.param = names.get(re.split(r"[.\[]", problem.param or "")[0], problem.param)
        raise


def unavailable(message: str) -> ApiError:
    return ApiError(message, code="unavailable", status=503)


def stopped(call: Request) -> ApiError:
    """Clients try again after any 5xx, 408, 409 or 429, and a cancelled call is to stay so."""
    if call.is_cancelled:
        return ApiError("An administrator cancelled this request.", code="cancelled", status=499)
    if call.abandoned.is_set():
        return ApiError("The client hung up.", code="hung_up", status=499)
    return unavailable("The model stopped before it had finished. Try again.")


def too_long(param: str, context: int, tokens: int | None = None) -> ApiError:
    size = "is far too long" if tokens is None else f"has {tokens:,} tokens"
    return ApiError(
        f"The prompt {size}, and this model's maximum context length is {context:,} tokens, the reply included. "
        "Shorten it, or raise --context.",
        param,
        code="context_length_exceeded",
    )


def too_long_to_count(param: str) -> ApiError:
    return ApiError(f"The text has more than {MAX_COUNTED_TOKENS:,} tokens. Send it in parts.", param)
