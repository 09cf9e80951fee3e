"""The OpenAPI description of /api, made from the annotations of its routes."""

import re
from typing import Any

import msgspec
from flask import Response, current_app
from werkzeug.routing import Rule

from fireside import __version__
from fireside.chat.transfer.exporting import File
from fireside.engine.settings import Sampling
from fireside.options import ModelOptions
from fireside.server.errors import Refusal
from fireside.server.routing import Routes, View

routes = Routes("description", "/api")

Schema = dict[str, Any]

_PART = re.compile(r"<(?:[^:>]+:)?(\w+)>")
_BYTES: Schema = {"*/*": {}}
# Objects that hold only some of another shape's fields, and are checked against it by their route.
_PARTIAL = {("Settings", "sampling"): Sampling, ("ChosenModel", "options"): ModelOptions | None}


@routes.on("GET /openapi.json")
def describe() -> dict[str, Any]:
    views = ((rule, current_app.view_functions[rule.endpoint]) for rule in current_app.url_map.iter_rules())
    typed = [(rule, view) for rule, view in views if isinstance(view, View)]
    used = [shape for _, view in typed for shape in (view.gives, *view.takes.values()) if shape not in (File, Response)]
    shapes = [Refusal, *_PARTIAL.values(), *used]
    references, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(shapes, references, strict=True))
    for (holder, field), shape in _PARTIAL.items():
        schemas[holder]["properties"][field] = schema_of[shape]
    paths: dict[str, Schema] = {}
    for rule, view in typed:
        (method,) = (rule.methods or set()) - {"HEAD", "OPTIONS"}
        paths.setdefault(_PART.sub(r"{\1}", rule.rule), {})[method.lower()] = _operation(rule, view, schema_of, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fireside", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas},
    }


def _operation(rule: Rule, view: View, schema_of: dict[Any, Schema], schemas: dict[str, Schema]) -> Schema:
    def content(shape: Any) -> Schema:
        return _BYTES if shape in (bytes, File, Response) else {"application/json": {"schema": schema_of[shape]}}

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schema_of[view.takes[name]]}
        for name in _PART.findall(rule.rule)
    ]
    if "query" in view.takes:
        query = schemas[schema_of[view.takes["query"]]["$ref"].rpartition("/")[2]]
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ]
    answer = {"description": "The answer."} | ({} if view.status == 204 else {"content": content(view.gives)})
    responses = {str(view.status): answer, "default": {"description": "A refusal.", "content": content(Refusal)}}
    body = {"requestBody": {"required": True, "content": content(view.takes["body"])}} if "body" in view.takes else {}
    return {"parameters": parameters, "responses": responses, **body}
