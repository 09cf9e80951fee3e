"""The routes of models and completions."""

from flask import Response

from fireside.server.api.fields import converted, read, without_nulls
from fireside.server.api.openai.answers import Answer, ChatChoice, ChunkChoice, Model, Models, TextChoice
from fireside.server.api.openai.chat import ChatAdapter
from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.openai.completions import CompletionAdapter
from fireside.server.api.openai.embeddings import EmbeddingRequest, Embeddings, embed
from fireside.server.api.openai.requests import ChatRequest, CompletionRequest
from fireside.server.api.raw_prompts import listed
from fireside.server.api.serving import api_routes, api_state, loaded_model, serve
from fireside.server.calls import answer, json_body, person, services
from fireside.server.routes.description import Operation

routes = api_routes("openai")

OPERATIONS = [
    Operation("GET", "/models", {}, Models),
    Operation("GET", "/models/<model>", {"model": str}, Model),
    Operation("POST", "/chat/completions", {"body": ChatRequest}, Answer[ChatChoice], streams=Answer[ChunkChoice]),
    Operation("POST", "/completions", {"body": CompletionRequest}, Answer[TextChoice], streams=Answer[TextChoice]),
    Operation("POST", "/embeddings", {"body": EmbeddingRequest}, Embeddings),
]


@routes.get("/v1/models")
def list_models() -> Response:
    return answer(Models([] if services().supervisor.state.phase == "none" else [_listing()]))


@routes.get("/v1/models/<path:name>")
def get_model(name: str) -> Response:
    return answer(_listing())


@routes.post("/v1/chat/completions")
def chat() -> Response:
    model = loaded_model()
    body, sampling = read(json_body(), ChatRequest, model.sampling)
    return serve(model, body, lambda: ChatAdapter(body, ChatTurn(body, sampling, model)), body.n)


@routes.post("/v1/embeddings")
def embeddings() -> Response:
    with services().admission.reserved(person()):
        return answer(embed(services().embedder, converted(without_nulls(json_body()), EmbeddingRequest)))


@routes.post("/v1/completions")
def complete() -> Response:
    model = loaded_model()
    body, sampling = read(json_body(), CompletionRequest, model.sampling)
    return serve(
        model, body, lambda: CompletionAdapter(body, sampling, model), body.n * len(listed(body.prompt, body.n))
    )


def _listing() -> Model:
    info = loaded_model().info
    return Model(info.name, api_state().opened, info.context)
