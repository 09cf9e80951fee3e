"""Joining, signing in and out, and passwords."""

import re
from typing import Annotated

from flask import Response, after_this_request, request
from msgspec import Meta, Struct

from fireside.chat.commands import Command
from fireside.chat.errors import ConflictError
from fireside.chat.records import Name
from fireside.chat.store import people
from fireside.chat.store.credentials import Credential
from fireside.chat.store.people import Person
from fireside.server.access import cookie_name
from fireside.server.auth.accounts import Issued, reset_wait
from fireside.server.calls import caller, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("sessions", "/api")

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


class NewPassword(Link, frozen=True):
    password: Secret


class PasswordChange(Command, frozen=True):
    old: Secret
    new: Secret


class Session(Struct):
    shared: bool
    claimed: bool
    person: Person | None
    device: str | None


class PendingReset(Struct):
    name: str
    wait_seconds: float  # until it works on this device


class LinkCheck(Struct):
    owner: bool
    reset: PendingReset | None = None


@routes.on("GET /session", Who.ANYONE)
def session() -> Session:
    return _session(caller().person, caller().credential)


@routes.on("POST /session", Who.ANYONE)
def sign_in(body: SignIn) -> Session:
    return _welcome(services().accounts.sign_in(body.name, body.password, request.remote_addr or "", _device_name()))


@routes.on("DELETE /session", Who.PERSON)
def sign_out() -> None:
    services().accounts.revoke(_device().id)
    _set_cookie("", 0)


@routes.on("PUT /password", Who.PERSON)
def change_password(body: PasswordChange) -> None:
    services().accounts.change_password(_device(), body.old, body.new, request.remote_addr or "")


@routes.on("POST /password-resets", Who.TERMINAL)
def reset_password(body: SignIn) -> None:
    services().accounts.reset_from_terminal(body.name, body.password)


@routes.on("POST /link-checks", Who.ANYONE)
def check_link(body: Link) -> LinkCheck:
    if services().accounts.is_owners_link(body.secret):
        return LinkCheck(owner=True)
    link = services().accounts.check_link(body.secret, "invitation", "reset")
    if link.kind == "invitation":
        return LinkCheck(owner=False)
    with services().database.read() as db:
        return LinkCheck(False, PendingReset(people.get(db, link.person).name, reset_wait(link, caller().credential)))


@routes.on("POST /password", Who.ANYONE)
def reset_by_link(body: NewPassword) -> Session:
    return _welcome(services().accounts.reset_by_link(body.secret, body.password, caller().credential, _device_name()))


@routes.on("POST /people", Who.ANYONE)
def join(body: Joining) -> Session:
    return _welcome(services().accounts.join(body.secret, body.name, body.password, _device_name()))


def _session(id: str | None, device: Credential | None) -> Session:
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


def _device() -> Credential:
    if device := caller().credential:
        return device
    raise ConflictError("Nobody signs in to a server that is not shared.")


def _device_name() -> str:
    def first(names: dict[str, str]) -> str | None:
        return next((name for mark, name in names.items() if re.search(mark, request.user_agent.string)), None)

    return " on ".join(filter(None, [first(_BROWSERS) or "A program", first(_SYSTEMS)]))
