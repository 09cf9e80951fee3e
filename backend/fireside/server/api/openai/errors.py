"""Refusals that carry what an OpenAI client looks at: the status, the field and the code."""

from fireside.errors import FiresideError
from fireside.server.errors import error_body


class ApiError(FiresideError):
    def __init__(self, message: str, param: str | None = None, *, code: str = "invalid", status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.body = error_body(code, message, param)


def unavailable(message: str) -> ApiError:
    return ApiError(message, code="unavailable", status=503)


def too_long(param: str, context: int, tokens: int | None = None) -> ApiError:
    size = "is far too long" if tokens is None else f"has {tokens:,} tokens"
    return ApiError(
        f"The prompt {size}, and this model's maximum context length is {context:,} tokens, the reply included. "
        "Shorten it, or raise --context.",
        param,
        code="context_length_exceeded",
    )
