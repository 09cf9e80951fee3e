"""The temporary chats that are open, and when each ends."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

ID_PREFIX = "temporary-"
IDLE_SECONDS = 600  # a phone drops its link whenever its screen is locked
MAX_FOR_EACH = 8  # of a person's, of which the one that was left first gives way

Parts = TypeVar("Parts")


@dataclass
class _Chat(Generic[Parts]):
    owner: str
    parts: Parts
    used: float = field(default_factory=time.monotonic)


class TemporaryChats(Generic[Parts]):
    """Each has parts of its own, such as its database, which are given to `on_end` when it ends."""

    def __init__(self, is_watched: Callable[[str], bool], on_end: Callable[[str, str, Parts], None]) -> None:
        self._is_watched, self._on_end = is_watched, on_end
        self._lock = threading.Lock()
        self._chats: dict[str, _Chat[Parts]] = {}

    def begin(self, person: str, make: Callable[[str], Parts]) -> str:
        """Its id is made here, so that it can stand in for no stored conversation's."""
        id = ID_PREFIX + secrets.token_hex(12)
        with self._lock:
            self._chats[id] = _Chat(person, make(id))
            own = sorted((chat.used, each) for each, chat in self._chats.items() if chat.owner == person)
        for _, each in own[:-MAX_FOR_EACH]:
            self.end(each)
        return id

    def use(self, person: str | None, id: str | None) -> Parts | None:
        """None unless it is an open temporary chat of that person's."""
        chat = self._chats.get(id or "")
        if not chat or chat.owner != person:
            return None
        chat.used = time.monotonic()
        return chat.parts

    def parts(self) -> dict[str, Parts]:
        return {id: chat.parts for id, chat in self._chats.copy().items()}

    def end(self, id: str) -> None:
        with self._lock:
            chat = self._chats.pop(id, None)
        if chat:
            self._on_end(chat.owner, id, chat.parts)

    def end_all_of(self, person: str) -> None:
        for id, chat in self._chats.copy().items():
            if chat.owner == person:
                self.end(id)

    def end_idle(self, now: float) -> None:
        for id, chat in self._chats.copy().items():
            if self._is_watched(id):
                chat.used = now
            elif now - chat.used >= IDLE_SECONDS:
                self.end(id)

    def keep_ending_idle(self, closing: threading.Event) -> None:
        while not closing.wait(IDLE_SECONDS / 20):
            self.end_idle(time.monotonic())
