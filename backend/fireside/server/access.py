"""Who may do what. Every route and every socket event is checked here, and nowhere else."""

import ipaddress
import re
from wsgiref.types import WSGIEnvironment

from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER
from fireside.chat.store import conversations
from fireside.chat.store.database import Database
from fireside.server.errors import ForbiddenError

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.-]+))(?::\d{1,5})?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_site(environ: WSGIEnvironment) -> None:
    """Refuse what another website made the browser send.

    A site that points its own name at this machine has an Origin that matches its Host, so Host is checked as well.
    """
    host = environ.get("HTTP_HOST", "").lower()
    parts = _HOST.fullmatch(host)
    if not parts or not is_loopback(parts["address"] or parts["name"]):
        raise ForbiddenError("Fireside does not answer to that host name. Open it as localhost or 127.0.0.1.")
    origin = environ.get("HTTP_ORIGIN")
    if origin is not None and origin.lower() != f"{environ['wsgi.url_scheme']}://{host}":
        raise ForbiddenError("Fireside answers only its own page, not another site's.")


def admit(database: Database, conversation: str | None) -> str:
    """The person who is asking, if they may use `conversation`. On loopback that is always the server's owner."""
    if conversation is not None:
        with database.read() as db:
            if OWNER not in conversations.members(db, conversation):
                raise NotFoundError("There is no such conversation.")
    return OWNER
