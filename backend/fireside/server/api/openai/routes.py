"""The routes. Those under /v1/ are relayed: each has a thread of its own, and may wait as long as a reply takes."""

import time
from collections.abc import Callable
from typing import cast

from flask import Blueprint, Response, current_app, request
from flask.blueprints import BlueprintSetupState
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fireside.chat.generation.admission import RETRY_SECONDS
from fireside.engine.messages import API_PREFIX
from fireside.server.api.openai.chat import ChatAdapter
from fireside.server.api.openai.completions import CompletionAdapter, prompts_of
from fireside.server.api.openai.errors import ApiError, unavailable
from fireside.server.api.openai.generated_ids import GeneratedIds
from fireside.server.api.openai.metrics import Metrics
from fireside.server.api.openai.requests import ChatRequest, CommonRequest, CompletionRequest, read, sampling_fields
from fireside.server.api.openai.responder import Adapter, Responder
from fireside.server.api.openai.responses import Answer, ChatChoice, ChunkChoice, Model, Models, TextChoice
from fireside.server.calls import answer, caller, json_body, person, services
from fireside.server.routes.description import Operation, openapi
from fireside.server.services import Services
from fireside.server.transport.relay import ending
from fireside.text.pipeline import Generation
from fireside.worker.remote import RemoteModel

CACHE_SECONDS = 24 * 3600  # a prompt can be read back from its pages, and nobody can delete an API call

routes = Blueprint("openai", __name__)


class _State:
    """What the API keeps between requests."""

    def __init__(self, services: Services) -> None:
        self.opened = int(time.time())
        self.generated_ids = GeneratedIds()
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
    body, sampling = read(json_body(), ChatRequest, model.sampling)
    return _serve(model, body, body.n, lambda: ChatAdapter(body, sampling, model, person(), _state().generated_ids))


@routes.post("/v1/completions")
def complete() -> Response:
    model = _model()
    body, sampling = read(json_body(), CompletionRequest, model.sampling)
    return _serve(model, body, body.n * len(prompts_of(body)), lambda: CompletionAdapter(body, sampling, model))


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


def _serve(model: RemoteModel, body: CommonRequest, replies: int, adapt: Callable[[], Adapter]) -> Response:
    """The place in the queue is taken first, so that a flood costs no prompts."""
    admission, who = services().admission, person()
    admission.enter(who, replies)
    ending().add_done_callback(lambda _: admission.leave(who, replies))
    adapter, credential = adapt(), caller().credential
    generation = Generation(
        model,
        adapter.prompts,
        adapter.sampling,
        body.n,
        user=who,
        cache_salt=who,
        owner=API_PREFIX + (credential.id if credential and credential.kind == "key" else who),
        cache_ttl=CACHE_SECONDS if body.store else 0,
    )
    ending().add_done_callback(lambda _: generation.abort())
    responder = Responder(model.info.name, adapter, generation, _state().metrics.note_reply)
    if not body.stream:
        return answer(responder.whole())
    events = responder.stream(bool(body.stream_options.include_usage))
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
