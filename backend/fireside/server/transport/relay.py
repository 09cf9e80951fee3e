"""Carries an answer that may take minutes from a thread of its own to the client, piece by piece."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import Any, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import request
from werkzeug.wsgi import ClosingIterator

from fireside.server.transport.loop import Loop

_ENDING = "fireside.ending"


def ending() -> Future[None]:
    """For a relayed route: done once its answer is sent or its client has hung up. Callbacks must not block."""
    return cast(Future[None], request.environ[_ENDING])


def run_app(app: WSGIApplication, environ: WSGIEnvironment, send: Callable[[Any], None]) -> None:
    """Sends the status with the headers, and then each chunk of the body."""
    start = cast(StartResponse, lambda status, headers, *_: send((status, headers)))
    with closing(ClosingIterator(app(environ, start))) as chunks:
        for chunk in chunks:
            send(chunk)


def relay(
    app: WSGIApplication, loop: Loop, environ: WSGIEnvironment, buffered: WSGIEnvironment, start: StartResponse
) -> Iterator[bytes]:
    """Runs on the loop. `app` takes none of the shared threads, which waiting replies would soon use up.

    `buffered` is `environ` with the body already read.
    """
    ended = buffered[_ENDING] = Future[None]()
    parts = loop.new_queue()

    def send(part: object) -> None:
        loop.call_soon(lambda: parts.put(part))

    def answer() -> None:
        try:
            run_app(app, buffered, send)
        finally:
            send(None)

    def end() -> None:
        if not ended.done():
            ended.set_result(None)

    stop_watching = loop.on_disconnect(environ, end)
    try:
        threading.Thread(target=answer, name="relay", daemon=True).start()
        start(*parts.get())
        yield from iter(parts.get, None)
    finally:
        end()
        stop_watching()
