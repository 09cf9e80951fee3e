"""Counts each person's replies, and refuses those past their daily limit."""

import threading
from collections import deque
from datetime import date, datetime, time, timedelta

from fireside.chat.errors import DailyLimitError
from fireside.chat.generation.admission import RECENT_REQUESTS, Admission
from fireside.chat.generation.requests import RequestRecord
from fireside.chat.store import daily_use
from fireside.chat.store.daily_use import DayOfUse
from fireside.chat.store.database import Database


class DailyLimit:
    def __init__(self, database: Database, admission: Admission) -> None:
        self._database, self._admission = database, admission
        self._lock = threading.Lock()
        # A request is among the admission's records both before and after it is stored, and must count once.
        self._stored = deque[str](maxlen=2 * RECENT_REQUESTS)

    def check(self, person: str) -> None:
        """Open replies count already, so that asking for many at once gains nothing."""
        with self._database.read() as db:
            limit = daily_use.limit(db, person)
        if limit is None:
            return
        with self._lock, self._database.read() as db:
            theirs = (each for each in self._admission.records() if each.person == person)
            unstored = (each for each in theirs if each.id not in self._stored)
            pending = sum(each.replies for each in unstored if each.state != "ended" or each.reply_tokens)
            today = daily_use.until(db, person, date.today())[-1]
        if today.replies + pending >= limit:
            wait = datetime.combine(today.day + timedelta(1), time()) - datetime.now()
            raise DailyLimitError(
                f"You have had your replies for today: the limit is {limit:,}. Wait, or ask an administrator.",
                int(wait.total_seconds()) + 1,
            )

    def count(self, record: RequestRecord) -> None:
        """One that failed or was stopped before its first token is no reply."""
        if record.prompt_tokens or record.reply_tokens:
            replies = record.replies if record.reply_tokens else 0
            use = DayOfUse(date.today(), replies, record.prompt_tokens, record.reply_tokens)
            with self._lock, self._database.write() as db:
                daily_use.add(db, record.person, use)
                self._stored.append(record.id)
