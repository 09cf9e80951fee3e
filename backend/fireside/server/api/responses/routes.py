"""/v1/responses."""

from functools import partial
from typing import Any, cast

from flask import Response, current_app

from fireside.server.api.errors import renaming
from fireside.server.api.fields import read
from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.queueing import held_model
from fireside.server.api.responses.adapter import ResponseAdapter
from fireside.server.api.responses.answers import ModelResponse
from fireside.server.api.responses.history import ResponseHistory
from fireside.server.api.responses.requests import CHAT_FIELDS, ResponseRequest, as_chat
from fireside.server.api.serving import CACHE_SECONDS, api_routes, owner, serve
from fireside.server.calls import answer, json_body, person
from fireside.server.routes.description import Operation

routes = api_routes("responses")
routes.record_once(lambda setup: setup.app.extensions.update({__name__: ResponseHistory(CACHE_SECONDS)}))

OPERATIONS = [
    Operation("POST", "/responses", {"body": ResponseRequest}, ModelResponse, streams=dict[str, Any]),
    Operation("GET", "/responses/<response>", {"response": str}, ModelResponse),
    Operation("DELETE", "/responses/<response>", {"response": str}, dict[str, Any]),
]


@routes.post("/v1/responses")
def create() -> Response:
    model = held_model()
    body, sampling = read(json_body(), ResponseRequest, model.sampling)
    items = _history().conversation(person(), owner(), body)
    with renaming(CHAT_FIELDS):
        turn = ChatTurn(as_chat(body, items), sampling, model)
    keep = partial(_history().add, person(), owner(), items)
    return serve(model, body, ResponseAdapter(body, turn, keep if body.store else lambda _: None))


@routes.get("/v1/responses/<id>")
def retrieve(id: str) -> Response:
    return Response(_history().get(person(), owner(), id).response, mimetype="application/json")


@routes.delete("/v1/responses/<id>")
def delete(id: str) -> Response:
    _history().delete(person(), owner(), id)
    return answer({"id": id, "object": "response", "deleted": True})


def _history() -> ResponseHistory:
    return cast(ResponseHistory, current_app.extensions[__name__])
