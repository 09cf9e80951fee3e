import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from fireside.chat.errors import BusyError, DailyLimitError, NotFoundError
from fireside.chat.generation.admission import API_QUEUE, PAGE_QUEUE, STARTED_CALLS, Admission
from fireside.chat.generation.daily_limit import DailyLimit
from fireside.chat.generation.requests import Request
from fireside.chat.store import daily_use, people
from fireside.chat.store.database import Database


@pytest.fixture
def admission(tmp_path):
    with closing(Database(tmp_path)) as database:
        with database.write() as db:
            people.save(db, people.Person("kit", "Kit"), people.NO_PASSWORD)
            daily_use.set_limit(db, "kit", 2)
        yield Admission(DailyLimit(database))


def call(admission, person="ann", places=1):
    admission.enter(request := Request(person, "/v1/completions"))
    admission.widen(request, places)
    return request


def test_calls_and_replies_fill_only_their_own_queues(admission):
    flood = [call(admission, person, API_QUEUE.most_for_each) for person in ("ann", "ben")]
    with pytest.raises(BusyError, match="Your queue of API calls is full"):
        call(admission, "ann")
    with pytest.raises(BusyError, match="The server's queue of API calls is full"):
        call(admission, "cy")
    with ExitStack() as held:
        for place in range(PAGE_QUEUE.most_in_all):
            held.enter_context(admission.reserved(["ann", "ben", "cy", "di"][place // PAGE_QUEUE.most_for_each]))
        with pytest.raises(BusyError, match="The server's queue is full"):
            admission.enter(Request("late"))
        admission.leave(flood[0])
        call(admission, "cy")
    assert admission.total() == API_QUEUE.most_for_each + 1


def test_a_persons_calls_start_in_order_as_earlier_ones_end(admission):
    admission.wait_turn(wide := call(admission, places=STARTED_CALLS))
    gone = call(admission)
    gone.abandon()
    admission.wait_turn(gone)
    admission.leave(gone)
    waiting = threading.Thread(target=admission.wait_turn, args=[next_call := call(admission)])
    waiting.start()
    admission.wait_turn(call(admission, "ben"))
    assert not next_call.may_go_on.is_set()
    admission.leave(wide)
    waiting.join()


def test_a_request_counts_against_the_daily_limit_while_it_is_open_and_a_refused_one_is_listed(admission):
    admitted = call(admission, "kit", places=2)
    with pytest.raises(DailyLimitError), admission.reserved("kit"):
        pass
    with pytest.raises(DailyLimitError):
        admission.enter(refused := Request("kit", "/v1/completions"))
    admission.leave(refused)
    admission.leave(admitted)
    assert ([record.id for record in admission.records()], admission.total()) == ([admitted.id, refused.id], 0)
    with pytest.raises(NotFoundError):
        admission.cancel(admitted.id)
    call(admission, "kit")  # that one wrote nothing


def test_a_reserved_place_counts_once_against_the_daily_limit_but_ends_no_round(admission):
    def reserve():
        with admission.reserved("kit"):
            pass

    with ThreadPoolExecutor(1) as other, admission.reserved("kit"):
        admission.enter(Request("kit"), is_stored=True)
        other.submit(reserve).result()
    with ThreadPoolExecutor(1) as other, admission.reserved("kit"):
        for ask in (reserve, lambda: call(admission, "kit")):
            assert isinstance(other.submit(ask).exception(), DailyLimitError)
        other.submit(admission.daily_limit.check, "kit").result()
    reserve()
