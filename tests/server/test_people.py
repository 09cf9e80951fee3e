import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from fireside.server.auth import passwords
from fireside.server.errors import TooManyTriesError
from tests.support.client import ENDLESS, Chat, Tab, new_id
from tests.support.history import export
from tests.support.people import HOST, PASSWORD, House, Person
from tests.support.server import APP, Server, wait_for
from tests.support.vision import blotches, file_of


def run(house, *arguments, typed=""):
    command = [sys.executable, APP, *arguments, "--sessions-dir", house.data_folder]
    # In a session of its own it has no terminal, and reads the password from its input.
    return subprocess.run(command, input=typed, text=True, capture_output=True, start_new_session=True)


def test_the_owner_comes_in_once_by_the_link_and_keeps_what_was_there(tmp_path, tiny):
    alone = Server(tmp_path, tiny).start(wait=False)
    try:
        (chat := Chat(alone, title="From before")).add("Hello")
        assert alone.api.call("POST", "/invitations", {}).status_code == 409
    finally:
        alone.stop()
    house = House(tmp_path, tiny).start(wait=False)
    try:
        assert house.api.get("/session") == {"shared": True, "claimed": False, "person": None, "device": None}
        assert house.sign_in("", "").status_code == 401
        secret = house.owner_secret()
        assert f"Others reach it at http://{HOST}:{house.port}" in house.output()
        assert "█" in house.output()
        assert chat.id in [each["id"] for each in house.owner.api.get("/conversations")]
        assert house.join(secret, "Second").status_code == 404
        house.restart(wait=False)
        assert house.owner.api.get("/session")["person"] == {"id": "owner", "name": "Olive", "role": "administrator"}
        assert house.join(secret, "Second").status_code == 404
    finally:
        house.stop()
    assert house.output().count("/join#") == 1
    assert "Did you mean 'Olive'?" in run(house, "password", "Oliver", typed="a new secret\n" * 2).stderr
    assert run(house, "password", "olive", typed="a new secret\n" * 2).returncode == 0


def test_an_invitation_has_so_many_places_and_so_much_time(house):
    secret = house.invite(places=2)
    with ThreadPoolExecutor(3) as pool:
        statuses = pool.map(lambda name: house.join(secret, name).status_code, ["One", "Two", "Three"])
    assert sorted(statuses) == [200, 200, 404]

    brief, revoked = house.owner.api.post("/invitations", {"seconds": 1}), house.owner.api.post("/invitations", {})
    assert brief["url"].startswith(f"http://{HOST}:{house.port}/join#")
    assert brief["qr"].startswith("data:image/svg+xml")
    house.owner.api.delete(f"/passes/{revoked['id']}")
    time.sleep(max(brief["expires"] - time.time(), 0))
    for invitation in (brief, revoked):
        assert "expired" in house.join(invitation["url"].partition("#")[2], "Late").json()["error"]["message"]


def test_a_refused_name_or_password_does_not_spend_the_invitation(house):
    secret = house.invite()
    for name in ("", "  ", "a\0b", "x" * 41, "x" * 1000, "\u202eevil", "\u200d"):
        assert house.join(secret, name).status_code == 400, name
    assert house.join(secret, "Cleo", "short").status_code == 400
    assert house.join(secret, " ＯＬＩＶＥ ").status_code == 409
    assert Person(house, house.join(secret, "../<b>Zoë</b>", "cafe\u0301 au lait")).name == "../<b>Zoë</b>"
    assert house.sign_in("../<B>zoë</b>", "caf\u00e9 au lait").ok


def test_no_secret_is_stored_and_scripts_cannot_read_the_cookie(house):
    assert {"HttpOnly", "SameSite=Strict"} <= set(house.ann.cookie.split("; "))
    assert "Secure" not in house.ann.cookie
    known = [
        PASSWORD,
        house.ann.api.headers["Cookie"].partition("=")[2],
        house.invite(),
        house.ann.make_key()["secret"],
    ]
    stored = b"".join(path.read_bytes() for path in house.data_folder.glob("fireside.db*"))
    assert b"scrypt:" in stored
    assert not [
        secret for secret in known if secret.encode() in stored or secret in str(house.owner.api.get("/passes"))
    ]
    assert (house.data_folder / "server.url").stat().st_mode & 0o077 == 0


