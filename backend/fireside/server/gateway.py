"""The two layers that a request passes on the event loop before Flask sees it."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wrappers import Response

from fireside.chat.documents.reading import MAX_FILE_BYTES
from fireside.chat.errors import TooLargeError
from fireside.chat.transfer.files import MAX_BYTES as MAX_IMPORT_BYTES
from fireside.chat.transfer.spool import PIECE_BYTES, Scratch, size_of
from fireside.errors import FiresideError, OptionError
from fireside.server.access import CALLER, identify, unauthenticated
from fireside.server.errors import refusal
from fireside.server.services import Services
from fireside.server.transport.loop import Loop
from fireside.server.transport.relay import pull, relay
from fireside.server.transport.site import is_api
from fireside.worker.transcriber import MAX_AUDIO_BYTES

MAX_BODY_BYTES = 8 * 2**20
MAX_PICTURES_BYTES = 64 * 2**20  # of a request that may hold them
MAX_STRANGERS_BYTES = 2**14  # enough to sign in
_CUT_SHORT = "The request was cut short. Send it again."
_IMPORT = "/api/import"
_FILE_LIMITS = {_IMPORT: MAX_IMPORT_BYTES, "/api/attachments": MAX_FILE_BYTES}
_FILE_LIMITS |= dict.fromkeys(["/api/dictation", "/v1/audio/transcriptions"], MAX_AUDIO_BYTES)
_WITH_PICTURES = ["/v1/chat/completions", "/v1/responses", "/v1/library/replies"]
_WITH_PICTURES += ["/v1/messages", "/v1/messages/count_tokens"]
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


def on_threads(app: WSGIApplication, loop: Loop, scratch: Path) -> WSGIApplication:
    """The loop takes in the body and sends out the answer. Between those, the route runs on a thread and may block."""

    def handle(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body: IO[bytes]
        if environ["PATH_INFO"] == _IMPORT:
            body = _body_on_disk(environ, loop, scratch)
        else:
            body = io.BytesIO(b"".join(_read_body(environ)))
        buffered = environ | {"wsgi.input": body, "CONTENT_LENGTH": str(size_of(body))}
        buffered.pop("HTTP_TRANSFER_ENCODING", None)
        if is_api(environ["PATH_INFO"]):
            return relay(app, loop, environ, buffered, start_response)
        return pull(app, loop, buffered, start_response)

    return handle


def _body_on_disk(environ: WSGIEnvironment, loop: Loop, scratch: Path) -> Scratch:
    file, pieces = Scratch(scratch), _read_body(environ)
    try:
        for piece in pieces:
            loop.offload(partial(file.add, piece))
    except FiresideError:
        file.close()
        deque(pieces, maxlen=0)  # a client that is still sending would not hear why it was refused
        raise
    return file


def _read_body(environ: WSGIEnvironment) -> Iterator[bytes]:
    path, is_known = environ["PATH_INFO"], bool(environ[CALLER].person)
    limit = _FILE_LIMITS.get(path, MAX_BODY_BYTES) if is_known else MAX_STRANGERS_BYTES
    declared, size = int(environ.get("CONTENT_LENGTH") or 0), 0
    while max(declared, size) <= limit:
        try:
            piece = environ["wsgi.input"].read(min(PIECE_BYTES, limit + 1 - size))
        except OSError:  # how gevent says that the client has gone
            raise OptionError(_CUT_SHORT) from None
        if not piece:
            if size < declared:  # the first lines of a chat would pass for a whole one
                raise OptionError(_CUT_SHORT)
            return
        size += len(piece)
        yield piece
    if not is_known:
        raise unauthenticated(path)
    raise TooLargeError(f"That is more than the limit of {limit >> 20:,} MB. Send it in smaller parts.")
