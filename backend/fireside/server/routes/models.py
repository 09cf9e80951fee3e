"""Models, downloads and status."""

from typing import Annotated, Any

from flask import Response
from msgspec import Meta

from fireside.chat.commands import Command
from fireside.engine_api.settings import SettingField, describe_settings
from fireside.server.calls import answer, services
from fireside.server.models import ListedModel, Status, full_name
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("models")


class NamedModel(Command, frozen=True):
    model: Annotated[str, Meta(pattern=r"^[^\x00]{1,4096}$")]


class ChosenModel(NamedModel, frozen=True):
    options: dict[str, Any] | None = None


@routes.on("GET /health", Who.ANYONE)
def health() -> Response:
    phase = services().supervisor.state.phase
    return answer({"state": phase}, 200 if phase == "ready" else 503)


@routes.on("GET /api/status", Who.PERSON)
def status() -> Status:
    return services().models.status()


@routes.on("GET /api/sampling", Who.PERSON)
def sampling_fields() -> list[SettingField]:
    return describe_settings()


@routes.on("GET /api/models", Who.ADMINISTRATOR)
def listed() -> list[ListedModel]:
    return services().models.listed()


@routes.on("PUT /api/model", Who.ADMINISTRATOR, 202)
def load(body: ChosenModel) -> Status:
    services().models.load(body.model, body.options)
    return services().models.status()


@routes.on("DELETE /api/model", Who.ADMINISTRATOR)
def unload() -> Status:
    services().supervisor.unload()
    return services().models.status()


@routes.on("DELETE /api/model/switch", Who.ADMINISTRATOR)
def cancel_switch() -> Status:
    services().supervisor.cancel_switch()
    return services().models.status()


@routes.on("POST /api/downloads", Who.ADMINISTRATOR, 202)
def download(body: NamedModel) -> Status:
    services().downloads.start(full_name(body.model))
    return services().models.status()


@routes.on("DELETE /api/downloads", Who.ADMINISTRATOR)
def cancel_download(query: NamedModel) -> Status:
    services().downloads.cancel(query.model)
    return services().models.status()
