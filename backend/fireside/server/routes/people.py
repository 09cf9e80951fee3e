"""Signing in, people, and their devices, keys and invitations."""

import re
from typing import Annotated

import segno
from flask import Blueprint, Response, request
from msgspec import Meta
from msgspec.structs import asdict

from fireside.chat.commands import Command
from fireside.chat.errors import ConflictError
from fireside.chat.records import MAX_NAME, OWNER, Name
from fireside.chat.store import people
from fireside.chat.store.people import Pass
from fireside.server.access import cookie_name
from fireside.server.accounts import Issued
from fireside.server.calls import answer, body, caller, no_content, person, services

routes = Blueprint("people", __name__, url_prefix="/api")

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


@routes.get("/session")
def session() -> Response:
    return answer(_session(caller().person, caller().by))


@routes.post("/session")
def sign_in() -> Response:
    given = body(SignIn)
    return _welcome(services().accounts.sign_in(given.name, given.password, request.remote_addr or "", _device_name()))


@routes.delete("/session")
def sign_out() -> Response:
    services().accounts.revoke(_device().id)
    response = no_content()
    response.delete_cookie(cookie_name(request.environ), secure=request.is_secure)
    return response


@routes.put("/password")
def change_password() -> Response:
    given = body(PasswordChange)
    services().accounts.change_password(_device(), given.old, given.new, request.remote_addr or "")
    return no_content()


@routes.post("/password-resets")
def reset_password() -> Response:
    given = body(SignIn)
    services().accounts.set_password(given.name, given.password)
    return no_content()


@routes.post("/link-checks")
def check_link() -> Response:
    return answer({"owner": services().accounts.check_link(body(Link).secret)})


@routes.post("/people")
def join() -> Response:
    given = body(Joining)
    return _welcome(services().accounts.join(given.secret, given.name, given.password, _device_name()))


@routes.get("/people")
def listed() -> Response:
    with services().database.read() as db:
        return answer(people.everyone(db))


@routes.delete("/people/<member>")
def remove(member: str) -> Response:
    gone = services().accounts.remove(member)
    for reply in services().replies.open_in():
        if reply.person == member or reply.conversation in gone:
            services().replies.stop(reply.conversation, reply.id)
    services().supervisor.forget(gone)
    return no_content()


@routes.get("/passes")
def passes() -> Response:
    return answer([each for each in services().accounts.passes() if person() in (each.person, OWNER)])


@routes.delete("/passes/<pass_id>")
def revoke(pass_id: str) -> Response:
    services().accounts.revoke(pass_id)
    return no_content()


@routes.post("/keys")
def make_key() -> Response:
    key = services().accounts.make_key(person(), body(NewKey).name.strip())
    return answer(asdict(key.record) | {"secret": key.secret})


@routes.post("/invitations")
def invite() -> Response:
    if not services().site.is_shared:
        raise ConflictError("Nobody else can reach this server. Start it with --lan.")
    invitation = services().accounts.invite(**asdict(body(NewInvitation)))
    return answer(asdict(invitation.record) | _scannable(f"/join#{invitation.secret}"))


@routes.get("/address")
def address() -> Response:
    return answer(_scannable(""))


def _session(id: str | None, device: Pass | None) -> dict[str, object]:
    with services().database.read() as db:
        return {
            "shared": services().site.is_shared,
            "claimed": not services().accounts.owner_secret,
            "person": id and people.get(db, id),
            "device": device and device.id,
        }


def _welcome(device: Issued) -> Response:
    response = answer(_session(device.record.person, device.record))
    name, is_secure = cookie_name(request.environ), request.is_secure
    response.set_cookie(name, device.secret, COOKIE_SECONDS, secure=is_secure, httponly=True, samesite="Strict")
    return response


def _device() -> Pass:
    if device := caller().by:
        return device
    raise ConflictError("Nobody signs in to a server that is not shared.")


def _device_name() -> str:
    def first(names: dict[str, str]) -> str | None:
        return next((name for mark, name in names.items() if re.search(mark, request.user_agent.string)), None)

    return " on ".join(filter(None, [first(_BROWSERS) or "A program", first(_SYSTEMS)]))


def _scannable(path: str) -> dict[str, str]:
    url = services().site.url_like(request.environ) + path
    return {"url": url, "qr": segno.make_qr(url).svg_data_uri(light="#fff", omitsize=True)}
