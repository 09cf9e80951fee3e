"""What `fireside.connect` calls. Only the library of the same version speaks this, so no description lists it."""

from collections.abc import Sequence
from typing import cast

import msgspec
from flask import Response
from msgspec.structs import replace

from fireside.errors import CODES, FiresideError, PictureError, suggest
from fireside.llm.protocol import PlainMessage, Request
from fireside.llm.rendering import Rendered
from fireside.server.api.errors import MAX_COUNTED_TOKENS, ApiError, too_long_to_count
from fireside.server.api.fields import GenerationOptions, converted
from fireside.server.api.queueing import described_model, enter_queue, held_model, reserve_replies
from fireside.server.api.responder import Adapter, server_event
from fireside.server.api.serving import api_routes, serve
from fireside.server.calls import answer, json_body, person, services
from fireside.text.messages import Message
from fireside.text.openai_format import MAX_PICTURES
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Output
from fireside.worker.remote import RemoteModel

routes = api_routes("connect")


class Lookup(msgspec.Struct, frozen=True):
    model: str = ""
    text: str = ""
    ids: list[int] = []


class Call(GenerationOptions, frozen=True, kw_only=True):
    request: Request[PlainMessage]
    stream: bool = True


class LibraryAdapter(Adapter):
    def __init__(self, request: Request[PlainMessage], model: RemoteModel) -> None:
        try:
            self._rendered = Rendered(_read(request), model, replace(model.sampling, logprobs=None))
        except FiresideError as error:  # under a code by which the library raises the same again
            code = next((code for code, kind in CODES.items() if isinstance(error, kind)), "invalid")
            raise ApiError(str(error), code=code) from None
        self.prompts, self.sampling, self.n = [self._rendered.prompt], self._rendered.sampling, request.n

    def begin(self) -> bytes:
        return server_event(self._rendered.began)

    def add(self, delta: Delta, output: Output) -> bytes:
        return server_event(self._rendered.piece(delta, output))

    def finish(self, choice: int, output: Output) -> bytes:
        return server_event(self._rendered.ended(choice, output))

    def fail(self, error: ApiError) -> bytes:
        return server_event(error.body, "error")

    def whole(self, outputs: Sequence[Output]) -> object:
        raise NotImplementedError("its replies are always streamed")


@routes.post("/v1/library/replies")
def reply() -> Response:
    _require_model()
    model, call = held_model(), replace(converted(json_body(), Call), stream=True)
    reserve_replies(call.request.n)
    return serve(model, call, LibraryAdapter(call.request, model))


@routes.post("/v1/library/info")
def info() -> Response:
    _require_model()
    return answer(replace(described_model().info, path=""))  # where the file lies is the owner's business


@routes.post("/v1/library/encode")
def encode() -> Response:
    text, tokenizer = _require_model().text, described_model().tokenizer
    if tokenizer.count(text, MAX_COUNTED_TOKENS) > MAX_COUNTED_TOKENS:
        raise too_long_to_count("text")
    return answer(tokenizer.encode(text))


@routes.post("/v1/library/decode")
def decode() -> Response:
    ids = _require_model().ids
    return answer(described_model().tokenizer.decode(ids))


def _require_model() -> Lookup:
    """Unlike the other APIs, it lets no other model answer for a wrong name, and has nobody wait for an absent one."""
    enter_queue()
    lookup, models = converted(json_body(), Lookup), services().models
    if lookup.model and not models.find(lookup.model):
        names = [each.name for each in models.usable(person())]
        mend = suggest(lookup.model[:200], names) if names else "Download one with `fireside pull`."
        raise ApiError(f"The server has no model {lookup.model[:200]!r}. {mend}", "model", code="model", status=404)
    models.choose(person(), lookup.model)
    return lookup


def _read(request: Request[PlainMessage]) -> Request[Message]:
    if (count := sum(len(message.pictures) for message in request.messages)) > MAX_PICTURES:
        raise PictureError(f"A server takes {MAX_PICTURES} pictures at once, not {count:,}. Leave out the oldest.")
    return cast(Request[Message], replace(request, messages=[each.read() for each in request.messages]))
