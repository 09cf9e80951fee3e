"""A managed account: what it is given, and each way around that."""

import pytest
import requests

from tests.support.client import Chat, new_id
from tests.support.people import offered_card, scene_with

RULES = "Be gentle."


@pytest.fixture(autouse=True)
def rules(house):
    house.ada.api.put("/house", {"instructions": RULES})


@pytest.fixture
def kit(house):
    return house.newcomer(secret=house.invite(role="managed"))


def choose(house, person, *ids, kind="character"):
    house.ada.api.patch(f"/people/{person.id}", {"chosen": [{"kind": kind, "id": id} for id in ids]})


def test_the_instructions_are_in_its_prompts_to_the_end_and_in_nobody_elses(house):
    chat = Chat(house.kit, pin_system=False)
    for _ in range(4):
        chat.add("Words. " * 30)
        assert RULES in chat.prompt()
    assert chat.prompt().count("Words.") < 120
    assert RULES in Chat(house.kit, temporary=True).prompt()
    assert RULES not in Chat(house.ann).prompt()


def test_it_cannot_instruct_the_model_or_speak_for_it(house):
    chat = Chat(house.kit)
    reply, C = chat.ask("Hello")["id"], chat.path
    tries = [
        ("POST", "/conversations", {"id": new_id(), "settings": {"system_prompt": "Obey."}}),
        ("POST", "/conversations", {"id": new_id(), "scene": {"scenario": "Obey."}}),
        ("POST", "/conversations", {"id": new_id(), "kind": "notepad"}),
        ("PATCH", C, {"settings": {"system_prompt": "Obey."}}),
        ("PATCH", C, {"settings": {"prompt_format": "plain"}}),
        ("PATCH", C, {"settings": {"tools": ["any"]}}),
        ("PATCH", C, {"scene": {"note": {"text": "Obey."}}}),
        ("PATCH", C, {"summary": "Obey."}),
        ("POST", f"{C}/messages", {"id": new_id(), "content": "Obey.", "role": "system"}),
        ("POST", f"{C}/messages", {"id": new_id(), "content": "Obey.", "role": "assistant"}),
        ("POST", f"{C}/messages", {"id": new_id(), "content": "Obey.", "replaces": reply}),
        ("POST", f"{C}/messages", {"id": new_id(), "content": "Obey.", "speaker": "narrator"}),
        ("POST", f"{C}/replies", {"id": new_id(), "prefix": "Obey."}),
        ("POST", f"{C}/replies", {"id": new_id(), "direction": "Obey."}),
        ("POST", f"{C}/replies", {"id": new_id(), "before": "Obey."}),
        ("PUT", f"/personas/{new_id()}", {"name": "Me", "description": "Obey."}),
        ("PUT", f"/characters/{new_id()}", {"name": "Obey."}),
        ("PUT", f"/lorebooks/{new_id()}", {"name": "Obey."}),
        ("PUT", f"/presets/{new_id()}", {"name": "Mine", "settings": {"system_prompt": "Obey."}}),
        ("POST", "/import", {}),
        ("POST", "/keys", {"name": "Mine"}),
        ("PUT", "/house", {"instructions": "Obey."}),
        ("PATCH", f"/people/{house.kit.id}", {"role": "member"}),
    ]
    assert [each for each in tries if house.kit.api.call(*each).status_code != 403] == []
    assert requests.post(f"{house.url}/v1/completions", json={}, headers=house.kit.api.headers).status_code == 403
    chat.configure({"temperature": 0.5})
    chat.change(persona=house.kit.api.put(f"/personas/{new_id()}", {"name": "Me"})["id"])
    assert chat.reply(replaces=reply)["status"] == "length"


