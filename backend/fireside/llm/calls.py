"""The requests that one call of the library has open."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from fireside.llm.protocol import Event, Request, Transport
from fireside.text.messages import Message

T = TypeVar("T")


class Call(AbstractContextManager["Call", None]):
    """However its `with` block is left, Ctrl-C included, no request stays open."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._cancels: list[Callable[[], object]] = []
        self._is_cancelled = False

    def submit(self, request: Request[Message]) -> Iterator[Event]:
        if self._is_cancelled:
            return iter(())
        events, cancel = self._transport.start(request)
        self._cancels.append(cancel)
        if self._is_cancelled:  # by another thread, meanwhile
            cancel()
        return events

    def cancel(self) -> None:
        self._is_cancelled = True
        for cancel in reversed(self._cancels):  # the last first, so that none starts in the room that another leaves
            cancel()

    async def on_thread(self, work: Callable[[], T], on_cancel: Callable[[], None] = lambda: None) -> T:
        """The async form of blocking `work`. Cancelling the task stops the replies, and waits until `work` has ended.

        It has a thread of its own, since the loop's few would let only as many replies run at once.
        """
        thread = ThreadPoolExecutor(1)
        done = asyncio.wrap_future(thread.submit(work))
        thread.shutdown(wait=False)
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.gather(done, return_exceptions=True)
            on_cancel()
            raise

    def __exit__(self, *_: object) -> None:
        self.cancel()
