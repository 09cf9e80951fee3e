"""The routes of models and completions."""

from flask import Response

from fireside.chat.models.choosing import NamedModel
from fireside.chat.transfer.decoding import without_nulls
from fireside.server.api.fields import converted, read
from fireside.server.api.openai.answers import Answer, ChatChoice, ChunkChoice, Model, Models, TextChoice
from fireside.server.api.openai.chat import ChatAdapter
from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.openai.completions import CompletionAdapter
from fireside.server.api.openai.embeddings import EmbeddingRequest, Embeddings, embed
from fireside.server.api.openai.requests import ChatRequest, CompletionRequest
from fireside.server.api.openai.transcriptions import transcribe
from fireside.server.api.queueing import described_model, enter_queue, held_model, reserve_replies
from fireside.server.api.raw_prompts import listed
from fireside.server.api.serving import api_routes, api_state, serve
from fireside.server.calls import answer, json_body, person, services
from fireside.server.routes.description import Operation

routes = api_routes("openai")

OPERATIONS = [
    Operation("GET", "/models", {}, Models),
    Operation("GET", "/models/<model>", {"model": str}, Model),
    Operation("POST", "/chat/completions", {"body": ChatRequest}, Answer[ChatChoice], streams=Answer[ChunkChoice]),
    Operation("POST", "/completions", {"body": CompletionRequest}, Answer[TextChoice], streams=Answer[TextChoice]),
    Operation("POST", "/embeddings", {"body": EmbeddingRequest}, Embeddings),
    Operation("POST", "/audio/transcriptions", {"body": bytes}, Response),
]


@routes.get("/v1/models")
def list_models() -> Response:
    return answer(Models([*map(_listing, services().models.usable(person()))]))


@routes.get("/v1/models/<path:name>")
def get_model(name: str) -> Response:
    models = services().models
    if (found := models.find(name)) and models.may_use(person(), found):
        return answer(_listing(found))
    info = described_model().info
    return answer(Model(info.name, api_state().opened, info.context))


@routes.post("/v1/chat/completions")
def chat() -> Response:
    model = held_model()
    body, sampling = read(json_body(), ChatRequest, model.sampling)
    reserve_replies(body.n)
    return serve(model, body, ChatAdapter(body, ChatTurn(body, sampling, model)))


@routes.post("/v1/embeddings")
def embeddings() -> Response:
    enter_queue()
    return answer(embed(services().embedder, converted(without_nulls(json_body()), EmbeddingRequest)))


@routes.post("/v1/audio/transcriptions")
def transcriptions() -> Response:
    enter_queue()
    return transcribe(services().transcriber)


@routes.post("/v1/completions")
def complete() -> Response:
    model = held_model()
    body, sampling = read(json_body(), CompletionRequest, model.sampling)
    reserve_replies(body.n * len(listed(body.prompt, body.n)))
    return serve(model, body, CompletionAdapter(body, sampling, model))


def _listing(named: NamedModel) -> Model:
    known = services().supervisor.state.models.get(named.model)
    return Model(named.name, api_state().opened, known.model.info.context if known and known.model else None)