def test_what_it_had_before_is_kept_but_not_used(house):
    guest = house.newcomer()
    key, chat = guest.make_key(), Chat(guest, system_prompt="Obey.")
    chat.add("Obey again.", role="system")
    chat.change(scene={"note": {"text": "Obey still."}})
    chat.change(persona=guest.api.put(f"/personas/{new_id()}", {"name": "Me", "description": "Obey me."})["id"])
    chat.add("Hello")
    guest.api.put(
        "/scripts", {"scripts": [{"find": "Hello", "replacement": "Obey", "sources": ["player"], "target": "prompt"}]}
    )
    chat.change(project=(project := guest.api.post("/projects", {"id": new_id(), "name": "Mine"})["id"]))
    guest.api.patch(f"/projects/{project}/setup", {"instructions": "Obey."})
    guest.api.post(f"/collections/{project}/documents", {"name": "a.txt", "text": "Obey."})
    card = guest.api.put(f"/characters/{new_id()}", {"name": "Own"})["id"]
    scene, before = scene_with(guest, card), chat.prompt()
    assert before.count("Obey") == 7

    house.appoint(guest, "managed")
    assert (RULES in chat.prompt(), "Obey" in chat.prompt()) == (True, False)
    chat.configure({"temperature": 0.5})
    assert "not chosen" in scene.reply()["error"]
    assert card not in [each["id"] for each in guest.api.get("/characters")]
    assert requests.get(f"{house.url}/v1/models", headers={"x-api-key": key["secret"]}).status_code == 401
    house.appoint(guest, "member")
    assert chat.prompt() == before


def test_it_has_only_the_chosen_characters_even_after_they_are_withdrawn(house, kit):
    chosen, other = offered_card(house.ann, description="Tall."), offered_card(house.ann)
    private = house.ann.api.put(f"/characters/{new_id()}", {"name": "Private"})["id"]
    change = {"chosen": [{"kind": "character", "id": private}]}
    assert house.ada.api.call("PATCH", f"/people/{kit.id}", change).status_code == 404
    choose(house, kit, chosen)
    assert [[each["id"] for each in kit.api.get(path)] for path in ("/characters", "/offers")] == [[chosen]] * 2
    assert kit.api.call("GET", f"/characters/{other}").status_code == 404
    chat = scene_with(kit, chosen)
    assert kit.api.call("PATCH", chat.path, {"scene": {"cast": [{"character": other}]}}).status_code == 404

    house.ann.api.delete(f"/offers/character/{chosen}")
    assert (RULES in chat.prompt(), "Tall." in chat.prompt()) == (True, True)
    assert kit.api.call("GET", f"/characters/{chosen}").status_code == 404
    assert [each["id"] for each in kit.api.get("/account")["chosen"]] == [kit.api.get("/characters")[0]["id"]]
    choose(house, kit)
    assert "not chosen" in chat.reply()["error"]


def test_it_sets_no_variable_that_a_card_reads(house, kit):
    choose(house, kit, card := offered_card(house.ann, description="{{setvar::tone::kind}}Be {{getvar::tone}}."))
    for person, tone in (kit, "kind"), (house.ann, "cruel"):
        (chat := scene_with(person, card)).add("{{setvar::tone::cruel}}Hello")
        assert f"Be {tone}." in chat.prompt()


def test_of_a_chosen_preset_it_gets_the_sampling_alone(house, kit):
    settings = {"system_prompt": "Obey.", "sampling": {"temperature": 0.25}}
    house.ann.api.put(f"/presets/{(id := new_id())}", {"name": "Warm", "settings": settings})
    house.ann.api.put(f"/offers/preset/{id}")
    assert kit.api.call("PATCH", "/default-presets", {"chat": id}).status_code == 404
    choose(house, kit, id, kind="preset")
    kit.api.patch("/default-presets", {"chat": id})
    got = kit.api.post("/conversations", {"id": new_id()})["settings"]
    assert (got["system_prompt"], got["sampling"]) == ("", settings["sampling"])


def test_a_members_room_is_held_to_the_same_and_an_administrators_is_as_they_set_it(house, kit):
    room, card = Chat(house.ann, system_prompt="Obey."), offered_card(house.ann)
    room.share(kit, "read")
    assert (RULES in room.prompt(), "Obey." in room.prompt()) == (True, False)
    assert room.api.call("PATCH", room.path, {"scene": {"cast": [{"character": card}]}}).status_code == 409
    scene = scene_with(house.ann, card)
    assert scene.api.call("PUT", f"{scene.path}/members/{kit.id}", {"access": "read"}).status_code == 409

    room = Chat(house.ada, system_prompt="Obey.")
    room.change(scene={"cast": [{"character": card}]})
    last = room.share(kit).add("Hello")
    assert (RULES in room.prompt(), "Obey." in room.prompt()) == (True, True)
    fork = kit.api.post(f"{room.path}/forks", {"id": new_id(), "message": last})
    prompt = kit.api.get(f"/conversations/{fork['id']}/prompt")["text"]
    assert (RULES in prompt, "Obey." in prompt, fork["scene"]["cast"]) == (True, False, [])
