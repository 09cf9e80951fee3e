"""Counts each person's replies, and refuses those past their daily limit."""

import threading
from contextlib import suppress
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

    def check(self, person: str) -> None:
        """Open replies count already, so that asking for many at once gains nothing."""
        with self._database.read() as db:
            limit = daily_use.limit(db, person)
        if limit is None:
            return
        with self._lock, self._database.read() as db:
            pending = sum(each.places for each in self._open.copy().values() if each.person == person)
            today = daily_use.until(db, person, date.today())[-1]
        if today.replies + pending >= limit:
            wait = datetime.combine(today.day + timedelta(1), time()) - datetime.now()
            raise DailyLimitError(
                f"You have had your replies for today: the limit is {limit:,}. Wait, or ask an administrator.",
                int(wait.total_seconds()) + 1,
            )

    def begin(self, request: Request) -> None:
        self._open[request.id] = request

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
