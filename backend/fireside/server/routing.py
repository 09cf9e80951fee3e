"""Routes as typed functions. Their annotations check each request, write each answer and describe the API.

`body` is a Struct read from JSON, `bytes`, or `IO[bytes]` for a large file. `query` is a Struct, `db` is a transaction
around the whole route, which for a GET only reads. Any other parameter is a part of the path.
A route returns None for no content, a File or a Download, a Response of its own, or else a value to send as JSON.
"""

import io
from collections.abc import Callable
from typing import IO, Any, get_type_hints

from flask import Blueprint, Flask, Response, request, send_file

from fireside.chat.transfer.exporting import Download, File
from fireside.server import managed
from fireside.server.calls import answer, json_body, person, services
from fireside.server.permissions import Who
from fireside.validation import convert, parse


class View:
    def __init__(self, function: Callable[..., object], method: str, who: Who, status: int) -> None:
        self.function, self.method, self.who = function, method, who
        self.takes = get_type_hints(function, include_extras=True)
        self.gives = self.takes.pop("return")
        self._takes_db = bool(self.takes.pop("db", None))
        self.status = 204 if self.gives is type(None) else status

    def __call__(self, **path: str) -> Response:
        arguments = {name: _argument(name, shape, path) for name, shape in self.takes.items()}
        if "body" in arguments and self.who is not Who.ANYONE and services().accounts.role(person()) == "managed":
            with services().database.read() as db:
                managed.check_body(db, arguments["body"], path.get("conversation"))
        if self._takes_db:
            with services().database.read() if self.method == "GET" else services().database.write() as db:
                given = self.function(db=db, **arguments)
        else:
            given = self.function(**arguments)
        match given:
            case None:
                return Response(status=self.status)
            case File(name, media_type, data):
                return send_file(io.BytesIO(data), media_type, as_attachment=True, download_name=name)
            case Download(name, media_type, pieces):
                response = send_file(
                    io.BytesIO(), media_type, as_attachment=True, download_name=name, conditional=False
                )
                response.response = pieces
                del response.content_length
                return response
            case Response():
                return given
        return answer(given, self.status)


class Routes(Blueprint):
    def __init__(self, name: str, prefix: str | None = None, *, who: Who | None = None) -> None:
        """`who` may call the routes that are added with Flask's own decorators."""
        super().__init__(name, __name__, url_prefix=prefix)
        self.who = who
        self.views: list[View] = []

    def on(self, route: str, who: Who, status: int = 200) -> Callable[[Callable[..., object]], None]:
        """`route` is a method and a rule, such as `GET /conversations/<conversation>`."""
        method, _, rule = route.partition(" ")

        def add(function: Callable[..., object]) -> None:
            self.views.append(view := View(function, method, who, status))
            self.add_url_rule(rule, function.__name__, view, methods=[method])

        return add


def who_may_call(app: Flask, endpoint: str) -> Who | None:
    view, routes = app.view_functions[endpoint], app.blueprints.get(endpoint.rpartition(".")[0])
    return view.who if isinstance(view, View) else routes.who if isinstance(routes, Routes) else None


def _argument(name: str, shape: Any, path: dict[str, str]) -> object:
    if name == "body" and shape == IO[bytes]:
        return request.environ["wsgi.input"]
    if name == "body":
        return request.get_data() if shape is bytes else parse(shape, json_body())
    return convert(request.args.to_dict() if name == "query" else path[name], shape, name, strict=False)
