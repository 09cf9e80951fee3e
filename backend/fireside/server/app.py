"""Builds the Flask application: routes, sockets, and what applies to every request."""

import gzip
from contextlib import suppress

from flask import Flask, Response, current_app, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from fireside.chat.errors import OWN_FAULT
from fireside.errors import FiresideError, OptionError
from fireside.server.access import authorize
from fireside.server.api.routes import BLUEPRINTS
from fireside.server.api.serving import ApiState
from fireside.server.calls import SERVICES, caller, json_body, services
from fireside.server.errors import error_body, error_response, refusal
from fireside.server.gateway import authenticated, on_threads
from fireside.server.routes import all_routes, page
from fireside.server.routing import who_may_call
from fireside.server.services import Services
from fireside.server.sockets import Sockets
from fireside.server.transport.loop import Loop

# KaTeX places its glyphs with style attributes.
_POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src-attr 'unsafe-inline'; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TOO_DEEP = "The request is nested too deeply. Flatten it."
_COMPRESSED_FROM_BYTES = 4096


def create_app(services: Services, loop: Loop) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions.update(fireside=services, api=ApiState(services))
    for blueprint in (*BLUEPRINTS, *all_routes()):
        app.register_blueprint(blueprint)
    app.before_request(_check_access)
    app.after_request(_finish)
    app.after_request(_erase_deleted)
    app.register_error_handler(FiresideError, lambda error: refusal(error, request.path))
    app.register_error_handler(RecursionError, lambda _: refusal(OptionError(_TOO_DEEP), request.path))
    app.register_error_handler(HTTPException, _answer_http_error)

    scratch = services.database.folder.path
    app.wsgi_app = on_threads(app.wsgi_app, loop, scratch)  # type: ignore[method-assign, assignment]
    Sockets(app, loop, services)
    app.wsgi_app = authenticated(app.wsgi_app, services)  # type: ignore[method-assign, assignment]
    return app


def _check_access() -> None:
    if request.endpoint:  # or it is about to be told that there is no such route
        asked = {name: id for name, id in request.args.items() if name == "conversation"}  # as an export does
        named = asked | (request.view_args or {})
        request.environ[SERVICES] = services().holding(caller().person, named.get("conversation"))
        who = who_may_call(current_app, request.endpoint)
        authorize(services(), caller(), who, request.endpoint, request.path, named, _fields)


def _fields() -> dict[str, object]:
    """Of a body that is no JSON object there are none, and the route refuses it."""
    with suppress(OptionError):
        return json_body()
    return {}


def _answer_http_error(error: HTTPException) -> Response:
    if error.code == 500:
        return error_response(error_body("internal", OWN_FAULT), 500, request.path)
    code = "not_found" if error.code in (404, 405) else "invalid"
    message = f"{error.name}: {request.method} {request.path[:200]}. {_right_routes(error)}"
    return error_response(error_body(code, message.rstrip()), error.code or 400, request.path)


def _right_routes(error: HTTPException) -> str:
    if isinstance(error, MethodNotAllowed):
        return f"Use {' or '.join(sorted(set(error.valid_methods or ()) - {'HEAD', 'OPTIONS'}))}."
    if not isinstance(error, NotFound):
        return ""
    if request.path.startswith("/api/"):
        return "/api/openapi.json lists the routes."
    if request.path.startswith("/v1/v1/"):
        return "Leave /v1 out of the base address: this client adds it."
    if request.path.startswith("/v1") or request.method == "POST":
        return "An OpenAI client's base address ends in /v1, and /v1/openapi.json lists its routes."
    return ""


def _erase_deleted(response: Response) -> Response:
    if request.method == "DELETE" and response.status_code == 204:
        services().stored.erase_deleted()
    return response


def _finish(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Content-Security-Policy", _POLICY)  # the preview's frame has its own
    response.vary.add("Accept-Encoding")
    if response.cache_control.private:
        response.vary.add("Cookie")  # another person may sign in to this browser
    elif request.blueprint != page.routes.name:
        response.cache_control.no_store = True
        is_large = not response.direct_passthrough and (response.content_length or 0) > _COMPRESSED_FROM_BYTES
        if is_large and request.accept_encodings["gzip"]:
            response.set_data(gzip.compress(response.get_data(), compresslevel=1))
            response.content_encoding = "gzip"
    return response
