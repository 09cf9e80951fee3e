"""Every route and socket event of the app itself, tried by each kind of caller."""

import re
from contextlib import closing

import pytest
import requests
import socketio

from fireside.chat.store.folder import DataFolder
from fireside.server import access
from fireside.server.app import create_app
from fireside.server.auth.accounts import Caller
from fireside.server.errors import ForbiddenError
from fireside.server.permissions import IN_A_CONVERSATION, Who
from fireside.server.routing import who_may_call
from fireside.server.services import ServerConfig, Services
from fireside.server.sockets import EVENTS
from fireside.server.transport.loop import make_loop
from fireside.server.transport.site import Site
from tests.roleplay.test_files import png
from tests.support.client import Chat, Tab, new_id
from tests.support.projects import Project

C = "/api/conversations/<conversation>"
PUBLIC = {"GET /health", "GET /api/session", "POST /api/session", "POST /api/people", "POST /api/link-checks"}
PUBLIC |= {"POST /api/password"}
CHANGES_BY_READERS = {f"PATCH {C}", f"POST {C}/forks", f"POST {C}/leave"}  # test_rooms tries each field of the PATCH
CHANGES_BY_READERS |= {f"POST {C}/display"}  # which changes nothing
# These name what is no person's.
OF_THE_HOUSE = {"GET /v1/models/<path:name>", "POST /api/tool-servers/<server>/allowances"}
API_AT_THE_ROOT = {"GET /metrics", "GET /props", "GET /tokenizer_info"}
API_AT_THE_ROOT |= {"POST /completion", "POST /tokenize", "POST /detokenize"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    site = Site(host="127.0.0.1", port=0)
    loop = make_loop("gevent")
    config = ServerConfig(folder=DataFolder(tmp_path_factory.mktemp("data")), site=site, flags={})
    with closing(Services(config, loop, lambda _: None)) as services:
        yield create_app(services, loop), services


@pytest.fixture(scope="module")
def routes(built):
    rules = built[0].url_map.iter_rules()
    return {f"{method} {rule.rule}": rule for rule in rules for method in rule.methods - {"HEAD", "OPTIONS"}}


@pytest.fixture(scope="module")
def declared(built, routes):
    return {route: who_may_call(built[0], rule.endpoint) for route, rule in routes.items()}


@pytest.fixture(scope="module")
def events(built):
    return set(built[0].extensions["socketio"].server.handlers["/"]) - {"disconnect"}


def call(house, route, headers, sending=None, **ids):
    def filled(part):
        choices = re.fullmatch(r"any\((\w+).*", part[1])
        return choices[1] if choices else ids.get(part[1], "x")

    method, rule = route.split(" ", 1)
    return requests.request(
        method, house.url + re.sub(r"<([^>]+)>", filled, rule), headers=headers, **sending or {"json": {}}
    )


def room(house):
    """One of Ann's, which the server's owner is not in."""
    chat = Chat(house.ann, title="Secret")
    chat.add("Secret")
    return chat, {"conversation": chat.id, "message": chat.reply()["id"], "member": house.ann.id}


def test_every_route_and_event_declares_who_may_call_it(declared, events):
    assert [route for route, who in declared.items() if not who] == []
    assert events == set(EVENTS)
    for route, who in declared.items():
        assert bool(who & IN_A_CONVERSATION) == ("<conversation>" in route), route
    assert {route for route, who in declared.items() if Who.READER in who and route[:3] != "GET"} == CHANGES_BY_READERS


def test_one_that_does_not_is_refused_even_to_the_servers_owner(built):
    with pytest.raises(ForbiddenError):
        access.authorize(built[1], Caller("owner"), None, "new.route", "/api/new", {})


@pytest.mark.parametrize("stranger", ["nobody", "signed out", "revoked key", "invitation"])
def test_a_stranger_gets_only_the_page_and_the_door(either_house, routes, stranger):
    house, headers = either_house, {}
    if stranger == "signed out":
        (gone := house.newcomer()).api.delete("/session")
        headers = gone.api.headers
    elif stranger == "revoked key":
        house.ann.api.delete(f"/passes/{(key := house.ann.make_key())['id']}")
        headers = {"Authorization": f"Bearer {key['secret']}"}
    elif stranger == "invitation":
        headers = {"Authorization": f"Bearer {(secret := house.invite())}", "Cookie": f"fireside={secret}"}
    _, ids = room(house)
    let_in = {route for route in routes if call(house, route, headers, **ids).status_code != 401}
    assert let_in == PUBLIC | {route for route, rule in routes.items() if rule.endpoint.startswith("page.")}
    for transport in ("polling", "websocket"):
        with pytest.raises(socketio.exceptions.ConnectionError):
            socketio.Client(reconnection=False).connect(house.url, dict(headers), transports=[transport])


def test_a_key_opens_only_the_api(house, routes):
    headers = {"Authorization": f"Bearer {house.ann.make_key()['secret']}"}
    _, ids = room(house)
    guarded = {route for route, rule in routes.items() if route not in PUBLIC and not rule.endpoint.startswith("page.")}
    let_in = {route for route in guarded if call(house, route, headers, **ids).status_code != 401}
    assert let_in == {route for route in routes if " /v1/" in route} | API_AT_THE_ROOT


@pytest.mark.parametrize("who", ["ben", "kit", "ada", "owner"])
def test_another_person_finds_nothing_of_mine(house, routes, events, who):
    other, (chat, ids) = getattr(house, who), room(house)
    for route in routes:
        if "<conversation>" in route:
            assert call(house, route, other.api.headers, **ids).status_code == 404, route
    assert other.api.call("GET", f"/export?conversation={chat.id}").status_code == 404
    with Tab(other) as tab:
        for event in events - {"connect", "unwatch"}:
            assert tab.socket.call(event, {"conversation": chat.id})["error"]["code"] == "not_found"
        chat.add("Secret again")
        other.api.post("/conversations", {"id": (own := new_id())})
        tab.socket.call("watch", {"conversation": own})
    assert chat.id not in str([tab.updates, tab.listings])

    house.ann.api.put("/presets/mine", {"name": "Secret", "settings": {}})
    house.ann.api.put(f"/characters/{(card := new_id())}", {"name": "Secret"})
    for route in routes:
        if "collection>/<id>" in route and not route.startswith("PUT"):
            assert call(house, route, other.api.headers, id=card).status_code == 404, route
    assert other.api.call("PUT", f"/characters/{card}", {"name": "Mine now"}).status_code in (403, 409)
    lists = ("/conversations", "/export", "/search?q=Secret", "/presets", "/characters", "/personas", "/lorebooks")
    assert "Secret" not in str([other.api.get(path) for path in lists])


def belongings(person):
    """For each route that begins so, the ids of something of the person's that it could name."""
    api, card, project = person.api, new_id(), Project(person, "Secret")
    api.put(f"/characters/{card}", {"name": "Secret"})
    api.put(f"/characters/{card}/portrait", data=png())
    (asset,) = api.post(f"/characters/{card}/assets?type=emotion&name=Secret", data=png())
    api.put(f"/presets/{card}", {"name": "Secret", "settings": {}})
    api.put(f"/profile/facts/{card}", {"text": "Secret"})
    document, key = project.add("Secret.txt", b"Secret"), person.make_key()
    asked = {"input": "Secret", "max_output_tokens": 16}
    response = requests.post(f"{api.url}/v1/responses", json=asked, headers=api.headers).json()
    by_card = "<any(characters", "characters/", "personas/", "lorebooks/", "offers/", "presets/", "profile/facts/"
    return {
        "/api/projects/": {"project": project.id},
        "/api/collections/": {"collection": project.id, "id": document},
        "/api/documents/": {"document": document},
        "/api/pictures/": {"id": api.post("/attachments", data=png())["picture"]["id"]},
        "/api/passes/": {"credential": key["id"]},
        "/v1/responses/": {"id": response["id"]},
    } | {f"/api/{start}": {"id": card, "asset": asset["id"]} for start in by_card}


def sound_body(route):
    """So that it is not refused for its form before its caller is looked at."""
    if route.startswith(("PUT", "POST")) and route.endswith(("/portrait", "/assets")):
        return {"data": png(), "params": {"type": "emotion", "name": "Mine"} if "assets" in route else {}}
    bodies = {
        "/presets/": {"name": "Mine", "settings": {}},
        "/facts/": {"text": "Mine"},
        "/collections/": {"name": "Mine", "text": "Mine"},
        "PUT /api/": {"name": "Mine"},
    }
    return {"json": next((body for part, body in bodies.items() if part in route), {})}


def test_no_route_that_names_a_thing_reaches_another_persons(house, routes, declared):
    """A new kind of thing fails here until `belongings` makes one."""
    mine, other = house.newcomer(), house.appoint(house.newcomer(), "administrator")
    things = belongings(mine)
    naming = {
        route for route, rule in routes.items() if rule.arguments - {"collection", "kind"} or "<collection>" in route
    }
    naming -= {
        route for route in naming if declared[route] & (IN_A_CONVERSATION | Who.ADMINISTRATOR | Who.SERVER_OWNER)
    }
    naming -= {route for route in naming if routes[route].endpoint.startswith("page.")} | OF_THE_HOUSE
    ids = {route: ids for route in naming for start, ids in things.items() if route.partition(" ")[2].startswith(start)}
    assert set(ids) == naming
    for route in naming:
        assert not route.startswith("GET") or call(house, route, mine.api.headers, **ids[route]).ok, route
    before = mine.api.get("/export")
    for route in sorted(naming):
        caller = house.ben if "<credential>" in route else other  # an administrator may revoke anyone's
        answer = call(house, route, caller.api.headers, sound_body(route), **ids[route])
        is_per_person = "/presets/" in route or "/facts/" in route  # whose ids are each person's own
        assert answer.status_code in (404, 409) or (is_per_person and answer.ok), (route, answer.text)
        assert "Secret" not in answer.text, route
    assert mine.api.get("/export") == before
    house.appoint(other, "member")


@pytest.mark.parametrize(
    ("role", "is_not"),
    [
        ("administrator", Who.TERMINAL | Who.SERVER_OWNER),
        ("member", Who.TERMINAL | Who.SERVER_OWNER | Who.ADMINISTRATOR),
        ("managed", Who.TERMINAL | Who.SERVER_OWNER | Who.ADMINISTRATOR | Who.UNMANAGED),
    ],
)
def test_each_role_is_refused_just_what_is_declared(house, declared, role, is_not):
    guest = house.appoint(house.newcomer(), role)
    own, spared = Chat(guest), {"DELETE /api/session"}
    if role == "administrator":  # it would be obeyed, and other tests share the server
        spared |= {route for route, who in declared.items() if Who.ADMINISTRATOR in who and route[:3] != "GET"}
    tried = sorted(set(declared) - spared, key=lambda route: (route == f"DELETE {C}", route))
    ids = {"conversation": own.id, "id": new_id()}
    statuses = {route: call(house, route, guest.api.headers, **ids).status_code for route in tried}
    assert {route for route in tried if statuses[route] == 403} == {each for each in tried if declared[each] & is_not}
    assert 500 not in statuses.values()


def test_a_member_sees_and_revokes_only_their_own_credentials(house):
    guest, key = house.newcomer(), house.ann.make_key()
    assert guest.api.call("DELETE", f"/passes/{key['id']}").status_code == 404
    assert [each["id"] for each in guest.api.get("/passes")] == [guest.device]
    assert house.owner.api.call("POST", "/password-resets", {"name": "Ann", "password": "x" * 8}).status_code == 403


@pytest.mark.parametrize(("granted", "is_not"), [("read", Who.PLAYER | Who.OWNER), ("play", Who.OWNER)])
def test_a_member_does_only_what_they_were_let_in_for(house, declared, events, granted, is_not):
    chat, ids = room(house)
    inside, refused = {route for route in declared if "<conversation>" in route}, set()
    for route in inside:
        chat.share(house.ben, granted)  # again, since one route is the way out
        if call(house, route, house.ben.api.headers, **ids).status_code == 403:
            refused.add(route)
    assert refused == {route for route in inside if declared[route] & is_not}
    chat.share(house.ben, granted)
    with Tab(house.ben) as tab:
        refused = {event for event in events - {"connect"} if tab.socket.call(event, {"conversation": chat.id})}
    assert refused == {event for event in events if EVENTS[event] & is_not}
