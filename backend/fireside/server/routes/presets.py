"""Named settings."""

from flask import Blueprint, Response

from fireside.chat.commands import Command
from fireside.chat.records import Name, Preset, Settings
from fireside.chat.shelf import checked
from fireside.chat.store import preferences
from fireside.server.calls import answer, body, converted, no_content, person, services

routes = Blueprint("presets", __name__, url_prefix="/api/presets")


class PresetBody(Command, frozen=True):
    name: Name
    settings: Settings


@routes.get("")
def listed() -> Response:
    with services().database.read() as db:
        return answer(preferences.presets(db, person()))


@routes.put("/<id>")
def save(id: str) -> Response:
    given = body(PresetBody)
    preset = converted({"id": id, "name": given.name, "settings": checked(given.settings)}, Preset)
    with services().database.write() as db:
        preferences.save_preset(db, person(), preset)
    return answer(preset)


@routes.delete("/<id>")
def delete(id: str) -> Response:
    with services().database.write() as db:
        preferences.delete_preset(db, person(), id)
    return no_content()
