"""Socket events: connects each client to a feed, and passes news from other threads to the feeds."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from flask import Flask, request
from flask_socketio import SocketIO

from fireside.chat.commands import Command
from fireside.chat.records import Id
from fireside.chat.updates import Watcher
from fireside.errors import FiresideError
from fireside.server.access import admit
from fireside.server.calls import converted
from fireside.server.errors import describe
from fireside.server.feed import Feed
from fireside.server.loop import Loop
from fireside.server.services import Services


class Watch(Command, frozen=True):
    conversation: Id
    seq: Annotated[int, msgspec.Meta(ge=0)] | None = None


class Sockets:
    def __init__(self, app: Flask, loop: Loop, services: Services) -> None:
        # Handlers run in the order of their events. `gateway.guarded` checks the origin, so Engine.IO need not.
        self._io = SocketIO(
            app, async_mode=loop.mode, async_handlers=False, cors_allowed_origins=[], manage_session=False
        )
        self._loop = loop
        self._services = services
        self._feeds: dict[str, Feed] = {}
        self._io.on_event("connect", self._connect)
        self._io.on_event("disconnect", self._disconnect)
        self._io.on_event("watch", partial(self._answer, self._watch))
        self._io.on_event("unwatch", partial(self._answer, self._unwatch))

    def note_change(self, conversation: str, people: list[str]) -> None:
        """Like the next two, safe from any thread."""
        self._tell_each(lambda feed: feed.note_change(conversation) if feed.person in people else None)

    def note_growth(self, conversation: str) -> None:
        self._tell_each(lambda feed: feed.note_growth(conversation))

    def note_status(self) -> None:
        self._tell_each(Feed.note_status)

    def _tell_each(self, tell: Callable[[Feed], None]) -> None:
        def on_loop() -> None:
            for feed in self._feeds.values():
                tell(feed)

        self._loop.call_soon(on_loop)

    def _connect(self, _auth: object = None) -> None:
        person = admit(self._services.database, None)
        feed = self._feeds[_sid()] = Feed(self._io, self._loop, self._services, _sid(), person)
        self._io.start_background_task(feed.run)

    def _disconnect(self, _reason: object = None) -> None:
        if feed := self._feeds.pop(_sid(), None):
            feed.close()

    def _answer(self, handle: Callable[[Feed, Watch], None], body: object = None, *_: object) -> dict[str, object]:
        try:
            handle(self._feeds[_sid()], converted(body, Watch))
        except FiresideError as error:
            return describe(error)[0]
        return {}

    def _watch(self, feed: Feed, watch: Watch) -> None:
        self._loop.offload(partial(self._open, watch.conversation))
        feed.watch(watch.conversation, watch.seq or 0)

    def _open(self, conversation: str) -> None:
        """It is read once here, so that one which cannot be is refused in the acknowledgement."""
        services = self._services
        person = admit(services.database, conversation)
        Watcher(services.database, services.replies, person, conversation).stored_changes()
        services.ahead.opened(person, conversation)

    def _unwatch(self, feed: Feed, watch: Watch) -> None:
        feed.unwatch(watch.conversation)


def _sid() -> str:
    return str(request.sid)  # type: ignore[attr-defined]  # Flask-SocketIO adds it
