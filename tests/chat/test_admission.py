import threading
from contextlib import ExitStack

import pytest

from fireside.chat.errors import BusyError, NotFoundError, StorageError
from fireside.chat.generation.admission import API_QUEUE, PAGE_QUEUE, STARTED_CALLS, Admission
from fireside.chat.generation.requests import Request


def call(admission, person="ann", places=1):
    admission.enter(request := Request(person, "/v1/completions"))
    admission.widen(request, places)
    return request


def test_calls_and_replies_fill_only_their_own_queues():
    admission = Admission()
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


def test_a_persons_calls_start_in_order_as_earlier_ones_end():
    admission = Admission()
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


def test_checks_refuse_and_listeners_hear_only_of_what_was_admitted():
    def check(person):
        if person == "ben":
            raise BusyError("That is all for today.", 3600)

    def listen(record):
        heard.append(record.person)
        raise StorageError("The disk is full.")

    admission, heard = Admission(), []
    admission.checks.append(check)
    admission.listeners.append(listen)
    with pytest.raises(BusyError), admission.reserved("ben"):
        pass
    with pytest.raises(BusyError):
        admission.enter(refused := Request("ben", "/v1/completions"))
    admission.leave(refused)
    admission.leave(admitted := call(admission))
    assert (heard, admission.total()) == (["ann"], 0)
    assert [record.person for record in admission.records()] == ["ann", "ben"]
    with pytest.raises(NotFoundError):
        admission.cancel(admitted.id)
