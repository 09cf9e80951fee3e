"""What one socket is sent. One event is in flight at a time, and whatever happens meanwhile rolls into the next."""

from collections.abc import Iterator
from functools import partial

import msgspec
from flask_socketio import SocketIO

from fireside.chat.conversations.updates import Watcher
from fireside.chat.errors import NotFoundError
from fireside.chat.store import conversations
from fireside.server.realtime.audience import Audience, Presence
from fireside.server.services import Services
from fireside.server.transport.loop import Loop

MOST_LISTINGS = 200  # in one event


class Feed:
    """Lives on the event loop. It keeps only marks of what is stale, so a stalled client costs no memory."""

    def __init__(
        self, sockets: SocketIO, loop: Loop, services: Services, audience: Audience, sid: str, person: str
    ) -> None:
        self.person = person
        self._audience = audience
        self._presences: dict[str, Presence] = {}  # as the client has them
        self._sockets = sockets
        self._loop = loop
        self._services = services
        self._sid = sid
        self._watchers: dict[str, Watcher] = {}
        self._stale_watchers: set[str] = set()
        self._stale_listings: set[str] = set()
        self._fresh_status: object = None
        self._is_open = True
        self._stirred = sockets.server.eio.create_event()
        self._acknowledged = sockets.server.eio.create_event()

    def watch(self, conversation: str, seq: int) -> None:
        if not self._is_open:  # the client left while its right to watch was checked
            return
        services = self._services
        self._watchers[conversation] = Watcher(services.database, services.replies, self.person, conversation, seq)
        self._stale_watchers.add(conversation)
        self._presences.pop(conversation, None)
        self._audience.enter(self, conversation)

    def unwatch(self, conversation: str) -> None:
        if self._watchers.pop(conversation, None):
            self._presences.pop(conversation, None)
            self._audience.leave(self, conversation)

    def note_change(self, conversation: str) -> None:
        self._stale_listings.add(conversation)
        if conversation in self._watchers:
            self._stale_watchers.add(conversation)
        self._stirred.set()

    def stir(self) -> None:
        self._stirred.set()

    def note_status(self, status: object) -> None:
        self._fresh_status = status
        self._stirred.set()

    def close(self) -> None:
        self._is_open = False
        for conversation in list(self._watchers):
            self.unwatch(conversation)
        self._stirred.set()
        self._acknowledged.set()

    def hang_up(self) -> None:
        """Engine.IO's own `disconnect` would wait for the client, which may never come back."""
        self.close()
        server = self._sockets.server
        if link := server.eio.sockets.get(server.manager.eio_sid_from_sid(self._sid, "/")):
            link.close(wait=False)

    def run(self) -> None:
        try:
            self._send_news()
        finally:
            if self._is_open:  # it has failed, and a client that knows can connect again
                self.hang_up()

    def _send_news(self) -> None:
        status = self._loop.offload(self._services.models.status)
        self._fresh_status = self._fresh_status or status
        while self._is_open:
            self._stirred.clear()
            for event, body in self._news():
                if not self._is_open:
                    return
                self._acknowledged.clear()
                self._sockets.server.emit(event, msgspec.to_builtins(body), to=self._sid, callback=self._acknowledge)
                self._acknowledged.wait()
            self._sockets.sleep(self._audience.seconds_to_next_round())
            self._stirred.wait()

    def _acknowledge(self, *_: object) -> None:
        self._acknowledged.set()

    def _news(self) -> Iterator[tuple[str, object]]:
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
            presence = self._audience.presences.get(conversation)
            if presence and conversation in self._watchers and presence != self._presences.get(conversation):
                self._presences[conversation] = presence
                yield "presence", presence
        if self._stale_listings:
            ids = [self._stale_listings.pop() for _ in range(min(len(self._stale_listings), MOST_LISTINGS))]
            if self._stale_listings:
                self._stirred.set()
            yield "listings", self._loop.offload(partial(self._listings, ids))

    def _listings(self, ids: list[str]) -> dict[str, object]:
        with self._services.database.read() as db:
            found = conversations.listings(db, self.person, ids)
        return {"changed": list(found.values()), "removed": [id for id in ids if id not in found]}
