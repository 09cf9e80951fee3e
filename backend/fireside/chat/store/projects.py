"""Projects, and the filing of conversations in them."""

from collections.abc import Iterable

import msgspec

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.records import Settings
from fireside.chat.store import collections, conversations
from fireside.chat.store.transaction import Transaction, decoded, to_json


class ProjectListing(msgspec.Struct, frozen=True):
    id: str
    name: str


class Project(ProjectListing, frozen=True):
    instructions: str
    settings: Settings  # that its new conversations begin with
    collections: list[str]  # that it draws on beside its own


def create(db: Transaction, person: str, id: str, name: str) -> bool:
    """False if the person already made it."""
    if owner := owner_of(db, id):
        if owner != person:
            raise ConflictError("That id is taken. Choose another.")
        return False
    db.execute("INSERT INTO collections (id, owner, name) VALUES (?, ?, ?)", (id, person, name))
    db.execute("INSERT INTO projects (id) VALUES (?)", (id,))
    db.execute("INSERT INTO project_collections VALUES (?1, ?1)", (id,))
    return True


def owner_of(db: Transaction, id: str) -> str | None:
    owner: str | None = db.one("SELECT owner FROM collections WHERE id = ?", id)
    return owner


def listed(db: Transaction, person: str) -> list[ProjectListing]:
    sql = "SELECT id, name FROM projects JOIN collections USING (id) WHERE owner = ? ORDER BY name COLLATE NOCASE"
    return [ProjectListing(*row) for row in db.execute(sql, (person,))]


def get(db: Transaction, person: str, id: str) -> Project:
    sql = "SELECT * FROM projects JOIN collections USING (id) WHERE id = ? AND owner = ?"
    if not (row := db.execute(sql, (id, person)).fetchone()):
        raise NotFoundError("There is no such project.")
    drawn = db.column(f"SELECT collection FROM {collections.DRAWN_ON} WHERE project = ?1 AND collection != ?1", id)
    return msgspec.convert(decoded(row, "settings") | {"collections": drawn}, Project)


def holding(db: Transaction, person: str, conversation: str) -> Project | None:
    id = db.one("SELECT project FROM members WHERE conversation = ? AND person = ?", conversation, person)
    return get(db, person, id) if id else None


def save(db: Transaction, person: str, project: Project) -> None:
    id = project.id
    db.execute("UPDATE collections SET name = ? WHERE id = ?", (project.name, id))
    sql = "UPDATE projects SET instructions = ?, settings = ? WHERE id = ?"
    db.execute(sql, (project.instructions, to_json(project.settings), id))
    drawn = {id, *(collections.get(db, person, each).id for each in project.collections)}
    db.execute("DELETE FROM project_collections WHERE project = ?", (id,))
    db.executemany("INSERT INTO project_collections VALUES (?, ?)", ((id, each) for each in drawn))


def file(db: Transaction, person: str, ids: Iterable[str], project: str | None) -> None:
    """Move conversations into one of the person's projects, or with None out of any."""
    if project:
        get(db, person, project)
    # The pages of one that leaves hold the old project's text, and would outlast that project's deletion.
    forget = """
        INSERT OR IGNORE INTO forgotten SELECT conversation FROM members JOIN projects ON id = project
        WHERE project IS NOT ?1 AND conversation = ?2 AND person = ?3 AND access = 'own' AND (
            instructions != ''
            OR id IN (SELECT project FROM project_collections JOIN collection_documents USING (collection))
        )
    """
    for id in ids:
        db.execute(forget, (project, id, person))
        conversations.change_member(db, person, id, project=project)


def unfiled(db: Transaction, person: str, ids: Iterable[str]) -> list[str]:
    """Those of `ids` that are the person's own, and in no project."""
    sql = "SELECT 1 FROM members WHERE conversation = ? AND person = ? AND access = 'own' AND project IS NULL"
    return [id for id in ids if db.one(sql, id, person)]
