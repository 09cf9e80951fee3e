"""People, and their devices, keys and links."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

import segno
from flask import request
from msgspec import Meta, Struct
from msgspec.structs import asdict

from fireside.chat import house_library
from fireside.chat.commands import Command
from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.records import MAX_NAME
from fireside.chat.store import conversations, people
from fireside.chat.store.credentials import Credential
from fireside.chat.store.people import Person
from fireside.chat.store.transaction import Transaction
from fireside.server.auth.accounts import Issued
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("people", "/api")


class NewKey(Command, frozen=True):
    name: Annotated[str, Meta(max_length=MAX_NAME, pattern=r"\S")]


class NewInvitation(Command, frozen=True):
    seconds: Annotated[float, Meta(ge=1, le=30 * 86_400)] = 86_400
    places: Annotated[int, Meta(ge=1, le=500)] = 1
    role: Literal["member", "managed"] = "member"


class Address(Struct):
    url: str
    qr: str


class Key(Credential, frozen=True, kw_only=True):
    secret: str


class ScannableLink(Credential, frozen=True, kw_only=True):
    url: str
    qr: str


@routes.on("GET /people", Who.PERSON)
def listed(db: Transaction) -> list[Person]:
    return people.everyone(db)


@routes.on("DELETE /people/<member>", Who.ADMINISTRATOR)
def remove(member: str) -> None:
    services().accounts.lock_out(member)
    services().conversations.stop_replies_of(member)
    services().temporary.end_all_of(member)
    with services().withdrawing() as (db, borrowed):
        house_library.withdraw_all(db, member, borrowed)
        rooms = conversations.played_by(db, member)
    services().accounts.remove(member)
    for room in rooms:
        with suppress(NotFoundError):
            services().turns.answer_round(room)


@routes.on("GET /passes", Who.PERSON)
def list_credentials() -> list[Credential]:
    sees_all = services().accounts.role(person()) == "administrator"
    return [each for each in services().accounts.listed() if sees_all or each.person == person()]


@routes.on("DELETE /passes/<credential>", Who.PERSON)
def revoke(credential: str) -> None:
    services().accounts.revoke(credential)


@routes.on("POST /keys", Who.UNMANAGED)
def make_key(body: NewKey) -> Key:
    key = services().accounts.make_key(person(), body.name.strip())
    return Key(**asdict(key.record), secret=key.secret)


@routes.on("POST /invitations", Who.ADMINISTRATOR)
def invite(body: NewInvitation) -> ScannableLink:
    return _link(partial(services().accounts.invite, person(), body.seconds, body.places, body.role))


@routes.on("POST /people/<member>/reset-links", Who.ADMINISTRATOR)
def make_reset_link(member: str) -> ScannableLink:
    return _link(partial(services().accounts.make_reset_link, person(), member))


@routes.on("GET /address", Who.PERSON)
def address() -> Address:
    return _scannable("")


def _link(issue: Callable[[], Issued]) -> ScannableLink:
    if not services().site.is_shared:
        raise ConflictError("Nobody else can reach this server. Start it with --lan.")
    record, secret = issue()
    return ScannableLink(**asdict(record), **asdict(_scannable(f"/join#{secret}")))


def _scannable(path: str) -> Address:
    url = services().site.url_like(request.environ) + path
    return Address(url, segno.make_qr(url).svg_data_uri(light="#fff", omitsize=True))
