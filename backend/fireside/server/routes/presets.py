"""Named settings."""

from fireside.chat.commands import Command
from fireside.chat.records import Id, Name, Preset, Settings
from fireside.chat.settings import checked
from fireside.chat.store import preferences
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("presets", "/api")


class PresetBody(Command, frozen=True):
    name: Name
    settings: Settings


@routes.on("GET /presets", Who.PERSON)
def listed() -> list[Preset]:
    with services().database.read() as db:
        return preferences.presets(db, person())


@routes.on("PUT /presets/<id>", Who.UNMANAGED)
def save(id: Id, body: PresetBody) -> Preset:
    preset = Preset(id, body.name, checked(body.settings))
    with services().database.write() as db:
        preferences.save_preset(db, person(), preset)
    return preset


@routes.on("DELETE /presets/<id>", Who.UNMANAGED)
def delete(id: str) -> None:
    with services().database.write() as db:
        preferences.delete_preset(db, person(), id)
