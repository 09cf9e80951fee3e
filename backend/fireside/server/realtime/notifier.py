"""Passes changes from any thread to the open connections, which live on the event loop."""

from collections.abc import Callable, Container
from functools import partial

from fireside.server.realtime.connection import Connection
from fireside.server.realtime.presence import PresenceTracker
from fireside.server.transport.loop import Loop


class Notifier:
    def __init__(self, loop: Loop) -> None:
        self.connections: dict[str, Connection] = {}  # by Socket.IO's session id
        self.presence = PresenceTracker()
        self._loop = loop
        self._is_status_stale = self._is_making_status = False

    def conversation_changed(self, conversation: str, people: list[str], *, is_listed: bool = True) -> None:
        def notify() -> None:
            for connection in self.connections.values():
                if connection.person in people:
                    connection.mark_stale(conversation, is_listed)

        self._loop.call_soon(notify)

    def reply_grew(self, conversation: str) -> None:
        self._loop.call_soon(partial(self.presence.wake_viewers, conversation))

    def status_changed(self, make_status: Callable[[], object]) -> None:
        self._loop.call_soon(partial(self._loop.spawn, partial(self._broadcast_status, make_status)))

    def credentials_changed(self, valid: Container[str]) -> None:
        """Those who have been signed out are disconnected, and the others are told."""

        def notify() -> None:
            for connection in list(self.connections.values()):
                if (device := connection.caller.credential) and device.id not in valid:
                    connection.disconnect()
                else:
                    connection.mark_people_stale()

        self._loop.call_soon(notify)

    def people_changed(self, person: str | None = None) -> None:
        """What someone may use has changed, so each client, or each of one person's, fetches its lists again."""

        def notify() -> None:
            for connection in self.connections.values():
                if person in (None, connection.person):
                    connection.mark_people_stale()

        self._loop.call_soon(notify)

    def _broadcast_status(self, make_status: Callable[[], object]) -> None:
        """It is made once for all, and by one task at a time, so that an older one never comes last."""
        self._is_status_stale = True
        if self._is_making_status:
            return
        self._is_making_status = True
        try:
            while self._is_status_stale:
                self._is_status_stale = False
                status = self._loop.offload(make_status)
                for connection in self.connections.values():
                    connection.set_status(status)
        finally:
            self._is_making_status = False
