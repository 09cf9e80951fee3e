"""The two layers that a request passes on the event loop before Flask sees it."""

import io
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wrappers import Response

from fireside.chat.documents.reading import MAX_FILE_BYTES
from fireside.chat.errors import TooLargeError
from fireside.chat.transfer.files import MAX_BYTES as MAX_IMPORT_BYTES
from fireside.errors import FiresideError, OptionError
from fireside.server.access import CALLER, identify, unauthenticated
from fireside.server.errors import refusal
from fireside.server.services import Services
from fireside.server.transport.loop import Loop
from fireside.server.transport.relay import relay, run_app
from fireside.server.transport.site import is_api
from fireside.worker.transcriber import MAX_AUDIO_BYTES

MAX_BODY_BYTES = 8 * 2**20
MAX_PICTURES_BYTES = 64 * 2**20  # of a request that may hold them
MAX_STRANGERS_BYTES = 2**14  # enough to sign in
_FILE_LIMITS = {"/api/import": MAX_IMPORT_BYTES, "/api/attachments": MAX_FILE_BYTES}
_FILE_LIMITS |= dict.fromkeys(["/api/dictation", "/v1/audio/transcriptions"], MAX_AUDIO_BYTES)
_WITH_PICTURES = "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/library/replies"
_FILE_LIMITS |= dict.fromkeys(_WITH_PICTURES, MAX_PICTURES_BYTES)


def authenticated(app: WSGIApplication, services: Services) -> WSGIApplication:
    """Outermost, so that it also covers Socket.IO, whose own check believes the Host header."""

    def handle(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            if foreign_origin := services.site.check(environ):
                start_response = _opened_to(foreign_origin, start_response)
                if environ["REQUEST_METHOD"] == "OPTIONS":
                    return _preflight(environ)(environ, start_response)
            caller = environ[CALLER] = identify(services, environ, is_foreign=bool(foreign_origin))
            if not caller.person and environ["PATH_INFO"].startswith("/socket.io"):
                raise unauthenticated(environ["PATH_INFO"])
            return app(environ, start_response)
        except FiresideError as error:
            return refusal(error, environ["PATH_INFO"])(environ, start_response)

    return handle


def _opened_to(origin: str, start_response: StartResponse) -> StartResponse:
    opening = [("Access-Control-Allow-Origin", origin), ("Access-Control-Expose-Headers", "Retry-After")]

    def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Callable[[bytes], object]:
        return start_response(status, [*headers, *opening, ("Vary", "Origin")], *error)

    return start


def _preflight(environ: WSGIEnvironment) -> Response:
    asked = re.findall(r"[\w-]+", environ.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS", ""))
    allowed = {"Allow-Methods": "GET, POST, DELETE", "Allow-Headers": ", ".join(asked), "Max-Age": "600"}
    return Response(status=204, headers={f"Access-Control-{name}": value for name, value in allowed.items()})


def on_threads(app: WSGIApplication, loop: Loop) -> WSGIApplication:
    """The loop takes in the body and sends out the answer. Between those, the route runs on a thread and may block."""

    def handle(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body = _read_body(environ)
        buffered = environ | {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        buffered.pop("HTTP_TRANSFER_ENCODING", None)
        if is_api(environ["PATH_INFO"]):
            return relay(app, loop, environ, buffered, start_response)
        parts: list[Any] = []
        loop.offload(partial(run_app, app, buffered, parts.append))
        start_response(*parts[0])
        return parts[1:]

    return handle


def _read_body(environ: WSGIEnvironment) -> bytes:
    path, is_known = environ["PATH_INFO"], bool(environ[CALLER].person)
    limit = _FILE_LIMITS.get(path, MAX_BODY_BYTES) if is_known else MAX_STRANGERS_BYTES
    if (declared := int(environ.get("CONTENT_LENGTH") or 0)) <= limit:
        body: bytes | None = None
        with suppress(OSError):  # how gevent says that the client has gone
            body = environ["wsgi.input"].read(limit + 1)
        if body is None or len(body) < declared:  # the first lines of a chat would pass for a whole one
            raise OptionError("The request was cut short. Send it again.")
        if len(body) <= limit:
            return body
    if not is_known:
        raise unauthenticated(path)
    raise TooLargeError(f"That is more than the limit of {limit >> 20} MB. Send it in smaller parts.")
