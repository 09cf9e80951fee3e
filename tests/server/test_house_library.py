"""Offering, using, copying and withdrawing."""

import json

import pytest

from tests.support.client import Chat, new_id
from tests.support.people import offered_card, scene_with


def cast_of(chat):
    return [member["character"] for member in chat.conversation()["scene"]["cast"]]


def lorebook(person, content):
    body = {"name": "Lore", "entries": [{"content": content, "constant": True}]}
    return person.api.put(f"/lorebooks/{new_id()}", body)["id"]


def test_others_use_it_as_it_is_and_cannot_change_it(house):
    ann, ben = house.ann, house.ben
    card = ann.api.put(f"/characters/{new_id()}", {"name": "Bo", "description": "Tall."})["id"]
    assert ben.api.call("PUT", f"/offers/character/{card}").status_code == 404
    assert ben.api.call("POST", f"/offers/character/{card}/copies").status_code == 404
    ann.api.put(f"/offers/character/{card}")
    assert {"kind": "character", "id": card, "name": "Bo", "owner": ann.id, "owner_name": "Ann"} in ben.api.get(
        "/offers"
    )
    assert card in [each["id"] for each in ben.api.get("/characters")]
    chat = scene_with(ben, card)
    ann.api.put(f"/characters/{card}", {"name": "Bo", "description": "Short."})
    assert "Short." in chat.prompt()

    assert ben.api.call("PUT", f"/characters/{card}", {"name": "Mine"}).status_code == 409
    for path in (f"/characters/{card}", f"/characters/{card}/portrait"):
        assert ben.api.call("DELETE", path).status_code == 404
    assert ben.api.call("DELETE", f"/offers/character/{card}").status_code == 403
    fork = ben.api.post(f"{chat.path}/forks", {"id": new_id(), "message": chat.add("Hello")})
    assert fork["scene"]["cast"][0]["character"] == card
    house.ada.api.delete(f"/offers/character/{card}")
    assert ben.api.call("GET", f"/characters/{card}").status_code == 404


def test_a_copy_has_its_own_lorebooks_and_no_later_edit(house):
    book = lorebook(house.ann, "Oaks.")
    card = offered_card(house.ann, description="Tall.", lorebooks=[book])
    assert house.ben.api.call("GET", f"/lorebooks/{book}").status_code == 404
    copy = house.ben.api.post(f"/offers/character/{card}/copies")["id"]
    house.ann.api.put(f"/characters/{card}", {"name": "Bo", "description": "Short."})
    house.ann.api.delete(f"/lorebooks/{book}")
    prompt = scene_with(house.ben, copy).prompt()
    assert ["Tall." in prompt, "Oaks." in prompt, "Short." in prompt] == [True, True, False]


@pytest.mark.parametrize("how", ["withdrawn", "deleted", "its owner removed"])
def test_a_scene_goes_on_unchanged_when_what_it_uses_is(house, how):
    giver, ben = house.newcomer(), house.ben
    card = offered_card(giver, description="Tall.", first_mes="Hi.")
    giver.api.put(f"/offers/lorebook/{(book := lorebook(giver, f'Elms {card}.'))}")
    own = ben.api.put(f"/characters/{new_id()}", {"name": "Cy", "lorebooks": [book]})["id"]
    chats = scene_with(ben, card, lorebooks=[book]), scene_with(ben, own)
    chats[0].add("Psst.", whisper=[card])
    before = [chat.prompt() for chat in chats]
    assert "Tall." in before[0]
    assert all("Elms" in prompt for prompt in before)

    if how == "its owner removed":
        house.owner.api.delete(f"/people/{giver.id}")
    for kind, id in {"character": card, "lorebook": book}.items():
        if how == "withdrawn":
            giver.api.delete(f"/offers/{kind}/{id}")
            giver.api.put(f"/{kind}s/{id}", {"name": "Private"})
        elif how == "deleted":
            giver.api.delete(f"/{kind}s/{id}")
    assert [chat.prompt() for chat in chats] == before
    (copy,) = cast_of(chats[0])
    assert (copy != card, chats[0].messages()[0]["speaker"]) == (True, copy)
    assert copy in chats[0].messages()[1]["audience"]["whisper"]
    assert ben.api.get(f"/characters/{copy}")["name"] == "Bo"
    assert not {card, book} & {each["id"] for each in ben.api.get("/offers")}


