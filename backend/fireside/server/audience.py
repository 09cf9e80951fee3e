"""Who has each conversation open, and who is typing in it. It lives on the event loop."""

import time
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from fireside.server.feed import Feed

TYPING_SECONDS = 5.0  # unless the client says so again


class Presence(msgspec.Struct, frozen=True):
    id: str
    present: list[str]
    typing: list[str]


class Audience:
    def __init__(self) -> None:
        self._typing_until: dict[str, dict[Feed, float]] = {}  # by conversation, for each feed that watches it

    def watching(self, conversation: str) -> list["Feed"]:
        return list(self._typing_until.get(conversation, ()))

    def presence(self, conversation: str) -> Presence:
        feeds, now = self._typing_until.get(conversation, {}), time.monotonic()
        typing = {feed.person for feed, until in feeds.items() if until > now}
        return Presence(conversation, sorted({feed.person for feed in feeds}), sorted(typing))

    def enter(self, feed: "Feed", conversation: str) -> None:
        self._typing_until.setdefault(conversation, {})[feed] = 0
        self.stir(conversation)

    def leave(self, feed: "Feed", conversation: str) -> None:
        del self._typing_until[conversation][feed]
        if not self._typing_until[conversation]:
            del self._typing_until[conversation]
        self.stir(conversation)

    def note_typing(self, feed: "Feed", conversation: str, is_typing: bool) -> None:
        if feed in self._typing_until.get(conversation, ()):
            self._typing_until[conversation][feed] = time.monotonic() + TYPING_SECONDS if is_typing else 0
            self.stir(conversation)

    def stir(self, conversation: str) -> None:
        for feed in self.watching(conversation):
            feed.stir()
