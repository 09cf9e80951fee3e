import math

import pytest

from fireside.worker.switching import PERSON_LINGER_SECONDS, TURN_LINGERS, Asker, Need, Resident, plan_switch

LOAD = 10.0
GPU = ("cuda:0",)


def resident(size=8, device="cuda:0", loaded_at=0.0, is_replaced=False, **used_at):
    used = {Asker[name.upper()]: time for name, time in used_at.items()}
    return Resident(
        footprint={device: size}, loaded_at=loaded_at, load_seconds=LOAD, used_at=used, is_replaced=is_replaced
    )


def plan(residents, asker=Asker.PERSON, since=1000.0, need=8, free=0, most=9, devices=GPU):
    return plan_switch(asker, since, Need(devices, need), residents, {"cuda:0": free, "cpu": 0}, most)


def test_models_that_fit_together_stay_together_up_to_the_limit():
    old, recent = resident(person=10), resident(person=20)
    assert plan([old, recent], free=8) == ([], -math.inf)
    assert plan([old, recent], free=8, most=2).leaving == [old]
    assert plan([old, recent], free=7).leaving == [old]
    assert plan([old, recent], need=16).leaving == plan([old, recent], need=math.inf).leaving == [old, recent]


def test_none_goes_whose_room_would_not_help():
    small, elsewhere, large = resident(1, person=1), resident(99, "cpu", person=2), resident(8, person=3)
    assert plan([small, elsewhere, large]).leaving == [large]
    assert plan([small, elsewhere, large], devices=("cpu",)).leaving == [elsewhere]


def test_one_that_is_replaced_goes_although_there_is_room():
    replaced = resident(is_replaced=True, person=math.inf)
    assert plan([replaced, resident()], Asker.OWNER, free=99) == ([replaced], -math.inf)


def test_a_quiet_model_goes_before_a_busy_one_and_then_one_that_only_api_calls_use_at_once():
    quiet, persons, scripts = resident(person=2000), resident(person=math.inf), resident(api=math.inf)
    assert plan([quiet, persons, scripts]).leaving == [quiet]
    assert plan([persons, scripts]) == ([scripts], -math.inf)


@pytest.mark.parametrize(
    ("asker", "used", "at"),
    [
        (Asker.PERSON, {"person": 999}, 999 + LOAD),
        (Asker.PERSON, {"person": math.inf}, 1000 + TURN_LINGERS * LOAD),
        (Asker.API, {"api": 999}, 999 + LOAD),
        (Asker.API, {"person": 999}, 999 + PERSON_LINGER_SECONDS),
        (Asker.API, {"person": math.inf}, 1000 + TURN_LINGERS * PERSON_LINGER_SECONDS),
        (Asker.PERSON, {"person": math.inf, "loaded_at": 1030}, 1030 + TURN_LINGERS * LOAD),
    ],
)
def test_a_quiet_model_lingers_and_a_busy_one_has_a_turn(asker, used, at):
    assert plan([resident(**used)], asker).at == at


@pytest.mark.parametrize("asker", ["person", "api"])
def test_two_who_never_stop_asking_lose_a_fifth_of_the_time_to_loading_and_share_the_rest(asker):
    """Each asks for a reply of two seconds, one second after their last. Only one of their models fits."""
    now = loading = 0.0
    asked_at, replies, turn = [0.0, 0.0], [0, 0], 0
    while now < 3600:
        loaded_at = now = now + LOAD
        loading += LOAD
        while True:
            now, replies[turn] = now + 2, replies[turn] + 1
            asked_at[turn] = now + 1
            switch = plan([resident(loaded_at=loaded_at, **{asker: now})], Asker[asker.upper()], asked_at[1 - turn])
            if switch.at <= asked_at[turn]:
                break
            now = asked_at[turn]
        turn = 1 - turn
    assert loading / now <= 1 / 5
    assert min(replies) > 0.95 * max(replies)
