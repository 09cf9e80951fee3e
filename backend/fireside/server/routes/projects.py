"""Projects, and the collections that hold their documents."""

from typing import Any

from msgspec.structs import replace

from fireside.chat import house_library
from fireside.chat.commands import Command, require_unchanged
from fireside.chat.records import Attachment, Id, Ids, Name, Prose, Settings
from fireside.chat.retrieval.passages import store_document
from fireside.chat.settings import checked
from fireside.chat.store import collections, projects, uploads
from fireside.chat.store.collections import Collection
from fireside.chat.store.projects import Project, ProjectListing
from fireside.chat.store.transaction import Transaction
from fireside.errors import OptionError
from fireside.server.calls import changing, person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("projects", "/api")


class NewProject(Command, frozen=True):
    id: Id
    name: Name


class ProjectChange(Command, frozen=True):
    name: Name | None = None
    collections: Ids | None = None


class Setup(Command, frozen=True):
    instructions: Prose | None = None
    settings: Settings | None = None
    base: dict[str, Any] = {}  # fields that must still be as the change found them


@routes.on("GET /projects", Who.PERSON)
def listed(db: Transaction) -> list[ProjectListing]:
    return projects.listed(db, person())


@routes.on("POST /projects", Who.PERSON)
def create(body: NewProject) -> Project:
    with changing(person()) as db:
        projects.create(db, person(), body.id, _usable_name(body.name))
        return projects.get(db, person(), body.id)


@routes.on("GET /projects/<project>", Who.PERSON)
def show(db: Transaction, project: str) -> Project:
    return projects.get(db, person(), project)


@routes.on("PATCH /projects/<project>", Who.PERSON)
def change(project: str, body: ProjectChange) -> Project:
    return _changed(project, body)


@routes.on("PATCH /projects/<project>/setup", Who.UNMANAGED)
def set_up(project: str, body: Setup) -> Project:
    return _changed(project, replace(body, settings=body.settings and checked(body.settings)))


@routes.on("DELETE /projects/<project>", Who.PERSON)
def delete(project: str) -> None:
    with changing() as db:  # it may have been offered
        house_library.withdraw_collection(db, person(), projects.get(db, person(), project).id)
        collections.delete(db, project)


@routes.on("GET /collections", Who.PERSON)
def list_collections(db: Transaction) -> list[Collection]:
    return collections.usable(db, person())


@routes.on("POST /collections/<collection>/documents", Who.PERSON)
def add_document(collection: str, body: Attachment) -> Collection:
    with changing(person()) as db:
        collections.require_own(db, person(), collection)
        if body.picture or not (body.document or body.text.strip()):
            raise OptionError(f"{body.name} has no text. A project takes documents, so attach a picture to a message.")
        stored = body if body.document else store_document(db, person(), body)
        uploads.claim(db, person(), [stored])
        collections.add_documents(db, collection, [stored])
        changed = collections.get(db, person(), collection)
    services().indexer.wake()
    return changed


@routes.on("DELETE /collections/<collection>/documents/<id>", Who.PERSON)
def remove_document(collection: str, id: str) -> None:
    with changing(person()) as db:
        collections.require_own(db, person(), collection)
        collections.remove_document(db, collection, id)


def _changed(id: str, change: Command) -> Project:
    with changing(person()) as db:
        before, given = projects.get(db, person(), id), change.given()
        require_unchanged(before, given.pop("base", {}))
        project = replace(before, **given)
        projects.save(db, person(), replace(project, name=_usable_name(project.name)))
        return projects.get(db, person(), id)


def _usable_name(name: str) -> str:
    if not name.strip():
        raise OptionError("A project needs a name. Give it one.")
    return name.strip()
