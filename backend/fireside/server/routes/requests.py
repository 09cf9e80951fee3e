"""Running and recent requests, for the administrators."""

from fireside.chat.generation.requests import RequestRecord
from fireside.server.calls import services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("requests")


@routes.on("GET /api/requests", Who.ADMINISTRATOR)
def listed() -> list[RequestRecord]:
    return services().admission.records()


@routes.on("POST /api/requests/<id>/cancel", Who.ADMINISTRATOR)
def cancel(id: str) -> None:
    services().admission.cancel(id)