def test_wrong_passwords_stop_that_address_and_nobody_else(house):
    def sign_in(password, address):
        return house.sign_in(house.ben.name, password, headers={"X-Forwarded-For": address})

    house.ben.api.get("/session")
    with ThreadPoolExecutor(12) as pool:
        statuses = pool.map(lambda _: sign_in("wrong", "192.0.2.1").status_code, range(12))
    assert sorted(statuses) == [401] * 10 + [429] * 2
    refused = sign_in(PASSWORD, "192.0.2.2, 192.0.2.1")  # the proxy adds the last, and the client may give any other
    assert (refused.json()["error"]["code"], 0 < int(refused.headers["Retry-After"]) <= 300) == ("too_many_tries", True)
    assert sign_in(PASSWORD, "192.0.2.2").ok


def test_one_name_takes_only_so_many_tries_until_time_has_passed(monkeypatch):
    throttle = passwords.Throttle()
    for address in range(passwords.MAX_FOR_NAME):
        with pytest.raises(KeyError), throttle.trying(str(address), "ann"):
            raise KeyError
    with pytest.raises(TooManyTriesError), throttle.trying("fresh", "ann"):
        pass
    monkeypatch.setattr(passwords, "WINDOW_SECONDS", 0)
    with throttle.trying("fresh", "ann"):
        pass


@pytest.mark.parametrize("transport", ["websocket", "polling"])
def test_signing_a_device_out_closes_its_sockets_and_no_others(either_house, transport):
    house = either_house
    phone = Person(house, house.sign_in(house.ann.name, headers={"User-Agent": "Linux; Android 14 Chrome/1 Safari/1"}))
    assert {each["id"]: each["name"] for each in house.ann.api.get("/passes")}[phone.device] == "Chrome on Android"
    with Tab(phone, transport=transport) as lost, Tab(house.ann) as kept:
        house.owner.api.delete(f"/passes/{phone.device}")
        wait_for(lambda: not lost.socket.connected, seconds=10)
        chat = Chat(house.ann)
        wait_for(lambda: chat.id in str(kept.listings))
    assert phone.api.call("GET", "/conversations").status_code == 401


def test_a_socket_event_records_its_devices_use_no_more_often_than_a_request(house):
    chat, phone = Chat(house.ann), Person(house, house.sign_in(house.ann.name))

    def last_use():
        return next(each["used"] for each in house.ann.api.get("/passes") if each["id"] == phone.device)

    with Tab(phone, chat) as tab:
        first = last_use()
        assert tab.socket.call("typing", {"conversation": chat.id}) == {}
        assert last_use() == first is not None


def test_a_browser_keeps_one_persons_pictures_from_the_next_who_signs_in(house):
    api, data = house.ann.api, file_of(blotches(48, 48))
    background = api.post("/backgrounds", params={"name": "Sky"}, data=data)
    shown = api.call("GET", f"/backgrounds/{background['id']}/portrait")
    api.delete(f"/backgrounds/{background['id']}")
    assert ("private" in shown.headers["Cache-Control"], "Cookie" in shown.headers["Vary"]) == (True, True)


