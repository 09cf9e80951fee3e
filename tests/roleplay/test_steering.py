"""Directions, several versions at once, default presets and quick replies."""

import json

import pytest

from tests.support.client import ENDLESS, WORDS, Chat, Tab, new_id
from tests.support.scenes import Play, in_order, stock, unread
from tests.support.server import wait_for

PAGE_TOKENS = 32


def plain(person, **sampling):
    return Chat(person, sampling=WORDS | sampling, reasoning_effort="none")


def view(chat, **query):
    return chat.api.get(f"{chat.path}/prompt", **query)


@pytest.mark.parametrize("prompt_format", ["chatml", "mistral", "plain"])
@pytest.mark.parametrize("is_scene", [False, True])
def test_a_direction_stands_at_the_end_of_one_prompt_and_is_no_message(house, is_scene, prompt_format):
    chat = Play(house.owner, ["Odo"]) if is_scene else plain(house.owner)
    chat.configure(prompt_format=prompt_format)
    first = chat.ask("Tell me more. " * 30 + "Will you?")
    second = chat.reply(replaces=first["id"], direction=" She refuses. ")
    shown = view(chat, message=second["id"])
    assert in_order(shown["text"], "Will you?", "She refuses.]")
    assert (shown["changed"], shown["tokens"]) == (False, second["usage"]["prompt_tokens"])
    assert unread(second) <= second["usage"]["prompt_tokens"] - first["usage"]["prompt_tokens"] + PAGE_TOKENS
    assert (second["direction"], len(chat.messages()), "refuses" in chat.prompt()) == ("She refuses.", 2, False)
    assert chat.reply(replaces=second["id"])["direction"] == ""


def test_a_long_direction_finds_room_in_a_full_window(house):
    chat = plain(house.owner)
    for _ in range(7):
        chat.add("Tell me more. " * 50)
    reply = chat.reply(direction="x" * 1000)
    assert (reply["status"], reply["usage"]["reply_tokens"]) == ("length", 8)
    assert "x" * 1000 in view(chat, message=reply["id"])["text"]


def test_versions_differ_and_share_one_prefill(house):
    chat = plain(house.owner, seed=1, temperature=5, max_tokens=20)
    chat.configure(system_prompt=new_id())
    asked = chat.add("Tell me more. " * 100)
    first = chat.reply(versions=4)
    versions = [chat.ended(id) for id in first["siblings"]]
    assert ({each["parent"] for each in versions}, len({each["content"] for each in versions})) == ({asked}, 4)
    assert chat.conversation()["leaf"] == first["id"] == first["siblings"][0]
    assert sum(map(unread, versions)) <= first["usage"]["prompt_tokens"] + 3 * PAGE_TOKENS


def test_versions_grow_together_and_going_on_from_one_stops_the_others(house):
    play = Play(house.owner, ["Odo", "Pip"], order="manual", sampling=ENDLESS)
    with Tab(house.owner, play) as tab:
        body = {"id": new_id(), "speaker": play.ids["Pip"], "versions": 3}
        *others, chosen = play.api.post(f"{play.path}/replies", body)["siblings"]
        wait_for(lambda: all(map(tab.text, [*others, chosen])))
        play.change(select=chosen)
        play.add("That one.")
        assert [(tab.ended(id)["status"], tab.ended(id)["name"]) for id in others] == [("stopped", "Pip")] * 2
        assert play.message(chosen)["status"] == "writing"
        play.stop()


@pytest.mark.parametrize("fields", [{"versions": 9}, {"versions": 2, "turns": 2}, {"direction": "x" * 1001}])
def test_what_cannot_be_steered_is_refused(house, fields):
    chat = plain(house.owner)
    assert chat.api.call("POST", f"{chat.path}/replies", {"id": new_id(), **fields}).status_code == 400
    assert chat.messages() == []


def test_new_conversations_begin_with_the_default_preset(house):
    person = house.newcomer()
    api, (odo, pip) = person.api, (stock(person, "characters", name=name) for name in ("Odo", "Pip"))

    def scene(*cast):
        return {"cast": [{"character": id} for id in cast]}

    def begun(**fields):
        return api.post("/conversations", {"id": new_id(), **fields})["settings"]["sampling"]

    def recast(**fields):
        id = api.post("/conversations", {"id": new_id(), **fields})["id"]
        return api.patch(f"/conversations/{id}", {"scene": scene(odo)})["settings"]["sampling"]

    (story,) = api.get("/presets", built_in=True)
    assert (api.get("/presets"), story["settings"]["sampling"]["dry_multiplier"]) == ([], 0.8)
    assert (begun(), begun(scene=scene(odo), settings={})) == ({}, {})
    assert begun(scene=scene(odo)) == recast() == story["settings"]["sampling"]

    for id, top_k in (("calm", 1), ("wild", 2)):
        api.put(f"/presets/{id}", {"name": id, "settings": {"sampling": {"top_k": top_k}}})
    chosen = {"chat": "calm", "scene": None, "characters": {odo: "wild"}}
    assert api.patch("/default-presets", chosen) == chosen
    assert [begun(), begun(scene=scene(odo)), begun(scene=scene(odo, pip))] == [{"top_k": 1}, {"top_k": 2}, {}]
    assert (recast(), recast(settings={"sampling": {"top_k": 7}})) == ({"top_k": 2}, {"top_k": 7})

    assert api.call("PATCH", "/default-presets", {"chat": "none"}).status_code == 404
    assert house.ben.api.call("PATCH", "/default-presets", {"characters": {odo: "story"}}).status_code == 404
    api.delete("/presets/calm")
    api.delete(f"/characters/{odo}")
    assert api.get("/default-presets") == {"chat": None, "scene": None, "characters": {}}


def test_in_a_group_each_character_samples_by_its_own_preset(house):
    play = Play(house.owner, ["Odo", "Pip"], order="fixed")
    play.api.put("/presets/curt", {"name": "Curt", "settings": {"sampling": {"max_tokens": 2}}})
    play.api.patch("/default-presets", {"characters": {play.ids["Pip"]: "curt"}})
    assert [turn["usage"]["reply_tokens"] for turn in play.answers("Well?")] == [8, 2]


def test_quick_replies_and_defaults_are_each_persons_own_and_move_with_an_export(house):
    person, other = house.newcomer(), house.newcomer()
    replies = [{"id": id, "label": id, "text": "Go on.", "action": "send", "shown_in": "all"} for id in "ba"]
    person.api.put("/quick-replies", {"replies": replies})
    assert (person.api.get("/quick-replies"), other.api.get("/quick-replies")) == (replies, [])
    assert person.api.call("PUT", "/quick-replies", {"replies": replies * 2}).status_code == 400
    odo = stock(person, "characters", name="Odo")
    person.api.put("/presets/calm", {"name": "Calm", "settings": {}})
    person.api.patch("/default-presets", {"chat": "calm", "characters": {odo: "calm"}})

    other.api.post("/import", data=json.dumps(person.api.get("/export")))
    (copy,) = other.api.get("/characters")
    assert other.api.get("/quick-replies") == replies
    assert other.api.get("/default-presets") == {"chat": "calm", "scene": "story", "characters": {copy["id"]: "calm"}}
