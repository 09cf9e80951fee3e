"""Who may do what. Every route and every socket event is checked here, and nowhere else.

What a person may list, such as their conversations or characters, the store selects by their id.
"""

import secrets
from collections.abc import Callable, Mapping
from wsgiref.types import WSGIEnvironment

from werkzeug.http import parse_cookie

from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER
from fireside.chat.store import conversations, messages, uploads, witnesses
from fireside.chat.store.transaction import Transaction
from fireside.server.auth.accounts import Caller
from fireside.server.errors import ForbiddenError, UnknownCallerError
from fireside.server.permissions import IN_A_CONVERSATION, Who
from fireside.server.services import Services
from fireside.server.transport.site import is_api

CALLER = "fireside.caller"  # its key in a request's environment

_FOR_THE_TERMINAL = {"sessions.reset_password", "files.upload", "connect.info", "connect.reply"}
_FOR_THE_TERMINAL |= {"models.status", "models.listed", "models.download", "models.cancel_download"}
_FOR_THE_TERMINAL |= {"conversations.create", "conversations.change", "messages.send", "messages.stop"}
_FOR_THE_TERMINAL |= {"socket.connect", "socket.watch"}
_CHANGES = dict.fromkeys(["pinned", "project", "archived", "base"], Who.READER)  # any field not here is the owner's
_CHANGES |= dict.fromkeys(["persona", "select"], Who.PLAYER)
_GRANTS = {"read": {Who.READER}, "play": {Who.READER, Who.PLAYER}}


def cookie_name(environ: WSGIEnvironment) -> str:
    return "__Host-fireside" if environ["wsgi.url_scheme"] == "https" else "fireside"


def identify(services: Services, environ: WSGIEnvironment, *, is_foreign: bool) -> Caller:
    """Quick enough for the event loop. A key opens only the APIs, and a cookie serves only our own page."""
    scheme, _, secret = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    secret = secret.strip() if scheme.lower() == "bearer" else environ.get("HTTP_X_API_KEY", "")
    if secrets.compare_digest(secret.encode(errors="replace"), services.terminal_secret.encode()):
        return Caller(OWNER, is_terminal=True)
    if not services.site.is_shared:
        return Caller(OWNER)
    if secret and _takes_keys(environ["PATH_INFO"]):
        found = services.accounts.recognize("key", secret)
    else:
        cookie = "" if is_foreign else parse_cookie(environ).get(cookie_name(environ), "")
        found = services.accounts.recognize("device", cookie)
    return Caller(found.person, found) if found else Caller(None)


def unauthenticated(path: str) -> UnknownCallerError:
    if _takes_keys(path):
        return UnknownCallerError(
            "Send an API key as a Bearer token or in x-api-key. Make one in the page, under Account."
        )
    return UnknownCallerError("Sign in first.")


def authorize(
    services: Services,
    caller: Caller,
    who: Who | None,
    endpoint: str,
    path: str,
    named: Mapping[str, str],
    body: Callable[[], Mapping[str, object]] = dict,
) -> None:
    """Raise unless the caller may. `named` has the ids in the address."""
    if who is None:
        raise ForbiddenError(f"{endpoint} does not declare who may call it, so nobody may.")
    if who is Who.ANYONE:
        return
    if not caller.person or (caller.credential and not services.accounts.get(caller.credential.id)):
        raise unauthenticated(path)
    if caller.is_terminal and endpoint not in _FOR_THE_TERMINAL:
        raise ForbiddenError("The terminal's token opens only what the fireside commands need.")
    if Who.TERMINAL in who and not caller.is_terminal:
        raise ForbiddenError("That is done from the terminal, with `fireside password`.")
    role = services.accounts.role(caller.person)
    if Who.SERVER_OWNER in who and caller.person != OWNER:
        raise ForbiddenError("Only the server's owner can do that.")
    if Who.ADMINISTRATOR in who and role != "administrator":
        raise ForbiddenError("Only an administrator can do that.")
    if "credential" in named:
        held = services.accounts.get(named["credential"])
        if not held or (held.person != caller.person and role != "administrator"):
            raise NotFoundError("There is no such device, key or link.")
    if "document" in named:
        with services.database.read() as db:
            uploads.require_readable(db, caller.person, named["document"])
    if "conversation" in named:
        with services.database.read() as db:
            _authorize_in_conversation(db, caller.person, endpoint, who & IN_A_CONVERSATION or Who.READER, named, body)
    if Who.UNMANAGED in who and role == "managed":
        raise ForbiddenError("A managed account cannot do that. Ask an administrator.")
    if caller.credential:
        services.accounts.record_use(caller.credential.id)


def _authorize_in_conversation(
    db: Transaction,
    person: str,
    endpoint: str,
    need: Who,
    named: Mapping[str, str],
    body: Callable[[], Mapping[str, object]],
) -> None:
    access = conversations.access(db, person, named["conversation"])
    id = named.get("message") or (body().get("replaces") if need is Who.PLAYER else None)
    if isinstance(id, str):
        witnesses.require(db, person, named["conversation"], id)
    if access == "own":
        return
    needs = {_CHANGES.get(field, Who.OWNER) for field in body()} if endpoint == "conversations.change" else {need}
    if not needs <= _GRANTS[access]:
        who = "its players" if needs <= _GRANTS["play"] else "its owner"
        raise ForbiddenError(f"In this conversation only {who} can do that.")
    if need is Who.PLAYER and isinstance(id, str):
        message = messages.get(db, named["conversation"], id)
        if message.author != person and (message.author or message.role not in ("assistant", "tool")):
            raise ForbiddenError("That is someone else's message. You can change your own and the model's.")


def _takes_keys(path: str) -> bool:
    return is_api(path) or path == "/metrics"
