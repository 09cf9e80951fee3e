"""Who may do what. Every route and every socket event is checked here, and nowhere else.

What a person may list, such as their conversations or characters, the store selects by their id.
"""

import secrets
from collections.abc import Callable, Mapping
from enum import Enum
from wsgiref.types import WSGIEnvironment

from werkzeug.http import parse_cookie

from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER
from fireside.chat.store import conversations, documents, messages
from fireside.chat.store.transaction import Transaction
from fireside.server.auth.accounts import Caller
from fireside.server.errors import ForbiddenError, UnknownCallerError
from fireside.server.services import Services
from fireside.server.transport.site import is_api

CALLER = "fireside.caller"  # its key in a request's environment


class Permission(Enum):
    NOTHING = "nothing"
    PERSON = "to be signed in"
    READ = "to be in the conversation"
    PLAY = "to play in it"
    OWN = "to own it"
    SERVER = "to own the server"
    TERMINAL = "to read the data folder"


_ENDPOINTS = {
    Permission.NOTHING: {
        "page": "index static",
        "models": "health",
        "sessions": "session sign_in check_link join",
    },
    Permission.PERSON: {
        "anthropic": "create count_tokens",
        "api": "describe metrics",
        "conversations": "listed create show_trash empty_trash find",
        "description": "describe",
        "documents": "show_index list_passages",
        "files": "read_attachment upload list_formats download",
        "library": "listed show save_character save_persona save_lorebook delete download count_tokens start "
        "show_portrait save_portrait delete_portrait",
        "llama_cpp": "complete tokenize detokenize tokenizer_info properties",
        "models": "status sampling_fields",
        "openai": "list_models get_model chat complete embeddings",
        "people": "listed list_credentials revoke make_key address",
        "pictures": "show",
        "presets": "listed save delete",
        "responses": "create retrieve delete",
        "sessions": "sign_out change_password",
        "socket": "connect unwatch",
        "tools": "listed allow",
    },
    Permission.READ: {
        "conversations": "show change fork show_draft leave",
        "library": "players show_players_portrait",
        "messages": "page show_tokens",
        "socket": "watch",
    },
    Permission.PLAY: {
        "conversations": "save_draft",
        "messages": "send change reply resume stop",
        "socket": "typing",
        "tools": "decide",
    },
    Permission.OWN: {
        "conversations": "delete show_prompt set_member remove_member"
    },  # the prompt holds the owner's cards and lore
    Permission.SERVER: {
        "models": "listed load unload cancel_switch download cancel_download",
        "people": "invite remove",
        "tools": "add connect change remove",
    },
    Permission.TERMINAL: {"sessions": "reset_password"},
}
PERMISSIONS = {
    f"{group}.{name}": need
    for need, groups in _ENDPOINTS.items()
    for group, names in groups.items()
    for name in names.split()
}
_FOR_THE_TERMINAL = ("sessions.reset_password", "files.upload")
_CHANGES = {"pinned": Permission.READ, "persona": Permission.PLAY, "select": Permission.PLAY}  # any other needs OWN
_GRANTS = {
    "read": {Permission.PERSON, Permission.READ},
    "play": {Permission.PERSON, Permission.READ, Permission.PLAY},
}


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
    endpoint: str,
    path: str,
    named: Mapping[str, str],
    body: Callable[[], Mapping[str, object]] = dict,
) -> None:
    """Raise unless the caller may. `named` has the ids in the address. What is not listed is for the owner alone."""
    need = PERMISSIONS.get(endpoint, Permission.SERVER)
    if need is Permission.NOTHING:
        return
    if not caller.person or (caller.credential and not services.accounts.get(caller.credential.id)):
        raise unauthenticated(path)
    if caller.is_terminal and endpoint not in _FOR_THE_TERMINAL:
        raise ForbiddenError("The terminal's token only imports files and resets passwords.")
    if need is Permission.TERMINAL and not caller.is_terminal:
        raise ForbiddenError("That is done from the terminal, with `fireside password`.")
    if need is Permission.SERVER and caller.person != OWNER:
        raise ForbiddenError("Only the server's owner can do that.")
    if "credential" in named:
        held = services.accounts.get(named["credential"])
        if not held or caller.person not in (held.person, OWNER):
            raise NotFoundError("There is no such device, key or invitation.")
    if "document" in named:
        with services.database.read() as db:
            documents.require_readable(db, caller.person, named["document"])
    if "conversation" in named:
        with services.database.read() as db:
            _authorize_in_conversation(db, caller.person, endpoint, need, named, body)
    if caller.credential:
        services.accounts.record_use(caller.credential)


def _authorize_in_conversation(
    db: Transaction,
    person: str,
    endpoint: str,
    need: Permission,
    named: Mapping[str, str],
    body: Callable[[], Mapping[str, object]],
) -> None:
    access = conversations.access(db, person, named["conversation"])
    if access == "own":
        return
    needs = {_CHANGES.get(field, Permission.OWN) for field in body()} if endpoint == "conversations.change" else {need}
    if not needs <= _GRANTS[access]:
        who = "its players" if needs <= _GRANTS["play"] else "its owner"
        raise ForbiddenError(f"In this conversation only {who} can do that.")
    if need is Permission.PLAY and isinstance(id := named.get("message") or body().get("replaces"), str):
        message = messages.get(db, named["conversation"], id)
        if message.author != person and (message.author or message.role not in ("assistant", "tool")):
            raise ForbiddenError("That is someone else's message. You can change your own and the model's.")


def _takes_keys(path: str) -> bool:
    return is_api(path) or path == "/metrics"
