"""Carries an answer from the thread that makes it to the client, piece by piece."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import Any, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import request
from werkzeug.wsgi import ClosingIterator

from fireside.server.transport.loop import Loop

_AHEAD_BYTES = 2**20
_ENDING = "fireside.ending"


def ending() -> Future[None]:
    """For a relayed route: done once its answer is sent or its client has hung up. Callbacks must not block."""
    return cast(Future[None], request.environ[_ENDING])


def _run_app(
    app: WSGIApplication, environ: WSGIEnvironment, start: Callable[[Any], None]
) -> Generator[bytes, None, None]:
    """`start` is given the status with the headers."""
    begin = cast(StartResponse, lambda status, headers, *_: start((status, headers)))
    with environ["wsgi.input"], closing(ClosingIterator(app(environ, begin))) as chunks:
        yield from chunks


def pull(app: WSGIApplication, loop: Loop, buffered: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    """Runs on the loop. A shared thread makes the answer. Of a long one, it makes a piece once the last is sent."""
    head: list[Any] = []
    chunks = _run_app(app, buffered, head.extend)

    def take() -> tuple[bytes, bool]:
        taken, size = [], 0
        for chunk in chunks:
            taken.append(chunk)
            if (size := size + len(chunk)) > _AHEAD_BYTES:
                break
        return b"".join(taken), size > _AHEAD_BYTES

    def pieces(piece: bytes, has_more: bool) -> Iterator[bytes]:
        with closing(chunks):
            while has_more:
                yield piece
                piece, has_more = loop.offload(take)
            yield piece

    first, has_more = loop.offload(take)
    start(*head)
    return pieces(first, has_more) if has_more else [first]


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
            for chunk in _run_app(app, buffered, send):
                send(chunk)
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
