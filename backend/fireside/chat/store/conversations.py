"""Conversations, their members and their drafts."""

import time
from collections.abc import Collection
from typing import Any

import msgspec

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.records import (
    NARRATOR,
    Access,
    Answers,
    Audience,
    Conversation,
    Draft,
    Kind,
    Listing,
    Member,
    Memory,
    Scene,
    Settings,
    View,
    as_witness,
)
from fireside.chat.store.transaction import AMONG, Transaction, decoded, to_json
from fireside.chat.store.words import index_text

NOT_STAGED = "NOT EXISTS (SELECT 1 FROM staged WHERE message = messages.key)"  # see `unfinished`
# In the trash, it is its owner's alone.
_SEEN = "FROM conversations c JOIN members ON conversation = c.id AND person = ? AND (access = 'own' OR NOT trashed)"
_LISTED = f"""
    c.id, kind, title, owner, created, updated, pinned, trashed, access, project, archived,
    (SELECT count(*) > 1 FROM members WHERE conversation = c.id) AS shared,
    EXISTS (SELECT 1 FROM messages WHERE conversation = c.id AND status = 'writing') AS replying
    {_SEEN}
"""


class WindowState(msgspec.Struct, frozen=True, kw_only=True):
    """Where the model's window stands. Positions are depths in the tree, so they hold on every branch."""

    start: int = 0
    edition: int = 0  # the conversation's seq at that step. Later chapters wait for the next, which keeps the prefix


class State(msgspec.Struct, frozen=True):
    """A conversation as the model needs it, whoever is asking."""

    id: str
    kind: Kind
    owner: str
    title: str
    seq: int
    leaf: str | None
    settings: Settings
    memory: Memory
    window_state: WindowState
    scene: Scene | None
    answers: Answers
    cache_salt: str  # equal for conversations that the same people may read
    away: tuple[str, ...] = ()  # the witnesses who miss what is said now
    view: View = ()  # whose `window_state` this is. Views that have missed nothing share the empty one's
    # Set by `supervision.applied`, for a prompt.
    house_instructions: str = ""
    is_supervised: bool = False
    cache_ttl: float | None = None  # as in GenerationRequest


def create(db: Transaction, person: str, id: str, kind: Kind, title: str, settings: Settings) -> bool:
    """False if the person already made it."""
    if owner := owner_of(db, id):
        if owner != person:
            raise ConflictError("That id is taken. Choose another.")
        return False
    now = time.time()
    db.execute(
        "INSERT INTO conversations (id, kind, owner, created, updated, title, search_title, settings)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (id, kind, person, now, now, title, index_text(title), to_json(settings)),
    )
    db.execute("INSERT INTO members (conversation, person) VALUES (?, ?)", (id, person))
    touch(db, id)
    return True


def change(db: Transaction, id: str, **columns: object) -> None:
    if "title" in columns:
        columns["search_title"] = index_text(str(columns["title"]))
    values = [to_json(value) if isinstance(value, msgspec.Struct) else value for value in columns.values()]
    db.execute(f"UPDATE conversations SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?", (*values, id))
    touch(db, id)


def touch(db: Transaction, id: str) -> int:
    """Count this transaction as one change to the conversation, and return its sequence number."""
    if id not in db.changed:
        db.changed[id] = member_ids(db, id)
        db.execute("UPDATE conversations SET seq = seq + 1 WHERE id = ?", (id,))
    return int(_found(db.one("SELECT seq FROM conversations WHERE id = ?", id)))


def delete(db: Transaction, id: str) -> None:
    touch(db, id)
    db.execute("DELETE FROM conversations WHERE id = ?", (id,))
    db.execute("INSERT OR IGNORE INTO forgotten VALUES (?)", (id,))


def forgotten(db: Transaction) -> list[str]:
    return db.column("SELECT conversation FROM forgotten")


def mark_forgotten(db: Transaction, ids: list[str]) -> None:
    """One statement, since each waits its turn behind any busy thread, and a stop waits for this."""
    db.execute(f"DELETE FROM forgotten WHERE conversation {AMONG}", (to_json(ids),))


def owner_of(db: Transaction, id: str) -> str | None:
    owner: str | None = db.one("SELECT owner FROM conversations WHERE id = ?", id)
    return owner


def has_title(db: Transaction, person: str, title: str) -> bool:
    return bool(db.one(f"SELECT 1 {_SEEN} WHERE title = ?", person, title))


def member_ids(db: Transaction, id: str) -> list[str]:
    return db.column("SELECT person FROM members WHERE conversation = ? ORDER BY person", id)


def members(db: Transaction, id: str) -> list[Member]:
    """Its owner first."""
    sql = "SELECT id, name, access FROM members JOIN people ON id = person WHERE conversation = ?"
    return [Member(*row) for row in db.execute(f"{sql} ORDER BY access != 'own', plain_name", (id,))]


def played_by(db: Transaction, person: str) -> list[str]:
    """Other people's, in which the person plays."""
    return db.column(f"SELECT c.id {_SEEN} WHERE access = 'play'", person)


def access(db: Transaction, person: str, id: str) -> Access:
    found: Access = _found(db.one(f"SELECT access {_SEEN} WHERE c.id = ?", person, id))
    return found


def set_access(db: Transaction, id: str, person: str, access: Access | None) -> None:
    touch(db, id)
    if access:
        sql = "INSERT INTO members (conversation, person, access) VALUES (?1, ?2, ?3)"
        db.execute(f"{sql} ON CONFLICT DO UPDATE SET access = ?3", (id, person, access))
        db.changed[id].append(person)
    else:
        db.execute("DELETE FROM members WHERE conversation = ? AND person = ?", (id, person))


