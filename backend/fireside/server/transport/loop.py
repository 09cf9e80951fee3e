"""The event loop, and the one place that knows gevent from eventlet.

Nothing is monkey-patched. The loop only moves bytes; all other work runs on real threads, which reach it through
`call_soon`.
"""

import errno
import logging
import signal
import socket
import ssl
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from fireside.errors import OptionError

T = TypeVar("T")
Mode = Literal["gevent", "eventlet"]

THREADS = 32


class Tls(NamedTuple):
    certificate: str
    key: str


class Loop(ABC):
    mode: Mode

    def __init__(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self._wakeup_writer.setblocking(False)
        self._running = True

    def call_soon(self, function: Callable[[], object]) -> None:
        """Have the loop call `function`, which must not block. Safe from any thread."""
        self._calls.append(function)
        with suppress(BlockingIOError):  # a wakeup is pending already
            self._wakeup_writer.send(b"\0")

    def offload(self, function: Callable[[], T]) -> T:
        """Run `function` on a thread, while the loop goes on with others."""
        outcome = Future[T]()

        def run() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:  # or both libraries would print it
                outcome.set_exception(error)

        self._run_on_thread(run)
        return outcome.result()

    def on_disconnect(self, environ: WSGIEnvironment, notice: Callable[[], None]) -> Callable[[], None]:
        """Call `notice` if the client leaves before the function that is returned is called.

        A client says nothing between its request and the answer, so anything to read means that it has gone.
        """

        def watch() -> None:
            self._wait_until_readable(environ["wsgi.input"].rfile)
            notice()

        return self.spawn(watch)

    def bound_messages(self, engine_io: Any) -> None:  # noqa: B027  (eventlet does so by itself)
        """End a WebSocket as soon as a message passes Engine.IO's limit, and not once it is all in memory."""

    def stop(self) -> None:
        self._running = False
        self.call_soon(lambda: None)

    def serve(self, listener: socket.socket, app: WSGIApplication, tls: Tls | None) -> None:
        """Until `stop`, Ctrl-C or SIGTERM."""
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop())
        self._start_server(listener, app, tls)
        while self._running:
            self._wait_until_readable(self._wakeup_reader)
            with suppress(BlockingIOError):
                self._wakeup_reader.recv(4096)
            while self._calls:
                self._calls.popleft()()

    @abstractmethod
    def new_queue(self) -> Any:
        """One whose `get` lets the loop go on with others. Only the loop may use it."""

    @abstractmethod
    def spawn(self, function: Callable[[], None]) -> Callable[[], None]:
        """Run `function` on the loop, where it may wait. Returns a way to end it."""

    @abstractmethod
    def _start_server(self, listener: socket.socket, app: WSGIApplication, tls: Tls | None) -> None: ...

    @abstractmethod
    def _wait_until_readable(self, source: socket.socket) -> None: ...

    @abstractmethod
    def _run_on_thread(self, function: Callable[[], None]) -> None: ...


class _Gevent(Loop):
    mode = "gevent"

    def __init__(self) -> None:
        import gevent.pywsgi
        import gevent.queue
        import gevent.socket
        import gevent.ssl

        super().__init__()
        self._gevent = gevent
        gevent.get_hub().threadpool.maxsize = THREADS

    def new_queue(self) -> Any:
        return self._gevent.queue.Queue()

    def bound_messages(self, engine_io: Any) -> None:
        unbounded = engine_io._async["websocket"]

        def bounded(*arguments: object) -> object:
            websocket = unbounded(*arguments)
            websocket.server_args["max_message_size"] = engine_io.max_http_buffer_size
            return websocket

        engine_io._async = engine_io._async | {"websocket": bounded}

    def spawn(self, function: Callable[[], None]) -> Callable[[], None]:
        return self._gevent.spawn(function).kill  # type: ignore[no-any-return]

    def _start_server(self, listener: socket.socket, app: WSGIApplication, tls: Tls | None) -> None:
        def handle(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            answer = app(environ, start_response)
            # Engine.IO answers with nothing, or with an empty text if the client began by polling.
            if environ.get("HTTP_UPGRADE", "").lower() == "websocket" and answer in (None, [], [b""]):
                # A WebSocket has ended. gevent takes this for a hang-up; otherwise it would read on, expecting HTTP.
                raise ConnectionResetError(errno.ECONNRESET, "The WebSocket has closed.")
            return answer

        cooperative = self._gevent.socket.socket(fileno=listener.detach())
        secure = {}
        if tls:
            secure["ssl_context"] = context = self._gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._gevent.get_hub().NOT_ERROR += (ssl.SSLError, ConnectionError)  # a browser that distrusts us
        self._server = self._gevent.pywsgi.WSGIServer(cooperative, handle, log=None, **secure)
        self._server.start()

    def _wait_until_readable(self, source: socket.socket) -> None:
        self._gevent.socket.wait_read(source.fileno())

    def _run_on_thread(self, function: Callable[[], None]) -> None:
        self._gevent.get_hub().threadpool.apply(function)


class _Eventlet(Loop):
    mode = "eventlet"

    def __init__(self) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # it declares itself deprecated, at length
                import eventlet.greenio
                import eventlet.hubs
                import eventlet.queue
                import eventlet.tpool
                import eventlet.wsgi
        except ImportError:
            raise OptionError("eventlet is not installed. Run `pip install eventlet`, or drop --async-mode.") from None

        super().__init__()
        self._eventlet = eventlet
        eventlet.tpool.set_num_threads(THREADS)

    def new_queue(self) -> Any:
        return self._eventlet.queue.LightQueue()

    def spawn(self, function: Callable[[], None]) -> Callable[[], None]:
        return self._eventlet.spawn(function).kill  # type: ignore[no-any-return]

    def _start_server(self, listener: socket.socket, app: WSGIApplication, tls: Tls | None) -> None:
        class Protocol(self._eventlet.wsgi.HttpProtocol):  # type: ignore[name-defined, misc]
            def handle(self) -> None:
                with suppress(ssl.SSLError):  # a browser that distrusts us
                    super().handle()

        cooperative = self._eventlet.greenio.GreenSocket(listener)
        if tls:
            cooperative = self._eventlet.wrap_ssl(
                cooperative, certfile=tls.certificate, keyfile=tls.key, server_side=True
            )
        self._eventlet.spawn(
            self._eventlet.wsgi.server,
            cooperative,
            app,
            protocol=Protocol,
            log_output=False,
            log=logging.getLogger(__name__),
            debug=False,
            minimum_chunk_size=0,  # or it would gather a stream into blocks
        )

    def _wait_until_readable(self, source: socket.socket) -> None:
        self._eventlet.hubs.trampoline(source.fileno(), read=True)

    def _run_on_thread(self, function: Callable[[], None]) -> None:
        self._eventlet.tpool.execute(function)


def make_loop(mode: Mode) -> Loop:
    return _Gevent() if mode == "gevent" else _Eventlet()
