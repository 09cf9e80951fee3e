"""Projects outside the database, which is also what another program's folders become."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from fireside.chat.ids import stable_id
from fireside.chat.records import Attachment, Id, Ids, Name, Prose, Settings
from fireside.chat.retrieval.passages import store_document
from fireside.chat.store import collections, documents, projects, uploads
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


def store(db: Transaction, person: str, given: Sequence[ArchivedProject], chats: Sequence[Archived]) -> list[str]:
    """Add what is not there yet, and return the names of those that gained something."""
    new = {each.id for each in given if not own_id(db, person, each.id)}
    for each in given:
        if each.id in new:
            id = stable_id(person, each.id) if projects.owner_of(db, each.id) else each.id
            projects.create(db, person, id, each.name.strip() or "Untitled")
    for chat in chats:  # those that an earlier import brought without their folders
        if chat.project in new:
            ids = projects.unfiled(db, person, [chat.id, stable_id(person, chat.id)])
            projects.file(db, person, ids, own_id(db, person, chat.project))
    return [each.name for each in given if _fill(db, person, each, is_new=each.id in new)]


def _fill(db: Transaction, person: str, given: ArchivedProject, *, is_new: bool) -> bool:
    project = projects.get(db, person, own_id(db, person, given.id) or "")
    before = project.instructions, collections.get(db, person, project.id)
    if is_new:
        drawn = [id for each in given.collections if (id := own_id(db, person, each))]
        project = replace(project, settings=given.settings, collections=drawn)
    project = replace(project, instructions=project.instructions or given.instructions)
    projects.save(db, person, project)
    stored = [store_document(db, person, each) for each in given.documents if each.text.strip()]
    uploads.claim(db, person, stored)
    collections.add_documents(db, project.id, stored)
    return is_new or before != (project.instructions, collections.get(db, person, project.id))
