"""/v1/messages, and counting its tokens."""

from typing import Any

from flask import Response
from msgspec import Struct

from fireside.engine_api.settings import Sampling
from fireside.server.api.anthropic.adapter import MessagesAdapter, OutputMessage
from fireside.server.api.anthropic.requests import CHAT_FIELDS, MessagesRequest, as_chat
from fireside.server.api.errors import MAX_COUNTED_TOKENS, ApiError, renaming, too_long_to_count
from fireside.server.api.fields import read
from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.queueing import described_model, held_model
from fireside.server.api.serving import api_routes, serve
from fireside.server.calls import answer, json_body
from fireside.server.routes.description import Operation
from fireside.worker.remote import RemoteModel


class TokenCount(Struct):
    input_tokens: int


routes = api_routes("anthropic")

OPERATIONS = [
    Operation("POST", "/messages", {"body": MessagesRequest}, OutputMessage, streams=dict[str, Any]),
    Operation("POST", "/messages/count_tokens", {"body": MessagesRequest}, TokenCount),
]


@routes.post("/v1/messages")
def create() -> Response:
    model = held_model()
    body, sampling = read(json_body(), MessagesRequest, model.sampling)
    return serve(model, body, MessagesAdapter(_turn(body, sampling, model)))


@routes.post("/v1/messages/count_tokens")
def count_tokens() -> Response:
    model = described_model()
    body, sampling = read(json_body(), MessagesRequest, model.sampling)
    try:
        turn = _turn(body, sampling, model, MAX_COUNTED_TOKENS + 1)
    except ApiError as error:
        raise too_long_to_count("messages") if error.body.error.code == "context_length_exceeded" else error from None
    return answer(TokenCount(len(turn.prompt.token_ids)))


def _turn(body: MessagesRequest, sampling: Sampling, model: RemoteModel, context: int | None = None) -> ChatTurn:
    with renaming(CHAT_FIELDS):
        return ChatTurn(as_chat(body), sampling, model, context)
