"""The two layers that a request passes on the event loop before Flask sees it."""

import io
from collections.abc import Iterable
from functools import partial
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
from werkzeug.test import run_wsgi_app
from werkzeug.wrappers import Response

from fireside.chat.errors import TooLargeError
from fireside.chat.importers.files import MAX_BYTES as MAX_IMPORT_BYTES
from fireside.errors import FiresideError
from fireside.server.access import check_site
from fireside.server.errors import describe
from fireside.server.loop import Loop

MAX_BODY_BYTES = 8 * 2**20


def guarded(app: WSGIApplication) -> WSGIApplication:
    """Outermost, so that it also covers Socket.IO, whose own check believes the Host header."""

    def handle(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            check_site(environ)
            return app(environ, start_response)
        except FiresideError as error:
            body, status = describe(error)
            return Response(msgspec.json.encode(body), status, mimetype="application/json")(environ, start_response)

    return handle


def on_threads(app: WSGIApplication, loop: Loop) -> WSGIApplication:
    """The loop takes in the body and sends out the answer. Between those, the route runs on a thread and may block."""

    def handle(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body = _read_body(environ)
        buffered = environ | {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        buffered.pop("HTTP_TRANSFER_ENCODING", None)
        chunks, status, headers = loop.offload(partial(run_wsgi_app, app, buffered, buffered=True))
        start_response(status, headers.to_wsgi_list())
        return chunks

    return handle


def _read_body(environ: WSGIEnvironment) -> bytes:
    limit = MAX_IMPORT_BYTES if environ["PATH_INFO"] == "/api/import" else MAX_BODY_BYTES
    if int(environ.get("CONTENT_LENGTH") or 0) <= limit:
        body: bytes = environ["wsgi.input"].read(limit + 1)
        if len(body) <= limit:
            return body
    raise TooLargeError(f"That is more than the limit of {limit >> 20} MB. Send it in smaller parts.")
