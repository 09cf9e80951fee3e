"""One person's change to a room leaves the others' turns, names and view as they were."""

import pytest

from tests.support.client import ENDLESS, Chat, Tab, new_id
from tests.support.server import wait_for


def said(chat):
    """What people wrote, with a star for each reply."""
    return " ".join("*" if each["role"] == "assistant" else each["content"] for each in chat.messages())


def test_asking_again_keeps_the_others_turns_and_obeys_the_answer_mode(house):
    room = Chat(house.owner)
    ann = room.share(house.ann)
    room.change(answers="round")
    first = ann.add("A1", reply=new_id())
    first = ann.add("A2", replaces=first, reply=new_id())
    assert said(room) == "A2"
    old = room.ask("O1")["id"]
    first = ann.add("A3", replaces=first, reply=(reply := new_id()))
    assert (said(room), room.ended(reply)["depth"], room.message(old)["id"]) == ("A3 O1 *", 2, old)

    room.change(answers="always")
    room.ask("O2")
    first = ann.add("A4", replaces=first, reply=(reply := new_id()))
    assert (said(room), room.ended(reply)["status"]) == ("A4 O1 * O2 *", "length")
    assert room.messages()[2]["id"] == reply

    room.change(answers="asked")
    ann.add("A5", replaces=first, reply=new_id())
    assert said(room) == "A5 O1 * O2 *"
    room.add("O3", replaces=room.messages()[3]["id"], reply=new_id())
    assert said(room) == "A5 O1 * O3"


@pytest.mark.parametrize("how", ["made a reader", "leaves", "removed"])
def test_a_round_goes_on_when_the_last_awaited_player_is_gone(house, how):
    room, guest = Chat(house.owner), house.newcomer()
    room.share(guest)
    room.share(house.ann)
    room.change(answers="round")
    room.send("O1")
    room.share(house.ann, "read")
    assert said(room) == "O1"
    if how == "made a reader":
        room.share(guest, "read")
    elif how == "leaves":
        guest.api.post(f"{room.path}/leave")
    else:
        house.owner.api.delete(f"/people/{guest.id}")
    assert said(room) == "O1 *"


def test_what_the_owner_said_before_sharing_has_their_name(house):
    room = Chat(house.owner)
    first = room.add("Before")
    room.share(house.ben, "read")
    fork = house.ben.api.post(f"{room.path}/forks", {"id": new_id(), "message": first})
    assert house.ben.api.get(f"/conversations/{fork['id']}/messages")[0]["name"] == "Olive"
    room.share(house.ann).add("After")
    assert [each["name"] for each in room.messages()] == ["Olive", "Ann"]
    assert "Olive: Before" in room.prompt()


def test_a_reader_can_read_another_branch_without_moving_the_room(house):
    room = Chat(house.owner)
    old = room.add("Old")
    room.add("Older's sequel")
    room.add("New", replaces=old)
    room.share(house.ann, "read")
    branch = house.ann.api.get(f"{room.path}/messages", through=old)
    assert ([each["content"] for each in branch], said(room)) == (["Old", "Older's sequel"], "New")


def test_the_status_counts_replies_that_wait_for_another_in_their_room(house):
    room = Chat(house.owner, sampling=ENDLESS)
    with Tab(house.owner) as tab:
        try:
            for each in (room, room.share(house.ann), room.share(house.ben)):
                each.send("Go on")
            wait_for(lambda: tab.statuses and tab.statuses[-1]["queued_replies"] == 2)
        finally:
            room.stop()
    assert house.owner.api.get("/status")["queued_replies"] == 0
