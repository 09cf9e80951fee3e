"""Finding a model to download. Only the POST routes speak to Hugging Face, so no link or prefetch can."""

from typing import Annotated

import msgspec

from fireside.chat.commands import Command
from fireside.checkpoints.hub_id import parse_hub_id
from fireside.errors import ModelError
from fireside.loader.hub_info import FilePreview, HubResult, Recommendation, Use
from fireside.options import ModelOptions
from fireside.server.calls import services
from fireside.server.permissions import Who
from fireside.server.routes.models import OneModel
from fireside.server.routing import Routes

# The routes import what they call, since Hugging Face's client would slow the start.
routes = Routes("hub")


class HubSearch(Command, frozen=True):
    words: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=200)]


class Computer(msgspec.Struct, frozen=True):
    memory_rates: dict[str, int | None]
    free_disk_bytes: int


class Recommendations(msgspec.Struct, frozen=True):
    models: dict[Use, list[Recommendation]]
    computer: Computer


class RepositoryPreview(msgspec.Struct, frozen=True):
    repo: str
    files: list[FilePreview]
    login_command: str | None  # if it is gated, and this computer has no token that opens it
    computer: Computer


@routes.on("GET /api/recommendations", Who.ADMINISTRATOR)
def recommendations() -> Recommendations:
    from fireside.loader.recommending import recommend

    computer = _computer()
    return Recommendations(recommend(*_room(), computer.memory_rates), computer)


@routes.on("POST /api/hub/searches", Who.ADMINISTRATOR)
def search(body: HubSearch) -> list[HubResult]:
    from fireside.loader import previewing

    return previewing.search(body.words.strip())


@routes.on("POST /api/hub/previews", Who.ADMINISTRATOR)
def preview(body: OneModel) -> RepositoryPreview:
    from fireside.checkpoints.hub_client import login_command
    from fireside.loader import previewing

    if not (hub_id := parse_hub_id(body.model.strip())):
        raise ModelError(f"{body.model} is not a Hugging Face id. Write it as owner/name.")
    computer = _computer()
    files, is_locked = previewing.preview(hub_id, *_room(), computer.memory_rates)
    return RepositoryPreview(hub_id.repo, files, login_command() if is_locked else None, computer)


def _computer() -> Computer:
    from fireside.checkpoints.hub import free_disk_bytes
    from fireside.placement.speed import memory_rates

    return Computer(dict(memory_rates()), free_disk_bytes())


def _room() -> tuple[ModelOptions, dict[str, int]]:
    """The options that a new model would get, and the memory if it were loaded alone."""
    return services().saved_models.choice("").options, services().supervisor.bytes_when_empty()