def test_a_temporary_scene_gets_the_copy_too_and_goes_without_what_its_owner_deletes(house):
    ann, ben = house.ann, house.ben
    card, book = offered_card(ann, description="Tall.", first_mes="Hi."), lorebook(ben, "Alders.")
    chat = Chat(ben, temporary=True)
    chat.change(scene={"cast": [{"character": card}], "lorebooks": [book]})
    before = chat.prompt()
    ann.api.delete(f"/offers/character/{card}")
    ann.api.put(f"/characters/{card}", {"name": "Private"})
    assert "Tall." in chat.prompt() == before
    assert [card] != cast_of(chat) == [chat.messages()[0]["speaker"]]
    ben.api.delete(f"/lorebooks/{book}")
    assert chat.conversation()["scene"]["lorebooks"] == []
    ben.api.delete(chat.path)


def test_an_export_holds_just_the_offered_cards_that_its_scenes_use(house):
    guest, used, unused = house.newcomer(), offered_card(house.ann), offered_card(house.ann)
    scene_with(guest, used)
    exported = guest.api.get("/export")
    assert [each["id"] for each in exported["characters"]] == [used]
    assert unused not in json.dumps(exported)


@pytest.mark.parametrize("path", ["/offers/collection", "/projects"])
def test_a_project_goes_on_drawing_on_a_collection_that_is_withdrawn_or_deleted(house, path):
    ann, ben = house.ann, house.ben
    theirs, mine = (each.api.post("/projects", {"id": new_id(), "name": "Recipes"})["id"] for each in (ann, ben))
    ann.api.post(f"/collections/{theirs}/documents", {"name": "a.txt", "text": "Sloe gin."})
    assert ben.api.call("PATCH", f"/projects/{mine}", {"collections": [theirs]}).status_code == 404
    ann.api.put(f"/offers/collection/{theirs}")
    ben.api.patch(f"/projects/{mine}", {"collections": [theirs]})
    (chat := Chat(ben)).change(project=mine)
    assert "Sloe gin." in (before := chat.prompt())
    assert ben.api.call("POST", f"/collections/{theirs}/documents", {"name": "b", "text": "b"}).status_code == 404
    assert ben.api.call("GET", f"/projects/{theirs}").status_code == 404
    assert theirs not in str(house.kit.api.get("/collections"))
    ann.api.delete(f"{path}/{theirs}")
    assert chat.prompt() == before
    assert theirs not in str([ben.api.get("/collections"), ben.api.get("/offers")])


def test_a_preset_is_offered_and_copied_and_stays_the_default_of_whoever_chose_it(house):
    def count(person):
        return sum(each["name"] == id for each in person.api.get("/presets", built_in=True))

    guest, id = house.newcomer(), new_id()
    house.ann.api.put(f"/presets/{id}", {"name": "Before an edit", "settings": {}})
    house.ann.api.put(f"/offers/preset/{id}")
    house.ann.api.put(f"/presets/{id}", {"name": id, "settings": {"system_prompt": "Be warm."}})
    house.ben.api.put(f"/presets/{id}", {"name": "The same id", "settings": {}})
    assert house.ben.api.call("PUT", f"/offers/preset/{id}").status_code == 409
    house.ben.api.delete(f"/presets/{id}")
    house.ben.api.post(f"/offers/preset/{id}/copies")
    guest.api.patch("/default-presets", {"chat": id})
    assert [count(each) for each in (house.ben, guest, house.ada)] == [2, 1, 1]
    house.ann.api.delete(f"/presets/{id}")
    assert [count(each) for each in (house.ben, guest, house.ada)] == [1, 1, 0]
    assert guest.api.post("/conversations", {"id": new_id()})["settings"]["system_prompt"] == "Be warm."
