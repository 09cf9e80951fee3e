"""OpenAPI descriptions, made from the types that requests are read into and answers are written from."""

import re
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

import msgspec
from flask import Response, current_app

from fireside import __version__
from fireside.chat.transfer.exporting import Download, File
from fireside.engine_api.settings import Sampling
from fireside.options import ModelOptions
from fireside.server.errors import Refusal
from fireside.server.permissions import Who
from fireside.server.routing import Routes, View

routes = Routes("description", "/api")

Schema = dict[str, Any]

_PART = re.compile(r"<(?:[^:>]+:)?(\w+)>")
_RAW = bytes, IO[bytes], File, Download, Response
_BYTES: Schema = {"*/*": {}}
# Objects that hold only some of another shape's fields, and are checked against it by their route.
_PARTIAL = {("Settings", "sampling"): Sampling, ("ChosenModel", "options"): ModelOptions | None}


class Operation(NamedTuple):
    method: str
    rule: str
    takes: Mapping[str, Any]  # as a View does
    gives: Any
    status: int = 200
    streams: Any = None  # the shape of its server-sent events


@routes.on("GET /openapi.json", Who.PERSON)
def describe() -> dict[str, Any]:
    operations = [
        Operation(view.method, rule.rule, view.takes, view.gives, view.status)
        for rule in current_app.url_map.iter_rules()
        if isinstance(view := current_app.view_functions[rule.endpoint], View)
    ]
    return openapi("Fireside", operations, _PARTIAL)


def openapi(title: str, operations: Sequence[Operation], partial: Mapping[tuple[str, str], Any]) -> Schema:
    """`partial` gives the shapes of fields that their structs leave open, by the struct's name and the field's."""
    used = [shape for each in operations for shape in (each.gives, each.streams, *each.takes.values())]
    shapes = [Refusal, *partial.values(), *(shape for shape in used if shape not in _RAW)]
    references, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(shapes, references, strict=True))
    for (holder, field), shape in partial.items():
        schemas[holder]["properties"][field] = schema_of[shape]
    paths: dict[str, Schema] = {}
    for each in operations:
        paths.setdefault(_PART.sub(r"{\1}", each.rule), {})[each.method.lower()] = _described(each, schema_of, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": __version__},
        "security": [{"key": []}, {}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _described(operation: Operation, schema_of: dict[Any, Schema], schemas: dict[str, Schema]) -> Schema:
    def content(shape: Any, media_type: str = "application/json") -> Schema:
        return _BYTES if shape in _RAW else {media_type: {"schema": schema_of[shape]}}

    _, rule, takes, gives, status, streams = operation
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schema_of[takes[name]]} for name in _PART.findall(rule)
    ]
    if "query" in takes:
        query = schemas[schema_of[takes["query"]]["$ref"].rpartition("/")[2]]
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ]
    given = content(gives) | (content(streams, "text/event-stream") if streams else {})
    answer = {"description": "The answer."} | ({} if status == 204 else {"content": given})
    responses = {str(status): answer, "default": {"description": "A refusal.", "content": content(Refusal)}}
    body = {"requestBody": {"required": True, "content": content(takes["body"])}} if "body" in takes else {}
    return {"parameters": parameters, "responses": responses, **body}
