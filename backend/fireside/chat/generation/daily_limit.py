"""Counts each person's replies, and refuses those past their daily limit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta

from fireside.chat.errors import DailyLimitError, StorageError
from fireside.chat.generation.requests import Request, RequestRecord
from fireside.chat.store import daily_use
from fireside.chat.store.daily_use import DayOfUse
from fireside.chat.store.database import Database


class DailyLimit:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()  # so that a request which is ending counts once: as open, or as stored
        self._open: dict[str, Request] = {}
        self._reserved: dict[int, str] = {}  # the person, by the thread that is about to begin their request

    @contextmanager
    def reserved(self, person: str) -> Iterator[None]:
        """Checks, and holds a place until this thread begins a request."""
        self.check(person, reserve=True)
        try:
            yield
        finally:
            self._reserved.pop(threading.get_ident(), None)

    def check(self, person: str, *, reserve: bool = False) -> None:
        """Open replies count already, so that asking for many at once gains nothing.

        A reserved place may come to nothing, so it stands in the way only of another, and ends no round.
        """
        with self._database.read() as db:
            limit = daily_use.limit(db, person)
        if limit is None:
            return
        with self._lock, self._database.read() as db:
            pending = list(self._reserved.values()).count(person) if reserve else 0  # first, as `begin` moves them
            pending += sum(each.places for each in self._open.copy().values() if each.person == person)
            today = daily_use.until(db, person, date.today())[-1]
            if today.replies + pending >= limit:
                wait = datetime.combine(today.day + timedelta(1), time()) - datetime.now()
                raise DailyLimitError(
                    f"You have had your replies for today: the limit is {limit:,}. Wait, or ask an administrator.",
                    int(wait.total_seconds()) + 1,
                )
            if reserve:
                self._reserved[threading.get_ident()] = person

    def begin(self, request: Request) -> None:
        self._open[request.id] = request
        self._reserved.pop(threading.get_ident(), None)

    def end(self, record: RequestRecord) -> None:
        """One that failed or was stopped before its first token is no reply."""
        if not (record.prompt_tokens or record.reply_tokens):
            del self._open[record.id]
            return
        replies = record.replies if record.reply_tokens else 0
        use = DayOfUse(date.today(), replies, record.prompt_tokens, record.reply_tokens)
        with self._lock:
            del self._open[record.id]
            with suppress(StorageError), self._database.write() as db:  # the reply is whole, even on a full disk
                daily_use.add(db, record.person, use)
