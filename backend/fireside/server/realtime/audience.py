"""Who has each conversation open, who is typing in it, and how often each may be sent news. It lives on the loop."""

import time
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from fireside.server.realtime.feed import Feed

TYPING_SECONDS = 5.0  # unless the client says so again
ROUND_SECONDS = 1 / 60  # for one feed: more often than a screen is drawn would be wasted
MOST_ROUNDS_A_SECOND = 1000  # for all together: a crowd gets larger pieces, and leaves time for requests


class Presence(msgspec.Struct, frozen=True):
    id: str
    present: list[str]
    typing: list[str]


class Audience:
    def __init__(self) -> None:
        self.presences: dict[str, Presence] = {}
        self._typing_until: dict[str, dict[Feed, float]] = {}  # by conversation, for each feed that watches it
        self._last_round = 0.0

    def enter(self, feed: "Feed", conversation: str) -> None:
        self._typing_until.setdefault(conversation, {})[feed] = 0
        self.take_stock(conversation)

    def leave(self, feed: "Feed", conversation: str) -> None:
        del self._typing_until[conversation][feed]
        if not self._typing_until[conversation]:
            del self._typing_until[conversation], self.presences[conversation]
        self.take_stock(conversation)

    def note_typing(self, feed: "Feed", conversation: str, is_typing: bool) -> None:
        if feed in self._typing_until.get(conversation, ()):
            self._typing_until[conversation][feed] = time.monotonic() + TYPING_SECONDS if is_typing else 0
            self.take_stock(conversation)

    def take_stock(self, conversation: str) -> None:
        if feeds := self._typing_until.get(conversation):
            typing = {feed.person for feed, until in feeds.items() if until > time.monotonic()}
            present = {feed.person for feed in feeds}
            self.presences[conversation] = Presence(conversation, sorted(present), sorted(typing))
            self.stir(conversation)

    def stir(self, conversation: str) -> None:
        for feed in self._typing_until.get(conversation, ()):
            feed.stir()

    def seconds_to_next_round(self) -> float:
        """Books a feed's next turn, after those that are booked."""
        now = time.monotonic()
        self._last_round = max(now + ROUND_SECONDS, self._last_round + 1 / MOST_ROUNDS_A_SECOND)
        return self._last_round - now
