"""The OpenAPI description, made from the types that requests are read into and answers are written from."""

from functools import cache
from typing import Any

import msgspec

from fireside import __version__
from fireside.engine.settings import Sampling
from fireside.server.api.openai.requests import ChatRequest, CompletionRequest, sampling_fields
from fireside.server.api.openai.responses import Answer, ChatChoice, ChunkChoice, Model, Models, TextChoice
from fireside.server.errors import Refusal

# For each path: its request, its answer and its chunk.
_POSTS: dict[str, tuple[Any, Any, Any]] = {
    "/chat/completions": (ChatRequest, Answer[ChatChoice], Answer[ChunkChoice]),
    "/completions": (CompletionRequest, Answer[TextChoice], Answer[TextChoice]),
}


@cache
def description() -> dict[str, object]:
    types = [Sampling, Model, Models, Refusal, *(shape for shapes in _POSTS.values() for shape in shapes)]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    sampling = schemas.pop("Sampling")["properties"]

    def content(shape: type, media_type: str = "application/json") -> dict[str, object]:
        return {media_type: {"schema": references[types.index(shape)]}}

    def operation(answers: dict[str, object], **more: object) -> dict[str, object]:
        refusal = {"description": "A refusal. 429 and 503 come with Retry-After.", "content": content(Refusal)}
        return {"responses": {"200": {"description": "The answer.", "content": answers}, "default": refusal}, **more}

    name = {"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}
    paths = {
        "/models": {"get": operation(content(Models))},
        "/models/{model}": {"get": operation(content(Model), parameters=[name])},
    }
    for path, (request, answer, chunk) in _POSTS.items():
        schemas[request.__name__]["properties"] |= {field: sampling[field] for field in sampling_fields(request)}
        body = {"required": True, "content": content(request)}
        paths[path] = {"post": operation(content(answer) | content(chunk, "text/event-stream"), requestBody=body)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fireside's OpenAI API", "version": __version__},
        "servers": [{"url": "/v1"}],
        "security": [{"key": []}, {}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }
