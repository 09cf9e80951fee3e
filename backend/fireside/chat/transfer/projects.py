"""Projects outside the database, which is also what another program's folders become."""

from collections.abc import Collection, Iterable
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from fireside.chat.ids import stable_id
from fireside.chat.records import Attachment, Id, Ids, Name, Prose, Settings
from fireside.chat.retrieval.passages import store_document
from fireside.chat.store import bulk, collections, documents, projects, uploads
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.archive import Archived


class ArchivedProject(msgspec.Struct, frozen=True):
    id: Id
    name: Name
    instructions: Prose = ""
    settings: Settings = Settings()
    documents: Annotated[tuple[Attachment, ...], Meta(max_length=collections.MAX_DOCUMENTS)] = ()  # with their text
    collections: Ids = ()


def load_all(db: Transaction, person: str) -> list[ArchivedProject]:
    return [
        ArchivedProject(
            **asdict(projects.get(db, person, each.id)),
            documents=documents.with_text(db, collections.get(db, person, each.id).documents),
        )
        for each in projects.listed(db, person)
    ]


def own_id(db: Transaction, person: str, id: str | None) -> str | None:
    """Of the person's project that a file knows by `id`, if they have it."""
    return next((each for each in (id, stable_id(person, id)) if each and projects.owner_of(db, each) == person), None)


def store(database: Database, person: str, given: Collection[ArchivedProject], chats: Iterable[Archived]) -> list[str]:
    """Add what is not there yet, and return the names of those that gained something."""
    if not given:
        return []
    held = [(chat.id, chat.project) for chat in chats if chat.project]
    with database.write() as db:
        new = {each.id for each in given if not own_id(db, person, each.id)}
        for each in given:
            if each.id in new:
                id = stable_id(person, each.id) if projects.owner_of(db, each.id) else each.id
                projects.create(db, person, id, each.name.strip() or "Untitled")
        for id, project in held:  # those that an earlier import brought without their folders
            if project in new and (ids := projects.unfiled(db, person, [id, stable_id(person, id)])):
                projects.file(db, person, ids, own_id(db, person, project))
        gained = {each.id for each in given if _describe(db, person, each, is_new=each.id in new)}
    for each in given:
        for part in bulk.in_parts(each.documents, lambda document: len(document.text)):
            with database.write() as db:
                gained |= {each.id} if _add_documents(db, person, each.id, part) else set()
    return [each.name for each in given if each.id in gained]


def _describe(db: Transaction, person: str, given: ArchivedProject, *, is_new: bool) -> bool:
    project = before = projects.get(db, person, own_id(db, person, given.id) or "")
    if is_new:
        drawn = [id for each in given.collections if (id := own_id(db, person, each))]
        project = replace(project, settings=given.settings, collections=drawn)
    project = replace(project, instructions=project.instructions or given.instructions)
    projects.save(db, person, project)
    return is_new or project != before


def _add_documents(db: Transaction, person: str, project: str, given: list[Attachment]) -> bool:
    before = collections.get(db, person, id := own_id(db, person, project) or "")
    stored = [store_document(db, person, each) for each in given if each.text.strip()]
    uploads.claim(db, person, stored)
    collections.add_documents(db, id, stored)
    return collections.get(db, person, id) != before
