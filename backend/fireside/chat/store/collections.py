"""Collections of documents. Each project has one of its own, and may draw on others."""

from collections.abc import Iterable

import msgspec

from fireside.chat.errors import NotFoundError, TooLargeError
from fireside.chat.records import Attachment
from fireside.chat.store import conversations, offers
from fireside.chat.store.transaction import Transaction

MAX_DOCUMENTS = 200


def usable_by(person: str) -> str:
    """The condition on `collections` that the person, who is an SQL expression, may draw on one."""
    return offers.usable("collections", "'collection'", person)


# Those that each project draws on and its owner still may, with the project's own as `own`.
DRAWN_ON = f"""
    project_collections drawn JOIN collections own ON own.id = drawn.project
    JOIN collections ON collections.id = drawn.collection AND {usable_by("own.owner")}
"""
# Whether person ?2 may read upload ?1: they may draw on it, or are in a conversation whose replies may cite it.
IS_READABLE = f"""
    SELECT 1 FROM collection_documents held JOIN collections ON id = collection WHERE upload = ?1 AND {usable_by("?2")}
    UNION ALL
    SELECT 1 FROM {DRAWN_ON} JOIN collection_documents held ON held.collection = drawn.collection AND upload = ?1
    JOIN members host ON host.project = drawn.project AND host.access = 'own'
    JOIN members guest ON guest.conversation = host.conversation AND guest.person = ?2
    JOIN conversations c ON c.id = host.conversation AND NOT trashed
"""


class Collection(msgspec.Struct, frozen=True):
    id: str
    owner: str
    name: str
    documents: list[Attachment]  # each is stored apart, and has no `text` here


def get(db: Transaction, person: str, id: str) -> Collection:
    """One that the person may draw on."""
    for found in _select(db, f"id = ?2 AND {usable_by('?1')}", person, id):
        return found
    raise NotFoundError("There is no such collection.")


def usable(db: Transaction, person: str) -> list[Collection]:
    return _select(db, usable_by("?1"), person)


def require_own(db: Transaction, person: str, id: str) -> None:
    if not db.one("SELECT 1 FROM collections WHERE id = ? AND owner = ?", id, person):
        raise NotFoundError("There is no such project or collection.")


def drawing_on(db: Transaction, id: str) -> list[tuple[str, str]]:
    """The projects that draw on a collection, each with its owner."""
    return [tuple(row) for row in db.execute(f"SELECT project, own.owner FROM {DRAWN_ON} WHERE collection = ?", (id,))]


def drawn_on(db: Transaction, project: str) -> tuple[dict[str, str], int]:
    """The names, by id, of the documents that a project draws on, the oldest first, and their characters in all."""
    sql = f"""
        SELECT upload, held.name, characters, min(key) AS first
        FROM {DRAWN_ON} JOIN collection_documents held ON held.collection = drawn.collection
        WHERE project = ? GROUP BY upload ORDER BY first
    """
    rows = db.execute(sql, (project,)).fetchall()
    return {row["upload"]: row["name"] for row in rows}, sum(row["characters"] for row in rows)


def add_documents(db: Transaction, id: str, stored: Iterable[Attachment]) -> None:
    """The caller has claimed them. One that is there already keeps its place and its name."""
    sql = """
        INSERT OR IGNORE INTO collection_documents (collection, upload, name, tokens, characters)
        SELECT ?1, ?2, ?3, ?4, total(length(text)) FROM passages WHERE document = ?2
    """
    db.executemany(sql, ((id, each.document, each.name, each.tokens) for each in stored))
    if db.one("SELECT count(*) FROM collection_documents WHERE collection = ?", id) > MAX_DOCUMENTS:
        raise TooLargeError(f"A project holds {MAX_DOCUMENTS} documents. Remove some, or begin another project.")


def remove_document(db: Transaction, id: str, document: str) -> None:
    if db.execute("DELETE FROM collection_documents WHERE collection = ? AND upload = ?", (id, document)).rowcount:
        _forget_readers(db, id)


def delete(db: Transaction, id: str) -> None:
    """With its project, whose conversations stay."""
    _forget_readers(db, id)
    for conversation in db.column("SELECT conversation FROM members WHERE project = ?", id):
        conversations.touch(db, conversation)
    db.execute("DELETE FROM collections WHERE id = ?", (id,))


def _forget_readers(db: Transaction, id: str) -> None:
    """Their cached pages hold what has been deleted."""
    sql = """
        INSERT OR IGNORE INTO forgotten SELECT conversation FROM project_collections JOIN members USING (project)
        WHERE collection = ? AND access = 'own'
    """
    db.execute(sql, (id,))


def _select(db: Transaction, condition: str, *values: object) -> list[Collection]:
    rows = db.execute(f"SELECT id, owner, name FROM collections WHERE {condition} ORDER BY name COLLATE NOCASE", values)
    return [Collection(id, owner, name, _documents(db, id)) for id, owner, name in rows.fetchall()]


def _documents(db: Transaction, id: str) -> list[Attachment]:
    rows = db.execute("SELECT name, tokens, upload FROM collection_documents WHERE collection = ? ORDER BY key", (id,))
    return [Attachment(name, "", tokens, document=upload) for name, tokens, upload in rows]
