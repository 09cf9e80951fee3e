"""Admits every reply and API call. Each kind has a queue of its own, so that no flood of calls fills the page's."""

import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from fireside.chat.errors import BusyError, NotFoundError
from fireside.chat.generation.daily_limit import DailyLimit
from fireside.chat.generation.requests import Request, RequestRecord
from fireside.kernels.paging import SLOTS


class Queue(NamedTuple):
    name: str
    most_for_each: int
    most_in_all: int


PAGE_QUEUE = Queue("queue", 64, 256)
API_QUEUE = Queue("queue of API calls", 256, 512)  # each has a thread and a connection
# The others wait here, where they hold no model and so delay no switch. An engine could run no more anyway.
STARTED_CALLS = SLOTS
RETRY_SECONDS = 5
RECENT_REQUESTS = 100


class Admission:
    def __init__(self, daily_limit: DailyLimit) -> None:
        self.daily_limit = daily_limit
        self._lock = threading.Lock()
        self._open: dict[str, Request] = {}
        self._places = {PAGE_QUEUE: Counter[str](), API_QUEUE: Counter[str]()}
        self._in_line: list[Request] = []
        self._recent = deque[RequestRecord](maxlen=RECENT_REQUESTS)

    def enter(self, request: Request, *, is_stored: bool = False) -> None:
        """A reply that `is_stored` already is counted, and never refused."""
        with nullcontext() if is_stored else self.daily_limit.reserved(request.person):
            with self._lock:
                self._take(_queue_of(request), request.person, request.places, may_refuse=not is_stored)
                self._open[request.id] = request
            self.daily_limit.begin(request)

    def wait_turn(self, call: Request) -> None:
        """Until few enough of the person's calls have started, or it is abandoned."""
        with self._lock:
            self._in_line.append(call)
            self._start_next(call.person)
        call.may_go_on.wait()

    def widen(self, call: Request, places: int) -> None:
        """For one that turns out to ask for several replies."""
        with self._lock:
            self._take(API_QUEUE, call.person, places - call.places)
            call.places = places

    def leave(self, request: Request) -> None:
        """Also for one that was refused, which is then listed among the recent ones."""
        record = request.record(has_ended=True)
        with self._lock:
            self._recent.appendleft(record)
            if not self._open.pop(request.id, None):
                return
            self._places[_queue_of(request)][request.person] -= request.places
            if request in self._in_line:
                self._in_line.remove(request)
                self._start_next(request.person)
        self.daily_limit.end(record)

    @contextmanager
    def reserved(self, person: str) -> Iterator[None]:
        """While a reply in the page is stored and started."""
        with self.daily_limit.reserved(person):
            with self._lock:
                self._take(PAGE_QUEUE, person, 1)
            try:
                yield
            finally:
                with self._lock:
                    self._places[PAGE_QUEUE][person] -= 1

    def cancel(self, id: str) -> None:
        if not (request := self._open.get(id)):
            raise NotFoundError("That request has ended.")
        request.cancel()

    def records(self) -> list[RequestRecord]:
        """The open ones, the oldest first, and then the recent ones, the latest first."""
        with self._lock:
            return [*(request.record() for request in self._open.values()), *self._recent]

    def total(self) -> int:
        with self._lock:
            return sum(places.total() for places in self._places.values())

    def _take(self, queue: Queue, person: str, places: int, may_refuse: bool = True) -> None:
        taken = self._places[queue]
        is_theirs_full = taken[person] + places > queue.most_for_each
        if may_refuse and (is_theirs_full or taken.total() + places > queue.most_in_all):
            whose, most = ("Your", queue.most_for_each) if is_theirs_full else ("The server's", queue.most_in_all)
            message = f"{whose} {queue.name} is full: it holds {most} replies. Try again when some have ended."
            raise BusyError(message, RETRY_SECONDS)
        taken[person] += places

    def _start_next(self, person: str) -> None:
        ahead = 0
        for call in (each for each in self._in_line if each.person == person):
            if ahead >= STARTED_CALLS:
                return
            call.may_go_on.set()
            ahead += call.places


def _queue_of(request: Request) -> Queue:
    return API_QUEUE if request.is_api else PAGE_QUEUE
