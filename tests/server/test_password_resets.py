"""A reset link gives a person their conversations back, and gives an administrator nothing unnoticed."""

import time
from contextlib import closing

import pytest

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.store import password_resets
from fireside.chat.store.database import Database
from fireside.server.auth import passwords
from fireside.server.auth.accounts import Accounts
from tests.support.client import Chat
from tests.support.people import Person

NEW = "a new password"


def make_link(maker, person):
    return maker.api.post(f"/people/{person.id}/reset-links")["url"].partition("#")[2]


def use(api, secret, password=NEW):
    return api.call("POST", "/password", {"secret": secret, "password": password})


def test_it_works_at_once_only_where_the_person_is_signed_in_and_stays_on_record(house):
    guest = house.newcomer()
    chat, secret = Chat(guest, title="Kept"), make_link(house.ada, guest)
    assert guest.api.get("/account")["reset_link"]["name"] == "Ada"
    for api in (house.ada.api, house.owner.api, house.api):
        assert api.post("/link-checks", {"secret": secret})["reset"]["wait_seconds"] > 80_000
        assert use(api, secret).status_code == 409
    assert house.join(secret, "Intruder").status_code == 404
    assert use(house.api, house.invite()).status_code == 404
    assert house.api.call("GET", "/account", headers={"Cookie": f"fireside={secret}"}).status_code == 401

    assert use(guest.api, secret, "short").status_code == 400
    back = Person(house, use(guest.api, secret))
    assert chat.of(back).conversation()["title"] == "Kept"
    assert guest.api.call("GET", "/account").status_code == 401
    assert use(back.api, secret).status_code == 404
    assert [house.sign_in(guest.name).ok, house.sign_in(guest.name, NEW).ok] == [False, True]
    assert [each["maker"] for each in back.api.get("/account")["password_resets"]] == ["Ada"]


def test_a_link_ends_when_it_is_cancelled_or_replaced_or_its_maker_steps_down(house):
    guest, deputy = house.newcomer(), house.appoint(house.newcomer(), "administrator")
    replaced, cancelled = make_link(deputy, guest), make_link(deputy, guest)
    assert use(guest.api, replaced).status_code == 404
    guest.api.delete(f"/passes/{guest.api.get('/account')['reset_link']['id']}")
    assert use(guest.api, cancelled).status_code == 404
    orphaned, invitation = make_link(deputy, guest), deputy.api.post("/invitations", {})["url"].partition("#")[2]
    house.appoint(deputy, "member")
    assert [use(guest.api, orphaned).status_code, house.join(invitation, "Late").status_code] == [404, 404]


def test_an_administrator_cannot_take_over_or_unseat_the_owner(house):
    ada = house.ada
    for person in (house.owner, ada):
        assert ada.api.call("POST", f"/people/{person.id}/reset-links").status_code == 409
    assert ada.api.call("PATCH", "/people/owner", {"role": "managed"}).status_code == 409
    assert ada.api.call("DELETE", "/people/owner").status_code == 409


def test_elsewhere_it_works_after_a_day_and_for_a_week(tmp_path, monkeypatch):
    now = time.time()
    monkeypatch.setattr(passwords, "METHOD", "scrypt:1024:8:1")
    monkeypatch.setattr(time, "time", lambda: now)
    with closing(Database(tmp_path)) as database:
        accounts = Accounts(database)
        accounts.join(accounts.owner_secret, "Olive", NEW, "")
        ann = accounts.join(accounts.invite("owner", 60, 1, "member").secret, "Ann", NEW, "").record.person
        link = accounts.make_reset_link("owner", ann).secret
        now += 7 * 86_400 + 1
        with pytest.raises(NotFoundError):
            accounts.reset_by_link(link, NEW, None, "A laptop")
        link = accounts.make_reset_link("owner", ann).secret
        now += 86_399
        with pytest.raises(ConflictError, match="works in 1 h"):
            accounts.reset_by_link(link, NEW, None, "A laptop")
        now += 2
        assert accounts.reset_by_link(link, NEW, None, "A laptop").record.person == ann
        now += 1
        accounts.reset_from_terminal("Ann", NEW)
        with database.read() as db:
            recorded = [(each.maker, each.device) for each in password_resets.listed(db, ann)]
        assert recorded == [(None, None), ("Olive", "A laptop")]