def test_a_removed_person_takes_their_things_along_and_leaves_their_words(house):
    guest, room = house.newcomer(), Chat(house.ann)
    guest.api.put(f"/personas/{(persona := new_id())}", {"name": "Mask"})
    guest.api.put("/presets/p", {"name": "Mine", "settings": {}})
    room.share(guest).change(persona=persona)
    room.of(guest).add("I was here")
    theirs, key = Chat(guest, sampling=ENDLESS), guest.make_key()["secret"]
    theirs.share(house.ann)
    theirs.send("Go on")
    with Tab(guest, theirs) as tab, Tab(house.ann, room) as watching:
        house.owner.api.delete(f"/people/{guest.id}")
        wait_for(lambda: not tab.socket.connected, seconds=10)
        wait_for(lambda: watching.conversation and len(watching.conversation["members"]) == 1)
    assert house.ann.api.call("GET", theirs.path).status_code == house.owner.api.call("GET", theirs.path).status_code
    assert [(each["name"], each["content"]) for each in room.messages()] == [(guest.name, "I was here")]
    assert requests.get(f"{house.url}/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code == 401
    assert house.sign_in(guest.name).status_code == 401
    wait_for(lambda: not house.owner.api.get("/status")["engine"]["running"])
    assert house.owner.api.call("DELETE", "/people/owner").status_code == 409


def test_a_new_password_signs_out_whoever_knew_the_old_one(house):
    laptop = house.newcomer()
    phone = Person(house, house.sign_in(laptop.name))
    assert laptop.api.call("PUT", "/password", {"old": "wrong", "new": "second secret"}).status_code == 403
    laptop.api.put("/password", {"old": PASSWORD, "new": "second secret"})
    assert [device.api.call("GET", "/presets").status_code for device in (laptop, phone)] == [200, 401]
    with Tab(laptop) as tab:
        assert run(house, "password", laptop.name, typed="third secret\n" * 2).returncode == 0
        wait_for(lambda: not tab.socket.connected, seconds=10)
    assert [house.sign_in(laptop.name, each).status_code for each in ("second secret", "third secret")] == [401, 200]


def test_the_terminal_imports_through_a_shared_server_and_can_do_little_else(house):
    assert "1 imported" in run(house, "import", APP.parent / "tests/chat/samples/exllama.json").stdout
    secret = (house.data_folder / "server.url").read_text().split()[1]
    assert house.api.call("GET", "/export", headers={"Authorization": f"Bearer {secret}"}).status_code == 403


@pytest.mark.parametrize("name", ["../../outside", "..\\outside", ".", "a\0b", "x" * 1000])
def test_an_odd_name_is_kept_as_text_or_refused_and_becomes_no_file(house, name):
    api, id = house.ann.api, new_id()
    answers = [
        (api.call("POST", "/conversations", {"id": id, "title": name}), "title"),
        (api.call("PUT", f"/presets/{id}", {"name": name, "settings": {}}), "name"),
        (api.call("PUT", f"/characters/{id}", {"name": name}), "name"),
        (api.call("POST", "/keys", {"name": name}), "name"),
    ]
    for answer, field in answers:
        assert answer.status_code == 400 if len(name) > 200 else answer.json()[field] == name
    assert api.call("POST", "/conversations", {"id": name}).status_code == 400
    assert not list(house.data_folder.parent.parent.glob("outside*")) + list(
        house.data_folder.parent.rglob("*outside*")
    )


def test_a_password_reset_lifts_the_lockout(house):
    def sign_in(password):
        return house.sign_in(guest.name, password, headers={"X-Forwarded-For": "192.0.2.9"}).status_code

    guest = house.newcomer()
    assert [sign_in("forgotten") for _ in range(passwords.MAX_FROM_ADDRESS + 1)][-1] == 429
    assert run(house, "password", guest.name, typed="a new one\n" * 2).returncode == 0
    assert sign_in("a new one") == 200


def test_someone_who_is_removed_is_signed_out_before_their_conversations_go(house):
    guest = house.newcomer()
    guest.api.post("/import", data=export([100] * 50, "theirs"))
    counts = []
    with ThreadPoolExecutor() as pool:
        removing = pool.submit(house.owner.api.delete, f"/people/{guest.id}")
        while (answer := guest.api.call("GET", "/conversations")).ok:
            counts.append(len(answer.json()))
        removing.result()
    assert (answer.status_code, set(counts) - {50}) == (401, set())


@pytest.mark.parametrize("route", ["PUT /model", "PATCH /model-profile"])
def test_only_the_owner_names_a_cluster(house, route):
    body = {"model": "absent", "options": {"ray": "auto", "replicas": 0}}  # which could not load for anyone
    assert [each.api.call(*route.split(), body).status_code for each in (house.ada, house.owner)] == [403, 400]
