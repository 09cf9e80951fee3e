import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import requests

from fireside.chat.generation.admission import PAGE_QUEUE
from tests.support.client import ENDLESS, WORDS, Chat, Tab, new_id
from tests.support.server import wait_for


def roles(chat):
    return "".join(message["role"][0] for message in chat.messages())


def test_simultaneous_messages_get_one_order_and_everyone_sees_the_same_stream(either_house):
    house = either_house
    people, room = [house.owner, house.ann, house.ben], Chat(house.owner, sampling=WORDS | {"max_tokens": 24})
    seats = [room, room.share(house.ann), room.share(house.ben)]
    together = threading.Barrier(3)

    def speak(seat):
        together.wait()
        return seat.send("Me first")

    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        tabs = [stack.enter_context(Tab(person, room)) for person in people]
        for reply in list(pool.map(speak, seats)):
            assert len({tab.ended(reply)["content"] for tab in tabs} | {room.message(reply)["content"]}) == 1
    stored = room.messages()
    assert roles(room) == "uauaua"
    assert {(each["author"], each["name"]) for each in stored[::2]} == {(each.id, each.name) for each in people}
    assert all(tab.messages == {each["id"]: each for each in stored} for tab in tabs)
    assert "Ann: Me first" in room.prompt()


def test_presence_and_typing(either_house):
    house, room = either_house, Chat(either_house.owner)
    room.share(house.ann)
    with Tab(house.owner, room) as host:
        with Tab(house.ann, room) as guest:
            wait_for(lambda: host.presence == {"id": room.id, "present": [house.ann.id, "owner"], "typing": []})
            for typing, shown in ((True, [house.ann.id]), (False, []), (True, [house.ann.id])):
                guest.socket.call("typing", {"conversation": room.id, "typing": typing})
                wait_for(lambda shown=shown: host.presence["typing"] == shown)
        wait_for(lambda: host.presence == {"id": room.id, "present": ["owner"], "typing": []})


def test_the_room_chooses_when_it_is_answered(house):
    room = Chat(house.owner)
    ann = room.share(house.ann)
    room.share(house.ben, "read")
    room.change(answers="asked")
    room.send("One")
    ann.send("Two")
    assert roles(room) == "uu"
    ann.reply()
    room.change(answers="round")
    ann.send("Three")
    ann.send("Four")
    assert roles(room) == "uuauu"
    room.ask("Five")
    room.send("Six")
    assert roles(room) == "uuauuuau"


def test_each_speaks_under_their_own_persona_and_cards_stay_their_owners(house):
    room, card, persona = Chat(house.owner), new_id(), new_id()
    house.owner.api.put(f"/characters/{card}", {"name": "Inn", "description": "A twist"})
    house.ann.api.put(f"/personas/{persona}", {"name": "Elf"})
    room.change(scene={"cast": [{"character": card}]})
    ann, ben = room.share(house.ann), room.share(house.ben)
    ann.change(persona=persona)
    assert house.ben.api.call("PATCH", room.path, {"persona": persona}).status_code == 404
    ann.add("Hail")
    assert ben.ask("Hello")["name"] == "Inn"
    assert [each["name"] for each in room.messages()] == ["Elf", "Ben", "Inn"]
    written = ann.reply(speaker="player")
    assert (written["author"], written["name"]) == (house.ann.id, "Elf")
    fork = house.ben.api.post(f"{room.path}/forks", {"id": new_id(), "message": written["id"]})
    seen = [house.ben.api.get(path) for path in (room.path, "/export", f"/conversations/{fork['id']}/prompt")]
    assert "A twist" not in str([*seen, house.ben.api.get("/export", conversation=room.id)])


