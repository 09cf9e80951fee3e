"""Who has each conversation open, and who is typing in it. Used on the event loop only."""

import time
from typing import Protocol

import msgspec

TYPING_SECONDS = 5.0  # unless the client says so again


class Presence(msgspec.Struct, frozen=True):
    id: str
    present: list[str]
    typing: list[str]


class Viewer(Protocol):
    person: str

    def wake(self) -> None: ...


class PresenceTracker:
    def __init__(self) -> None:
        self.presences: dict[str, Presence] = {}
        self._typing_until: dict[str, dict[Viewer, float]] = {}  # by conversation, for each of its viewers

    def enter(self, viewer: Viewer, conversation: str) -> None:
        self._typing_until.setdefault(conversation, {})[viewer] = 0
        self.refresh(conversation)

    def leave(self, viewer: Viewer, conversation: str) -> None:
        del self._typing_until[conversation][viewer]
        if not self._typing_until[conversation]:
            del self._typing_until[conversation], self.presences[conversation]
        self.refresh(conversation)

    def set_typing(self, viewer: Viewer, conversation: str, is_typing: bool) -> None:
        if viewer in self._typing_until.get(conversation, ()):
            self._typing_until[conversation][viewer] = time.monotonic() + TYPING_SECONDS if is_typing else 0
            self.refresh(conversation)

    def refresh(self, conversation: str) -> None:
        if viewers := self._typing_until.get(conversation):
            typing = {viewer.person for viewer, until in viewers.items() if until > time.monotonic()}
            present = {viewer.person for viewer in viewers}
            self.presences[conversation] = Presence(conversation, sorted(present), sorted(typing))
            self.wake_viewers(conversation)

    def wake_viewers(self, conversation: str) -> None:
        for viewer in self._typing_until.get(conversation, ()):
            viewer.wake()