def get(db: Transaction, person: str, id: str) -> Conversation:
    sql = f"SELECT answers, away, settings, leaf, memory, scene, persona, {_LISTED} WHERE c.id = ?"
    row = _found(db.execute(sql, (person, id)).fetchone())
    fields = decoded(row, "settings", "memory", "scene", "away") | {"members": members(db, id)}
    fields["absentees"] = sorted({witness for each in audiences(db, id) for witness in each.absent})
    if first_missed(db, id, (as_witness(person),)) is not None:  # the model may be given more than they know
        fields["memory"] = {"start": msgspec.convert(fields["memory"], Memory).start}
    return msgspec.convert(fields, Conversation, strict=False)


def state(db: Transaction, id: str, view: View = ()) -> State:
    """A view's window begins as the shared one, whose pages it goes on using up to the first message that it missed."""
    row = _found(db.execute("SELECT * FROM conversations WHERE id = ?", (id,)).fetchone())
    fields = decoded(row, "settings", "memory", "window_state", "scene", "away", "view_windows")
    if view and first_missed(db, id, view) is not None:
        fields |= {"view": view, "window_state": fields["view_windows"].get(" ".join(view), fields["window_state"])}
    # A temporary chat shares no page, since another conversation's use of one would write it to disk.
    cache = {"cache_salt": id, "cache_ttl": 0} if db.is_temporary else {"cache_salt": " ".join(member_ids(db, id))}
    return msgspec.convert(fields | cache, State)


def save_window(db: Transaction, id: str, view: View, window_state: WindowState) -> None:
    """`view` is that of a `State`."""
    own = msgspec.json.decode(_found(db.one("SELECT view_windows FROM conversations WHERE id = ?", id)))
    if view:
        change(db, id, view_windows=to_json(own | {" ".join(view): window_state}))
        return
    # Those who have missed something since the shared window last moved stay where it was.
    shared = state(db, id)
    parts = (*(shared.scene.characters if shared.scene else ()), NARRATOR)
    apart = {each: own.get(each, shared.window_state) for each in parts if first_missed(db, id, (each,)) is not None}
    change(db, id, window_state=window_state, view_windows=to_json(apart))


def audiences(db: Transaction, id: str) -> dict[Audience, int]:
    """Each that leaves someone out, with the least depth at which a message has it."""
    sql = "SELECT audience, min(depth) FROM messages WHERE conversation = ? AND audience != '{}'"
    rows = db.execute(f"{sql} AND {NOT_STAGED} GROUP BY audience", (id,))
    return {msgspec.json.decode(stored, type=Audience): depth for stored, depth in rows}


def first_missed(db: Transaction, id: str, view: View) -> int | None:
    """The least depth, on any branch, of a message that is not in the view."""
    return min((depth for each, depth in audiences(db, id).items() if not each.includes(*view)), default=None)


def listed(
    db: Transaction,
    person: str,
    *,
    trashed: bool,
    archived: bool | None = None,
    project: str | None = None,
    offset: int = 0,
    limit: int = -1,
) -> list[Listing]:
    """An empty `project` asks for those in none."""
    condition = """
        trashed = ?2 AND archived = coalesce(?3, archived) AND (?4 IS NULL OR coalesce(project, '') = ?4)
        ORDER BY pinned DESC, updated DESC LIMIT ?5 OFFSET ?6
    """
    return _listings(db, condition, person, trashed, archived, project, limit, offset)


def listed_ids(db: Transaction, person: str, *, with_trash: bool) -> list[str]:
    sql = f"SELECT c.id {_SEEN} WHERE trashed <= ? ORDER BY trashed, pinned DESC, updated DESC"
    return db.column(sql, person, with_trash)


def listings(db: Transaction, person: str, ids: Collection[str]) -> dict[str, Listing]:
    found = _listings(db, f"c.id {AMONG}", person, to_json(list(ids)))
    return {listing.id: listing for listing in found}


def change_member(db: Transaction, person: str, id: str, **columns: object) -> None:
    """How the person keeps it, which is no other member's concern."""
    sql = f"UPDATE members SET {', '.join(f'{name} = ?' for name in columns)} WHERE conversation = ? AND person = ?"
    db.execute(sql, (*columns.values(), id, person))
    touch(db, id)


def draft(db: Transaction, person: str, id: str) -> Draft:
    stored = db.one("SELECT draft FROM members WHERE conversation = ? AND person = ?", id, person)
    return msgspec.json.decode(_found(stored), type=Draft)


def check_draft_version(db: Transaction, person: str, id: str, base: str | None) -> None:
    if base is not None and base != draft(db, person, id).digest():
        raise ConflictError("The text was changed on another device. Fetch it again, and make the change there.")


def save_draft(db: Transaction, person: str, id: str, draft: Draft) -> None:
    db.execute("UPDATE members SET draft = ? WHERE conversation = ? AND person = ?", (to_json(draft), id, person))


def _listings(db: Transaction, condition: str, *values: object) -> list[Listing]:
    rows = db.execute(f"SELECT {_LISTED} WHERE {condition}", values)
    return msgspec.convert([dict(row) for row in rows], list[Listing], strict=False)


def _found(value: Any) -> Any:
    if value is None:
        raise NotFoundError("There is no such conversation.")
    return value
