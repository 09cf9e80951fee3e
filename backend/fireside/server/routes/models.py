"""Models, downloads and status."""

from typing import Annotated, Any

from flask import Blueprint, Response
from msgspec import Meta

from fireside.chat.commands import Command
from fireside.model.options import ModelOptions
from fireside.server.calls import answer, body, query, services
from fireside.validation import parse

routes = Blueprint("models", __name__)


class NamedModel(Command, frozen=True):
    model: Annotated[str, Meta(pattern=r"\A[^\x00]{1,4096}\Z")]


class ChosenModel(NamedModel, frozen=True):
    options: dict[str, Any] | None = None


@routes.get("/health")
def health() -> Response:
    phase = services().supervisor.state.phase
    return answer({"state": phase}, 200 if phase == "ready" else 503)


@routes.get("/api/status")
def status() -> Response:
    return answer(services().models.status())


@routes.get("/api/models")
def listed() -> Response:
    return answer(services().models.listed())


@routes.put("/api/model")
def load() -> Response:
    chosen = body(ChosenModel)
    services().models.load(chosen.model, None if chosen.options is None else parse(ModelOptions, chosen.options))
    return answer(services().models.status(), 202)


@routes.delete("/api/model")
def unload() -> Response:
    services().supervisor.unload()
    return status()


@routes.post("/api/downloads")
def download() -> Response:
    services().downloads.start(body(NamedModel).model.strip())
    return answer(services().models.status(), 202)


@routes.delete("/api/downloads")
def cancel_download() -> Response:
    services().downloads.cancel(query(NamedModel).model)
    return status()
