"""Every API's routes, the description of those under /v1, and the metrics."""

from flask import Response
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fireside.server.api import library
from fireside.server.api.anthropic import routes as anthropic
from fireside.server.api.fields import GenerationOptions, sampling_fields
from fireside.server.api.llama_cpp import routes as llama_cpp
from fireside.server.api.openai import routes as openai
from fireside.server.api.responses import routes as responses
from fireside.server.api.serving import api_routes, api_state
from fireside.server.calls import answer
from fireside.server.routes.description import openapi

routes = api_routes("api")

BLUEPRINTS = routes, openai.routes, responses.routes, anthropic.routes, llama_cpp.routes, library.routes


@routes.get("/v1/openapi.json")
def describe() -> Response:
    operations = [*openai.OPERATIONS, *responses.OPERATIONS, *anthropic.OPERATIONS]
    shapes = (shape for each in operations if issubclass(shape := each.takes.get("body", object), GenerationOptions))
    sampling = {(shape.__name__, name): kind for shape in shapes for name, kind in sampling_fields(shape).items()}
    return answer(openapi("Fireside's OpenAI API", operations, sampling) | {"servers": [{"url": "/v1"}]})


@routes.get("/metrics")
def metrics() -> Response:
    return Response(generate_latest(api_state().metrics.registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)
