"""Favourites, orders and bulk actions of the library, and who may see a scene's pictures."""

import io
import zipfile

import requests
from PIL import Image

from tests.roleplay.test_assets import CHARX
from tests.roleplay.test_files import picture
from tests.support.client import Chat, new_id


def stock(person, *names, **fields):
    return [person.api.put(f"/characters/{new_id()}", {"name": name, **fields})["id"] for name in names]


def scene(person, *cast, **fields):
    chat = Chat(person)
    chat.change(scene={"cast": [{"character": id} for id in cast], **fields})
    return chat


def fetch(house, person, address):
    return requests.get(house.url + address, headers=person.api.headers)


def test_the_library_is_ordered_by_use_and_lists_each_ones_scenes(house):
    api = (person := house.newcomer()).api
    cy, ann, bo = stock(person, "Cy", "Ann", "bo")
    first, second, last, trashed = scene(person, cy, bo), scene(person, cy), scene(person, ann), scene(person, bo)
    trashed.change(trashed=True)
    api.put(f"/characters/{cy}", {"name": "Cy", "description": "Tall"})
    expected = {"name": "Ann bo Cy", "added": "bo Ann Cy", "edited": "Cy bo Ann", "played": "Ann Cy bo"}
    for order, names in (expected | {"scenes": "Cy Ann bo"}).items():
        assert [each["name"] for each in api.get("/characters", order=order)] == names.split(), order
    assert [each["scenes"] for each in api.get("/characters")] == [1, 1, 2]
    assert [each["id"] for each in api.get(f"/characters/{cy}/scenes")] == [second.id, first.id]
    assert api.get("/characters")[0]["played"] == last.conversation()["updated"]


def test_many_are_tagged_starred_exported_and_deleted_at_once(house):
    api = (person := house.newcomer()).api
    ids = stock(person, "Ann", "Ann", "Cy", tags=["Elf", "Old"])
    chat = scene(person, *ids)
    api.patch("/characters", {"ids": ids[:2], "favourite": True, "add_tags": ["elf", " New "], "remove_tags": ["OLD"]})
    listed = [(each["tags"], each["favourite"]) for each in api.get("/characters")]
    assert listed == [(["Elf", "New"], True)] * 2 + [(["Elf", "Old"], False)]
    assert api.get(f"/characters/{ids[0]}/export")["data"]["tags"] == ["Elf", "New"]
    bundle = zipfile.ZipFile(io.BytesIO(api.call("POST", "/characters/exports", {"ids": ids}).content))
    assert bundle.namelist() == ["Ann.json", "Ann [2].json", "Cy.json"]
    assert api.call("DELETE", "/characters", {"ids": ids[:2]}).status_code == 204
    assert [each["name"] for each in api.get("/characters")] == ["Cy"]
    assert [each["character"] for each in chat.conversation()["scene"]["cast"]] == ids[2:]


def test_another_persons_card_is_refused_and_stops_the_whole_action(house):
    mine, theirs = house.newcomer(), house.newcomer()
    card = theirs.api.post("/import", data=CHARX)["library"][0]["id"]
    assets = theirs.api.get(f"/characters/{card}/assets")
    ids = [*stock(mine, "Mine"), card]
    refused = [
        mine.api.call("PATCH", "/characters", {"ids": ids, "favourite": True, "add_tags": ["x"]}),
        mine.api.call("DELETE", "/characters", {"ids": ids}),
        mine.api.call("POST", "/characters/exports", {"ids": ids}),
        mine.api.call("GET", f"/characters/{card}/scenes"),
        mine.api.call("GET", f"/characters/{card}/assets"),
        mine.api.call("POST", f"/characters/{card}/assets?type=emotion&name=joy", data=picture()),
        mine.api.call("DELETE", f"/characters/{card}/assets/{assets[0]['id']}"),
        fetch(house, mine, assets[0]["url"]),
    ]
    assert [each.status_code for each in refused] == [404] * len(refused)
    assert [(each["tags"], each["favourite"]) for each in mine.api.get("/characters")] == [([], False)]
    assert theirs.api.get(f"/characters/{card}/assets") == assets


def test_a_scenes_pictures_are_for_its_members_and_show_nothing_else(house):
    host, guest = house.newcomer(), house.newcomer()
    card = host.api.post("/import", data=CHARX)["library"][0]["id"]
    photo = picture("JPEG", (4000, 2000), comment=b"At home")
    wall, again = (host.api.post("/backgrounds", params={"name": "Wall.jpg"}, data=photo) for _ in range(2))
    assert (wall, wall["name"]) == (again, "Wall")
    chat = scene(host, card)

    def stage(**fields):
        chat.change(scene={"cast": [{"character": card}], **fields})
        return host.api.get(f"{chat.path}/stage")

    pictures = {each["type"]: each["url"] for each in stage()["pictures"]}
    assert list(pictures) == ["portrait", "emotion", "background"]
    assert (stage()["background"], stage(background="none")["background"]) == (pictures["background"], None)
    address = stage(background=wall["id"])["background"]
    assert fetch(house, guest, address).status_code == 404
    chat.share(guest, "read")
    assert {fetch(house, guest, each).headers["Content-Type"] for each in pictures.values()} == {"image/webp"}
    shown = fetch(house, guest, address).content
    assert (Image.open(io.BytesIO(shown)).size, b"At home" in shown) == ((1920, 960), False)
    assert [each["name"] for each in host.api.get("/export", conversation=chat.id)["backgrounds"]] == ["Wall"]

    borrowed = scene(guest, background=wall["id"])
    assert guest.api.get(f"{borrowed.path}/stage")["background"] is None
    for each in (address, pictures["emotion"]):
        assert fetch(house, guest, each.replace(chat.id, borrowed.id)).status_code == 404
    host.api.delete(f"/backgrounds/{wall['id']}")
    assert host.api.get(f"{chat.path}/stage")["background"] == pictures["background"]
