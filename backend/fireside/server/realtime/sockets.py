"""Socket events: connects each client to a feed, and passes news from other threads to the feeds."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
from flask import Flask, request
from flask_socketio import SocketIO

from fireside.chat.conversations.commands import Command
from fireside.chat.conversations.updates import Watcher
from fireside.chat.records import Id
from fireside.errors import FiresideError
from fireside.server.auth.access import Caller, admit
from fireside.server.calls import as_object, caller, person
from fireside.server.errors import describe
from fireside.server.realtime.audience import TYPING_SECONDS, Audience
from fireside.server.realtime.feed import Feed
from fireside.server.services import Services
from fireside.server.transport.loop import Loop
from fireside.validation import parse

MAX_EVENT_BYTES = 2**14


class Watch(Command, frozen=True):
    conversation: Id
    seq: Annotated[int, msgspec.Meta(ge=0)] | None = None


class Typing(Command, frozen=True):
    conversation: Id
    typing: bool = True


class _Client(NamedTuple):
    caller: Caller
    feed: Feed


class Sockets:
    def __init__(self, app: Flask, loop: Loop, services: Services) -> None:
        # Handlers run in the order of their events. `gateway.guarded` checks the origin, so Engine.IO need not.
        self._io = SocketIO(
            app,
            async_mode=loop.mode,
            async_handlers=False,
            cors_allowed_origins=[],
            manage_session=False,
            max_http_buffer_size=MAX_EVENT_BYTES,
        )
        loop.bound_messages(self._io.server.eio)
        self._loop = loop
        self._services = services
        self._clients: dict[str, _Client] = {}
        self._audience = Audience()
        self._is_status_stale = self._is_making_status = False
        self._io.on_event("connect", self._connect)
        self._io.on_event("disconnect", self._disconnect)
        self._io.on_event("watch", partial(self._answer, "watch", Watch, self._watch))
        self._io.on_event("unwatch", partial(self._answer, "unwatch", Watch, self._unwatch))
        self._io.on_event("typing", partial(self._answer, "typing", Typing, self._type))

    def note_change(self, conversation: str, people: list[str]) -> None:
        """Like the next three, safe from any thread."""

        def tell() -> None:
            for client in self._clients.values():
                if client.feed.person in people:
                    client.feed.note_change(conversation)

        self._loop.call_soon(tell)

    def note_growth(self, conversation: str) -> None:
        self._loop.call_soon(partial(self._audience.stir, conversation))

    def note_status(self) -> None:
        self._loop.call_soon(partial(self._io.start_background_task, self._spread_status))

    def note_passes(self) -> None:
        """Close the sockets of devices that have been signed out."""

        def sweep() -> None:
            for client in list(self._clients.values()):
                if client.caller.by and not self._services.accounts.get(client.caller.by.id):
                    client.feed.hang_up()

        self._loop.call_soon(sweep)

    def _spread_status(self) -> None:
        """It is made once for all, and by one task at a time, so that an older one never comes last."""
        self._is_status_stale = True
        if self._is_making_status:
            return
        self._is_making_status = True
        try:
            while self._is_status_stale:
                self._is_status_stale = False
                status = self._loop.offload(self._services.models.status)
                for client in self._clients.values():
                    client.feed.note_status(status)
        finally:
            self._is_making_status = False

    def _connect(self, _auth: object = None) -> bool:
        """It is listed before it is checked, so that neither a sign-out nor a new status can slip between."""
        feed = Feed(self._io, self._loop, self._services, self._audience, _sid(), person())
        self._clients[_sid()] = _Client(caller(), feed)
        try:
            self._loop.offload(partial(admit, self._services, caller(), "socket.connect", "", {}))
        except FiresideError:
            self._disconnect()
            return False
        self._io.start_background_task(feed.run)
        return True

    def _disconnect(self, _reason: object = None) -> None:
        if client := self._clients.pop(_sid(), None):
            client.feed.close()

    def _answer(
        self, event: str, shape: type[Watch | Typing], handle: Callable[[Feed, Any], None], body: object = None, *_: Any
    ) -> object:
        if client := self._clients.get(_sid()):
            try:
                command = parse(shape, as_object(body))
                named = {} if event == "unwatch" else {"conversation": command.conversation}  # one may always stop
                self._loop.offload(partial(admit, self._services, client.caller, f"socket.{event}", "", named))
                handle(client.feed, command)
            except FiresideError as error:
                return msgspec.to_builtins(describe(error)[0])
        return {}

    def _watch(self, feed: Feed, watch: Watch) -> None:
        self._loop.offload(partial(self._open, feed.person, watch.conversation))
        feed.watch(watch.conversation, watch.seq or 0)

    def _open(self, person: str, conversation: str) -> None:
        """It is read once here, so that one which cannot be is refused in the acknowledgement."""
        services = self._services
        Watcher(services.database, services.replies, person, conversation).stored_changes()
        services.ahead.opened(person, conversation)

    def _unwatch(self, feed: Feed, watch: Watch) -> None:
        feed.unwatch(watch.conversation)

    def _type(self, feed: Feed, typing: Typing) -> None:
        def lapse() -> None:
            self._io.sleep(TYPING_SECONDS + 0.1)
            self._audience.take_stock(typing.conversation)

        self._audience.note_typing(feed, typing.conversation, typing.typing)
        self._io.start_background_task(lapse)


def _sid() -> str:
    return str(request.sid)  # type: ignore[attr-defined]  # Flask-SocketIO adds it
