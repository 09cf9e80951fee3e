"""The routes. Those under /v1/ are relayed: each has a thread of its own, and may wait as long as a reply takes."""

import time
from collections.abc import Callable
from typing import cast

from flask import Blueprint, Response, current_app, request
from flask.blueprints import BlueprintSetupState
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fireside.chat.generation.admission import RETRY_SECONDS
from fireside.server.api.openai.chat import chat_order
from fireside.server.api.openai.completions import completion_order, prompts_of
from fireside.server.api.openai.errors import ApiError, unavailable
from fireside.server.api.openai.exchange import Exchange, Order
from fireside.server.api.openai.metrics import Metrics
from fireside.server.api.openai.recall import Recall
from fireside.server.api.openai.requests import Asking, ChatRequest, CompletionRequest, read, sampling_fields
from fireside.server.api.openai.responses import Answer, ChatChoice, ChunkChoice, Model, Models, TextChoice
from fireside.server.calls import answer, json_body, person, services
from fireside.server.routes.description import Operation, openapi
from fireside.server.services import Services
from fireside.server.transport.relay import ending
from fireside.worker.remote import RemoteModel

routes = Blueprint("openai", __name__)


class _State:
    """What the API keeps between requests."""

    def __init__(self, services: Services) -> None:
        self.opened = int(time.time())
        self.recall = Recall()
        self.metrics = Metrics(services.supervisor, services.admission)


@routes.record_once
def _open(setup: BlueprintSetupState) -> None:
    setup.app.extensions[routes.name] = _State(setup.app.extensions["fireside"])


@routes.get("/v1/models")
def list_models() -> Response:
    return answer(Models([] if services().supervisor.state.phase == "none" else [_listing()]))


@routes.get("/v1/models/<path:name>")
def get_model(name: str) -> Response:
    return answer(_listing())


@routes.post("/v1/chat/completions")
def chat() -> Response:
    model = _model()
    asked, sampling = read(json_body(), ChatRequest, model.sampling)
    return _serve(model, asked, asked.n, lambda: chat_order(asked, sampling, model, person(), _state().recall))


@routes.post("/v1/completions")
def complete() -> Response:
    model = _model()
    asked, sampling = read(json_body(), CompletionRequest, model.sampling)
    return _serve(model, asked, asked.n * len(prompts_of(asked)), lambda: completion_order(asked, sampling, model))


@routes.get("/v1/openapi.json")
def describe() -> Response:
    operations = [
        Operation("GET", "/models", {}, Models),
        Operation("GET", "/models/<model>", {"model": str}, Model),
        Operation("POST", "/chat/completions", {"body": ChatRequest}, Answer[ChatChoice], streams=Answer[ChunkChoice]),
        Operation("POST", "/completions", {"body": CompletionRequest}, Answer[TextChoice], streams=Answer[TextChoice]),
    ]
    shapes = ChatRequest, CompletionRequest
    sampling = {(shape.__name__, name): kind for shape in shapes for name, kind in sampling_fields(shape).items()}
    return answer(openapi("Fireside's OpenAI API", operations, sampling) | {"servers": [{"url": "/v1"}]})


@routes.get("/metrics")
def metrics() -> Response:
    return Response(generate_latest(_state().metrics.registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)


@routes.errorhandler(ApiError)
def _refuse(error: ApiError) -> Response:
    response = answer(error.body, error.status)
    if error.status == 503:
        response.retry_after = RETRY_SECONDS
    return response


@routes.after_request
def _count(response: Response) -> Response:
    if request.path.startswith("/v1/"):
        _state().metrics.requests.labels(str(request.url_rule), response.status_code).inc()
    return response


def _serve(model: RemoteModel, asked: Asking, replies: int, make_order: Callable[[], Order]) -> Response:
    """The place in the queue is taken first, so that a flood costs no prompts."""
    admission, who = services().admission, person()
    admission.enter(who, replies)
    ending().add_done_callback(lambda _: admission.leave(who, replies))
    exchange = Exchange(model, make_order(), who, ending(), _state().metrics.note_reply)
    if not asked.stream:
        return answer(exchange.whole())
    events = exchange.stream(bool(asked.stream_options.include_usage))
    return Response(events, mimetype="text/event-stream", headers={"X-Accel-Buffering": "no"})  # for nginx


def _model() -> RemoteModel:
    state = services().supervisor.state
    if state.model:
        return state.model
    raise unavailable("The model is loading. Try again soon." if state.choice else "No model is loaded. Load one.")


def _listing() -> Model:
    info = _model().info
    return Model(info.name, _state().opened, info.context)


def _state() -> _State:
    return cast(_State, current_app.extensions[routes.name])
