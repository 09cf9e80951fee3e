"""People, and their devices, keys and invitations."""

from contextlib import suppress
from typing import Annotated

import segno
from flask import request
from msgspec import Meta, Struct
from msgspec.structs import asdict

from fireside.chat.commands import Command
from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.records import MAX_NAME
from fireside.chat.store import conversations, people
from fireside.chat.store.credentials import Credential
from fireside.chat.store.people import Person, PersonRole
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("people", "/api")


class NewKey(Command, frozen=True):
    name: Annotated[str, Meta(max_length=MAX_NAME, pattern=r"\S")]


class NewInvitation(Command, frozen=True):
    seconds: Annotated[float, Meta(ge=1, le=30 * 86_400)] = 86_400
    places: Annotated[int, Meta(ge=1, le=500)] = 1


class PersonChange(Command, frozen=True):
    role: PersonRole


class Address(Struct):
    url: str
    qr: str


class Key(Credential, frozen=True, kw_only=True):
    secret: str


class Invitation(Credential, frozen=True, kw_only=True):
    url: str
    qr: str


@routes.on("GET /people", Who.PERSON)
def listed() -> list[Person]:
    with services().database.read() as db:
        return people.everyone(db)


@routes.on("PATCH /people/<member>", Who.ADMINISTRATOR)
def change(member: str, body: PersonChange) -> None:
    services().accounts.set_role(member, body.role)


@routes.on("DELETE /people/<member>", Who.ADMINISTRATOR)
def remove(member: str) -> None:
    services().accounts.lock_out(member)
    services().conversations.stop_replies_of(member)
    services().temporary.end_all_of(member)
    with services().database.read() as db:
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
def invite(body: NewInvitation) -> Invitation:
    if not services().site.is_shared:
        raise ConflictError("Nobody else can reach this server. Start it with --lan.")
    invitation = services().accounts.invite(body.seconds, body.places)
    return Invitation(**asdict(invitation.record), **asdict(_scannable(f"/join#{invitation.secret}")))


@routes.on("GET /address", Who.PERSON)
def address() -> Address:
    return _scannable("")


def _scannable(path: str) -> Address:
    url = services().site.url_like(request.environ) + path
    return Address(url, segno.make_qr(url).svg_data_uri(light="#fff", omitsize=True))
