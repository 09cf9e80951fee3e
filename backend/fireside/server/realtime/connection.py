"""What one socket is sent. One event is in flight at a time, and whatever happens meanwhile rolls into the next."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import msgspec
from flask_socketio import SocketIO

from fireside.chat.conversations.updates import Watcher
from fireside.chat.errors import NotFoundError
from fireside.chat.store import conversations
from fireside.chat.store.database import Database
from fireside.server.auth.accounts import Caller
from fireside.server.realtime.presence import Presence, PresenceTracker
from fireside.server.transport.loop import Loop

MAX_LISTINGS = 200  # in one event
SEND_INTERVAL_SECONDS = 1 / 60  # for one connection: more often than a screen is drawn would be wasted
MAX_SENDS_PER_SECOND = 1000  # for all together: a crowd gets larger pieces, and leaves time for requests


class RateLimiter:
    def __init__(self) -> None:
        self._last_send = 0.0

    def reserve(self) -> float:
        """The seconds that a connection must wait before it sends again."""
        now = time.monotonic()
        self._last_send = max(now + SEND_INTERVAL_SECONDS, self._last_send + 1 / MAX_SENDS_PER_SECOND)
        return self._last_send - now


class Connection:
    """Lives on the event loop. It keeps only marks of what is stale, so a stalled client costs no memory."""

    def __init__(
        self, sockets: SocketIO, loop: Loop, database: Database, presence: PresenceTracker, sid: str, caller: Caller
    ) -> None:
        self.caller = caller
        self.person = cast(str, caller.person)
        self._presence = presence
        self._presences: dict[str, Presence] = {}  # as the client has them
        self._sockets = sockets
        self._loop = loop
        self._database = database
        self._sid = sid
        self._watchers: dict[str, Watcher] = {}
        self._stale_watchers: set[str] = set()
        self._stale_listings: set[str] = set()
        self._fresh_status: object = None
        self._are_people_stale = False
        self._is_open = True
        self._awake = sockets.server.eio.create_event()
        self._acknowledged = sockets.server.eio.create_event()

    def watch(self, conversation: str, watcher: Watcher) -> None:
        if not self._is_open:  # the client left while its right to watch was checked
            return
        self._watchers[conversation] = watcher
        self._stale_watchers.add(conversation)
        self._presences.pop(conversation, None)
        self._presence.enter(self, conversation)

    def unwatch(self, conversation: str) -> None:
        if self._watchers.pop(conversation, None):
            self._presences.pop(conversation, None)
            self._presence.leave(self, conversation)

    def mark_stale(self, conversation: str, is_listed: bool) -> None:
        if is_listed:
            self._stale_listings.add(conversation)
        if conversation in self._watchers:
            self._stale_watchers.add(conversation)
        self._awake.set()

    def mark_people_stale(self) -> None:
        self._are_people_stale = True
        self._awake.set()

    def wake(self) -> None:
        self._awake.set()

    def set_status(self, status: object) -> None:
        self._fresh_status = status
        self._awake.set()

    def close(self) -> None:
        self._is_open = False
        for conversation in list(self._watchers):
            self.unwatch(conversation)
        self._awake.set()
        self._acknowledged.set()

    def disconnect(self) -> None:
        """Engine.IO's own `disconnect` would wait for the client, which may never come back."""
        self.close()
        server = self._sockets.server
        if link := server.eio.sockets.get(server.manager.eio_sid_from_sid(self._sid, "/")):
            link.close(wait=False)

    def run(self, make_status: Callable[[], object], limiter: RateLimiter) -> None:
        try:
            status = self._loop.offload(make_status)
            self._fresh_status = self._fresh_status or status
            self._send_events(limiter)
        finally:
            if self._is_open:  # it has failed, and a client that knows can connect again
                self.disconnect()

    def _send_events(self, limiter: RateLimiter) -> None:
        while self._is_open:
            self._awake.clear()
            if self._are_people_stale:  # not awaited: a client that does not know the event may never acknowledge it
                self._are_people_stale = False
                self._sockets.server.emit("people", {}, to=self._sid, callback=lambda *_: None)
            for event, body in self._events():
                if not self._is_open:
                    return
                self._acknowledged.clear()
                self._sockets.server.emit(event, msgspec.to_builtins(body), to=self._sid, callback=self._acknowledge)
                self._acknowledged.wait()
            self._sockets.sleep(limiter.reserve())
            self._awake.wait()

    def _acknowledge(self, *_: object) -> None:
        self._acknowledged.set()

    def _events(self) -> Iterator[tuple[str, object]]:
        """Each event is made only when the one before has been acknowledged."""
        if status := self._fresh_status:
            self._fresh_status = None
            yield "status", status
        for conversation, watcher in list(self._watchers.items()):
            is_stale = conversation in self._stale_watchers and self._watchers.get(conversation) is watcher
            try:
                if is_stale:
                    self._stale_watchers.discard(conversation)
                update = self._loop.offload(watcher.stored_changes) if is_stale else watcher.growth()
            except NotFoundError:  # deleted or no longer shared, which `listings` reports
                self.unwatch(conversation)
                continue
            if update and self._watchers.get(conversation) is watcher:
                yield "update", update
            presence = self._presence.presences.get(conversation)
            if presence and conversation in self._watchers and presence != self._presences.get(conversation):
                self._presences[conversation] = presence
                yield "presence", presence
        if self._stale_listings:
            ids = [self._stale_listings.pop() for _ in range(min(len(self._stale_listings), MAX_LISTINGS))]
            if self._stale_listings:
                self._awake.set()
            yield "listings", self._loop.offload(partial(self._listings, ids))

    def _listings(self, ids: list[str]) -> dict[str, object]:
        with self._database.read() as db:
            found = conversations.listings(db, self.person, ids)
        return {"changed": list(found.values()), "removed": [id for id in ids if id not in found]}