def test_a_player_changes_only_their_own_messages_and_the_models(house):
    room = Chat(house.owner)
    hosts, ann = room.add("Mine"), room.share(house.ann)
    own, reply = ann.add("Hers"), room.reply()["id"]
    for method, path, body in [
        ("PATCH", f"/messages/{hosts}", {"deleted": True}),
        ("POST", "/messages", {"id": new_id(), "content": "Forged", "replaces": hosts}),
        ("POST", f"/replies?message={own}", {"id": new_id(), "replaces": hosts}),
        *(("PATCH", "", {field: None}) for field in ("title", "trashed", "settings", "summary", "scene", "answers")),
    ]:
        assert house.ann.api.call(method, room.path + path, body).status_code == 403, body
    ann.reply(replaces=reply)
    ann.change(select=reply, pinned=True)
    ann.add("Hers, mended", replaces=own, keep_later=True)
    assert not room.conversation()["pinned"]
    room.share(house.ann, "read")
    assert house.ann.api.call("PATCH", room.path, {"select": reply}).status_code == 403


@pytest.mark.parametrize("how", ["shown out", "leaves", "trashed"])
def test_someone_who_is_out_hears_no_more(house, how):
    room = Chat(house.owner, sampling=ENDLESS)
    room.share(house.ann)
    with Tab(house.ann, room) as tab:
        reply = room.send("Go on")
        wait_for(lambda: tab.text(reply))
        if how == "shown out":
            house.owner.api.delete(f"{room.path}/members/{house.ann.id}")
        elif how == "leaves":
            house.ann.api.post(f"{room.path}/leave")
        else:
            room.change(trashed=True)
        wait_for(lambda: any(room.id in each["removed"] for each in tab.listings))
        heard = len(tab.updates)
        room.stop()
        room.add("Behind her back")
        marker = Chat(house.ann)
        wait_for(lambda: marker.id in str(tab.listings))
        assert len(tab.updates) == heard
    house.ann.api.delete("/trash")
    assert house.ann.api.call("GET", room.path).status_code == 404
    assert room.contents()[-1] == "Behind her back"


def test_drafts_are_private_and_a_notepad_cannot_be_shared(house):
    room, secret = Chat(house.owner), "a private thought " * 12
    ann = room.share(house.ann)
    room.add("Hello")
    house.ann.api.put(f"{room.path}/draft", {"content": secret})
    assert house.owner.api.get(f"{room.path}/draft")["content"] == ""
    assert "private" not in str(house.owner.api.get("/export", conversation=room.id))
    assert ann.ask(secret)["usage"]["cached_tokens"] < 64
    notepad = Chat(house.owner, kind="notepad")
    assert notepad.api.call("PUT", f"{notepad.path}/members/{house.ann.id}", {"access": "read"}).status_code == 409


def test_cached_pages_serve_only_the_same_readers(house):
    opening = new_id() * 20

    def cached_tokens(person, *others):
        chat = Chat(person, system_prompt=opening)
        for other in others:
            chat.share(other, "read")
        return chat.ask("Hello")["usage"]["cached_tokens"]

    assert max(cached_tokens(house.ann), cached_tokens(house.ben), cached_tokens(house.ann, house.ben)) < 10
    assert min(cached_tokens(house.ann), cached_tokens(house.ben, house.ann)) > 100


def test_one_persons_flood_fills_their_queue_and_holds_up_nobody_else(house):
    flood = [Chat(house.ben, sampling=ENDLESS) for _ in range(4)]
    try:
        for chat in flood * (PAGE_QUEUE.most_for_each // 4):
            chat.send("Go on")
        key = {"Authorization": f"Bearer {house.ben.make_key()['secret']}"}
        for refused in (
            house.ben.api.call("POST", f"{flood[0].path}/messages", {"id": "more", "content": "More", "reply": "r"}),
            house.ben.api.call("POST", f"{flood[0].path}/replies", {"id": "more"}),
        ):
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
        assert "More" not in flood[0].contents()
        assert requests.post(f"{house.url}/v1/completions", json={"prompt": "Hello", "max_tokens": 1}, headers=key).ok
        assert Chat(house.ann).ask("Hello")["status"] == "length"
        assert all(each["replying"] for each in house.ben.api.get("/conversations", limit=4))
    finally:
        for chat in flood:
            chat.stop()
    assert Chat(house.ben).ask("Hello")["status"] == "length"
