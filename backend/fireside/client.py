"""Calls a Fireside server over HTTP, for `fireside.connect` and the terminal."""

import asyncio
import io
import json
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import aclosing, asynccontextmanager
from typing import IO, Any, TypeVar, cast

import httpx2
import msgspec

from fireside.errors import CODES, FiresideError, OptionError

T = TypeVar("T")

CONNECT_SECONDS = 10
LONGEST_RETRY_SECONDS = 60  # a longer wait, as for a daily limit, is the caller's to decide on
MOST_STREAMS = 32  # at once, so that a large batch waits here and not in the server's queue


class Client:
    """Its requests run on an event loop of its own, because a blocking read cannot be ended from another thread."""

    def __init__(self, url: str, key: str | None, *, verify: bool = True) -> None:
        if key and not (key.isascii() and key.isprintable()):
            raise OptionError("The key holds characters that no key has. Copy it again.")
        self.url, self.headers = url, {"Authorization": f"Bearer {key}"} if key else {}
        # With a transport of its own it ignores the environment's proxy, which would see the key and not the LAN.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx2.AsyncClient(
            headers=self.headers,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            transport=httpx2.AsyncHTTPTransport(verify=verify, limits=limits),
        )
        self._streams = asyncio.Semaphore(MOST_STREAMS)
        self._loop = asyncio.new_event_loop()
        self._closing = threading.RLock()  # so that nothing is scheduled behind the order to stop
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)
        threading.Thread(target=_run, args=[self._loop], name="fireside-client", daemon=True).start()

    def call(self, method: str, path: str, body: object = None, gives: Any = Any, **query: str) -> Any:
        """Waits for the answer, and reads it as the type `gives`. Any body but bytes or a file is sent as JSON."""

        async def fetch() -> Any:
            async with self._open(method, path, body, query) as response:
                return self._decode(await response.aread() or b"null", gives)

        future = self._spawn(fetch)
        try:
            return future.result()
        except CancelledError:
            raise self._closed() from None
        finally:
            future.cancel()

    def stream(self, path: str, body: object, kind: Any, on_event: Callable[[Any], None]) -> Future[None]:
        """Returns at once. Cancelling the future hangs up, which ends the server's work."""

        async def follow() -> None:
            async with self._streams, self._open("POST", path, body, {}) as response:
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.event == "error":
                        raise _refusal(event.data, self._stranger())
                    on_event(self._decode(event.data, kind))

        return self._spawn(follow)

    def close(self) -> None:
        """Cancels all that is open."""
        with self._closing:
            self._stop()

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        with self._closing:
            if not self._stop.alive:
                raise self._closed()
            return asyncio.run_coroutine_threadsafe(work(), self._loop)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: object, query: dict[str, str]
    ) -> AsyncIterator[httpx2.Response]:
        """The first answer that is not "try again later"."""
        try:
            while True:
                request = self._http.build_request(method, self.url + path, params=query, **_content(body))
                async with aclosing(await self._http.send(request, stream=True)) as response:
                    if response.is_success:
                        yield response
                        return
                    text = await response.aread()
                wait = response.headers.get("Retry-After", "")
                if not (response.status_code in (429, 503) and wait.isdecimal() and int(wait) <= LONGEST_RETRY_SECONDS):
                    raise _refusal(text, self._stranger(f"{response.status_code} {response.reason_phrase}"))
                await asyncio.sleep(max(int(wait), 1))
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
            raise OptionError(f"{self.url!r} is no address. Write it as http://127.0.0.1:8451.") from None
        except httpx2.SSEError:
            raise self._stranger() from None
        except httpx2.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise FiresideError(f"The server at {self.url} did not answer ({cause}). See that it runs.") from None

    def _decode(self, data: bytes | str, kind: Any) -> Any:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError:
            raise self._stranger() from None

    def _stranger(self, answer: str = "in a way that is not understood") -> FiresideError:
        return FiresideError(f"The server at {self.url} answered {answer}. See that it is this version of Fireside.")

    def _closed(self) -> FiresideError:
        return FiresideError(f"The connection to {self.url} has been closed. Connect again.")


def _content(body: object) -> dict[str, Any]:
    if not isinstance(body, io.IOBase):
        # Unlike msgspec, json can write half a surrogate pair.
        return {"content": body if isinstance(body, bytes | None) else json.dumps(msgspec.to_builtins(body))}

    file = cast(IO[bytes], body)

    async def pieces() -> AsyncIterator[bytes]:
        file.seek(0)
        while piece := file.read(2**20):
            yield piece

    return {"content": pieces(), "headers": {"Content-Length": str(file.seek(0, io.SEEK_END))}}


def _refusal(body: bytes | str, otherwise: FiresideError) -> FiresideError:
    try:
        problem = json.loads(body)["error"]
        return CODES.get(problem.get("code"), FiresideError)(problem["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return otherwise


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # which at its end cancels the tasks that are left
        loop.run_forever()
