"""What a person has told the model of themselves. No route names a person, so nobody can ask for another's."""

from msgspec.structs import replace

from fireside.chat.commands import Command
from fireside.chat.records import Id, Name
from fireside.chat.store import profiles
from fireside.chat.store.profiles import About, FactText, Profile, ProfileFact, UtcOffset
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import changing, person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("profile", "/api/profile")


class ProfileChange(Command, frozen=True):
    name: Name | None = None
    about: About | None = None
    tells_date: bool | None = None
    utc_offset: UtcOffset | None = None


class FactChange(Command, frozen=True):
    text: FactText


@routes.on("GET ", Who.PERSON)
def show(db: Transaction) -> Profile:
    return profiles.get(db, person())


@routes.on("PATCH ", Who.PERSON)
def change(body: ProfileChange) -> Profile:
    with changing(person()) as db:
        changed = replace(profiles.get(db, person()), **body.given())
        profiles.save(db, person(), changed)
    if body.about == "":
        services().erase_deleted()
    return changed


@routes.on("PUT /facts/<id>", Who.PERSON)
def save_fact(id: Id, body: FactChange) -> None:
    with changing(person()) as db:
        profiles.save_fact(db, person(), ProfileFact(id, body.text))


@routes.on("DELETE /facts/<id>", Who.PERSON)
def delete_fact(id: str) -> None:
    with changing(person()) as db:
        profiles.delete_fact(db, person(), id)
