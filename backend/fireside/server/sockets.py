"""The Socket.IO events that a client sends."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from flask import Flask, request
from flask_socketio import SocketIO

from fireside.chat.commands import Command
from fireside.chat.conversations.updates import Watcher
from fireside.chat.records import Id
from fireside.errors import FiresideError
from fireside.server.access import authorize
from fireside.server.auth.accounts import Caller
from fireside.server.calls import as_object, caller
from fireside.server.errors import describe
from fireside.server.permissions import Who
from fireside.server.realtime.connection import Connection, RateLimiter
from fireside.server.realtime.presence import TYPING_SECONDS
from fireside.server.services import Services
from fireside.server.transport.loop import Loop
from fireside.validation import parse

MAX_EVENT_BYTES = 2**14
EVENTS = {"connect": Who.PERSON, "watch": Who.READER, "unwatch": Who.PERSON, "typing": Who.PLAYER}


class Watch(Command, frozen=True):
    conversation: Id
    seq: Annotated[int, msgspec.Meta(ge=0)] | None = None


class Typing(Command, frozen=True):
    conversation: Id
    typing: bool = True


class Sockets:
    def __init__(self, app: Flask, loop: Loop, services: Services) -> None:
        # Handlers run in the order of their events. `gateway.authenticated` checks the origin, so Engine.IO need not.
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
        self._connections, self._presence = services.notifier.connections, services.notifier.presence
        self._limiter = RateLimiter()
        self._io.on_event("connect", self._connect)
        self._io.on_event("disconnect", self._disconnect)
        self._io.on_event("watch", partial(self._answer, "watch", Watch, self._watch))
        self._io.on_event("unwatch", partial(self._answer, "unwatch", Watch, self._unwatch))
        self._io.on_event("typing", partial(self._answer, "typing", Typing, self._type))

    def _connect(self, _auth: object = None) -> bool:
        """It is listed before it is checked, so that neither a sign-out nor a new status can slip between."""
        connection = Connection(self._io, self._loop, self._services.database, self._presence, _sid(), caller())
        self._connections[_sid()] = connection
        try:
            self._loop.offload(partial(self._authorize, caller(), "connect", {}))
        except FiresideError:
            self._disconnect()
            return False
        self._io.start_background_task(connection.run, self._services.model_manager.status, self._limiter)
        return True

    def _disconnect(self, _reason: object = None) -> None:
        if connection := self._connections.pop(_sid(), None):
            connection.close()

    def _answer(
        self, event: str, shape: type[Watch | Typing], handle: Callable[..., None], body: object = None, *_: object
    ) -> object:
        if connection := self._connections.get(_sid()):
            try:
                command = parse(shape, as_object(body))
                named = {} if event == "unwatch" else {"conversation": command.conversation}  # one may always stop
                self._loop.offload(partial(self._authorize, connection.caller, event, named))
                handle(connection, command)
            except FiresideError as error:
                return msgspec.to_builtins(describe(error)[0])
        return {}

    def _authorize(self, sender: Caller, event: str, named: dict[str, str]) -> None:
        services = self._services.holding(sender.person, named.get("conversation"))
        authorize(services, sender, EVENTS.get(event), f"socket.{event}", "", named)

    def _watch(self, connection: Connection, watch: Watch) -> None:
        services, person = self._services.holding(connection.person, watch.conversation), connection.person
        watcher = partial(Watcher, services.database, services.replies, person, watch.conversation)
        self._loop.offload(watcher().stored_changes)  # one that cannot be read is refused in the acknowledgement
        self._loop.offload(partial(services.prefetcher.opened, person, watch.conversation))
        connection.watch(watch.conversation, watcher(watch.seq or 0))

    def _unwatch(self, connection: Connection, watch: Watch) -> None:
        connection.unwatch(watch.conversation)

    def _type(self, connection: Connection, typing: Typing) -> None:
        def expire() -> None:
            self._io.sleep(TYPING_SECONDS + 0.1)
            self._presence.refresh(typing.conversation)

        self._presence.set_typing(connection, typing.conversation, typing.typing)
        self._io.start_background_task(expire)


def _sid() -> str:
    return str(request.sid)  # type: ignore[attr-defined]  # Flask-SocketIO adds it
