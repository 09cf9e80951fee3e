"""Signing in, people, and their devices, keys and invitations."""

import re
from typing import Annotated

import segno
from flask import Response, after_this_request, request
from msgspec import Meta, Struct
from msgspec.structs import asdict

from fireside.chat.commands import Command
from fireside.chat.errors import ConflictError
from fireside.chat.records import MAX_NAME, OWNER, Name
from fireside.chat.store import people
from fireside.chat.store.people import Pass, Person
from fireside.server.access import cookie_name
from fireside.server.accounts import Issued
from fireside.server.calls import caller, person, services
from fireside.server.routing import Routes

routes = Routes("people", "/api")

COOKIE_SECONDS = 400 * 86_400  # the longest that browsers allow; the server ends an idle device sooner
# The first that a User-Agent names is the true one.
_BROWSERS = {"Edg": "Edge", "Firefox|FxiOS": "Firefox", "Chrome|CriOS": "Chrome", "Safari": "Safari"}
_SYSTEMS = {"CrOS": "ChromeOS"} | {name: name for name in ("Android", "iPhone", "iPad", "Windows", "Mac", "Linux")}

Secret = Annotated[str, Meta(max_length=1000)]


class SignIn(Command, frozen=True):
    name: Name
    password: Secret


class Link(Command, frozen=True):
    secret: Secret


class Joining(SignIn, frozen=True):
    secret: Secret


class PasswordChange(Command, frozen=True):
    old: Secret
    new: Secret


class NewKey(Command, frozen=True):
    name: Annotated[str, Meta(max_length=MAX_NAME, pattern=r"\S")]


class NewInvitation(Command, frozen=True):
    seconds: Annotated[float, Meta(ge=1, le=30 * 86_400)] = 86_400
    places: Annotated[int, Meta(ge=1, le=500)] = 1


class Session(Struct):
    shared: bool
    claimed: bool
    person: Person | None
    device: str | None


class LinkCheck(Struct):
    owner: bool


class Address(Struct):
    url: str
    qr: str


class Key(Pass, frozen=True, kw_only=True):
    secret: str


class Invitation(Pass, frozen=True, kw_only=True):
    url: str
    qr: str


@routes.on("GET /session")
def session() -> Session:
    return _session(caller().person, caller().by)


@routes.on("POST /session")
def sign_in(body: SignIn) -> Session:
    return _welcome(services().accounts.sign_in(body.name, body.password, request.remote_addr or "", _device_name()))


@routes.on("DELETE /session")
def sign_out() -> None:
    services().accounts.revoke(_device().id)
    _set_cookie("", 0)


@routes.on("PUT /password")
def change_password(body: PasswordChange) -> None:
    services().accounts.change_password(_device(), body.old, body.new, request.remote_addr or "")


@routes.on("POST /password-resets")
def reset_password(body: SignIn) -> None:
    services().accounts.set_password(body.name, body.password)


@routes.on("POST /link-checks")
def check_link(body: Link) -> LinkCheck:
    return LinkCheck(services().accounts.check_link(body.secret))


@routes.on("POST /people")
def join(body: Joining) -> Session:
    return _welcome(services().accounts.join(body.secret, body.name, body.password, _device_name()))


@routes.on("GET /people")
def listed() -> list[Person]:
    with services().database.read() as db:
        return people.everyone(db)


@routes.on("DELETE /people/<member>")
def remove(member: str) -> None:
    gone = services().accounts.remove(member)
    for reply in services().replies.open_in():
        if reply.person == member or reply.conversation in gone:
            services().replies.stop(reply.conversation, reply.id)
    services().supervisor.forget(gone)


@routes.on("GET /passes")
def passes() -> list[Pass]:
    return [each for each in services().accounts.passes() if person() in (each.person, OWNER)]


@routes.on("DELETE /passes/<pass_id>")
def revoke(pass_id: str) -> None:
    services().accounts.revoke(pass_id)


@routes.on("POST /keys")
def make_key(body: NewKey) -> Key:
    key = services().accounts.make_key(person(), body.name.strip())
    return Key(**asdict(key.record), secret=key.secret)


@routes.on("POST /invitations")
def invite(body: NewInvitation) -> Invitation:
    if not services().site.is_shared:
        raise ConflictError("Nobody else can reach this server. Start it with --lan.")
    invitation = services().accounts.invite(body.seconds, body.places)
    return Invitation(**asdict(invitation.record), **asdict(_scannable(f"/join#{invitation.secret}")))


@routes.on("GET /address")
def address() -> Address:
    return _scannable("")


def _session(id: str | None, device: Pass | None) -> Session:
    with services().database.read() as db:
        known = people.get(db, id) if id else None
    return Session(
        services().site.is_shared, not services().accounts.owner_secret, known, device.id if device else None
    )


def _welcome(device: Issued) -> Session:
    _set_cookie(device.secret, COOKIE_SECONDS)
    return _session(device.record.person, device.record)


def _set_cookie(secret: str, seconds: int) -> None:
    @after_this_request
    def add(response: Response) -> Response:
        name, is_secure = cookie_name(request.environ), request.is_secure
        response.set_cookie(name, secret, seconds, secure=is_secure, httponly=True, samesite="Strict")
        return response


def _device() -> Pass:
    if device := caller().by:
        return device
    raise ConflictError("Nobody signs in to a server that is not shared.")


def _device_name() -> str:
    def first(names: dict[str, str]) -> str | None:
        return next((name for mark, name in names.items() if re.search(mark, request.user_agent.string)), None)

    return " on ".join(filter(None, [first(_BROWSERS) or "A program", first(_SYSTEMS)]))


def _scannable(path: str) -> Address:
    url = services().site.url_like(request.environ) + path
    return Address(url, segno.make_qr(url).svg_data_uri(light="#fff", omitsize=True))
