"""Models, downloads and status."""

from typing import Annotated, Any

from flask import Response
from msgspec import Meta

from fireside.chat.commands import Command
from fireside.chat.models.saved import full_name
from fireside.chat.records import OWNER
from fireside.chat.store.models import ModelUsers
from fireside.engine_api.settings import SettingField, describe_settings
from fireside.server.calls import answer, person, services
from fireside.server.errors import ForbiddenError
from fireside.server.models import ListedModel, ModelChoice, ModelProfile, Status
from fireside.server.permissions import Who
from fireside.server.routing import Routes
from fireside.worker.choice import ModelSettings

routes = Routes("models")

ModelId = Annotated[str, Meta(pattern=r"^[^\x00]{1,4096}$")]


class OneModel(Command, frozen=True):
    model: ModelId


class AnyModel(Command, frozen=True):
    model: ModelId | None = None


class ChosenModel(OneModel, frozen=True):
    options: dict[str, Any] | None = None


class ProfileChange(ChosenModel, frozen=True):
    settings: ModelSettings | None = None
    users: ModelUsers | None = None


@routes.on("GET /health", Who.ANYONE)
def health() -> Response:
    phase = services().supervisor.state.phase
    return answer({"state": phase}, 200 if phase == "ready" else 503)


@routes.on("GET /api/status", Who.PERSON)
def status() -> Status:
    return services().model_manager.status()


@routes.on("GET /api/sampling", Who.PERSON)
def sampling_fields() -> list[SettingField]:
    return describe_settings()


@routes.on("GET /api/models", Who.ADMINISTRATOR)
def listed() -> list[ListedModel]:
    return services().model_manager.listed()


@routes.on("GET /api/model-choices", Who.PERSON)
def choices() -> list[ModelChoice]:
    return [*map(services().model_manager.choice, services().models.usable(person()))]


@routes.on("GET /api/model-profile", Who.ADMINISTRATOR)
def show_profile(query: OneModel) -> ModelProfile:
    return services().model_manager.profile(query.model)


@routes.on("PATCH /api/model-profile", Who.ADMINISTRATOR)
def change_profile(body: ProfileChange) -> ModelProfile:
    _check_cluster(body)
    services().model_manager.change(body.model, body.options, body.settings, body.users)
    services().notifier.people_changed()
    return services().model_manager.profile(body.model)


@routes.on("PUT /api/model", Who.ADMINISTRATOR, 202)
def load(body: ChosenModel) -> Status:
    _check_cluster(body)
    services().model_manager.load(body.model, body.options)
    return services().model_manager.status()


@routes.on("DELETE /api/model", Who.ADMINISTRATOR)
def unload(query: AnyModel) -> Status:
    services().supervisor.unload(query.model and full_name(query.model))
    return services().model_manager.status()


@routes.on("DELETE /api/model/switch", Who.ADMINISTRATOR)
def cancel_switch() -> Status:
    services().supervisor.cancel_switch()
    return services().model_manager.status()


@routes.on("POST /api/downloads", Who.ADMINISTRATOR, 202)
def download(body: OneModel) -> Status:
    services().downloads.start(full_name(body.model))
    return services().model_manager.status()


@routes.on("DELETE /api/downloads", Who.ADMINISTRATOR)
def cancel_download(query: OneModel) -> Status:
    services().downloads.cancel(query.model)
    return services().model_manager.status()


def _check_cluster(body: ChosenModel) -> None:
    """Another administrator may keep the owner's cluster, or leave it."""
    known = services().saved_models.choice(full_name(body.model)).options.ray
    if person() != OWNER and (body.options or {}).get("ray") not in (None, known):
        raise ForbiddenError("A cluster is sent everyone's words, so only the server's owner can name one.")
