"""Characters, personas and lorebooks as rows, and the personas that a conversation's members play."""

import hashlib
import sqlite3
import time
from typing import NamedTuple

import msgspec

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.library_items import Item, ItemKind, Record
from fireside.chat.records import NARRATOR, PLAYER
from fireside.chat.store import assets, offers
from fireside.chat.store.transaction import Transaction, decoded, to_json

BLURB_CHARACTERS = 200
_USABLE = offers.usable("library", "library.kind")


class Stored(NamedTuple):
    """What a prompt needs of a row."""

    id: str
    owner: str
    kind: ItemKind
    name: str
    document: str
    lorebooks: tuple[str, ...]
    portrait: str | None  # the picture's hash


def listed(db: Transaction, person: str, kind: ItemKind, words: str = "", tag: str | None = None) -> list[Item]:
    """Those that the person may use: their own, and the house library's."""
    found = _items(
        db,
        f"{_USABLE} AND kind = ? AND NOT EXISTS (SELECT 1 FROM json_each(?) WHERE NOT instr(search_text, value))",
        *(person, kind, to_json(words.casefold().split())),
    )
    tagged = (each for each in found if not tag or tag.casefold() in map(str.casefold, each.tags))
    return sorted(tagged, key=lambda each: each.name.casefold())


def usable(db: Transaction, person: str, kind: ItemKind, id: str) -> Item:
    """This is also the check that they may read it and use it."""
    if found := _items(db, f"{_USABLE} AND kind = ? AND id = ?", person, kind, id):
        return found[0]
    raise NotFoundError(f"There is no such {kind}.")


def is_usable(db: Transaction, person: str, kind: ItemKind, id: str) -> bool:
    return bool(_items(db, f"{_USABLE} AND kind = ? AND id = ?", person, kind, id))


def exported(db: Transaction, person: str, kind: ItemKind) -> list[str]:
    """The ids of the person's own, and of the offered ones that their scenes or their cards name."""
    sql = f"""
        SELECT id, name FROM library WHERE kind = ?2 AND (owner = ?1 OR {_USABLE} AND (
            EXISTS (
                SELECT 1 FROM members JOIN conversations c ON c.id = conversation
                WHERE person = ?1 AND instr(scene, json_quote(library.id))
            )
            OR EXISTS (SELECT 1 FROM library own WHERE own.owner = ?1 AND instr(own.lorebooks, json_quote(library.id)))
        ))
    """
    return [row["id"] for row in sorted(db.execute(sql, (person, kind)), key=lambda row: row["name"].casefold())]


def item(db: Transaction, person: str, kind: ItemKind, id: str) -> Item:
    """This is also the check that it is theirs."""
    if found := _items(db, "owner = ? AND kind = ? AND id = ?", person, kind, id):
        return found[0]
    raise NotFoundError(f"There is no such {kind}.")


def find(db: Transaction, id: str | None) -> Stored | None:
    row = db.execute(f"SELECT {', '.join(Stored._fields)} FROM library WHERE id = ?", (id,)).fetchone()
    return Stored(*row)._replace(lorebooks=tuple(msgspec.json.decode(row["lorebooks"]))) if row else None


def named(db: Transaction, person: str, kind: ItemKind, name: str) -> str | None:
    id: str | None = db.one("SELECT id FROM library WHERE owner = ? AND kind = ? AND name = ?", person, kind, name)
    return id


def find_duplicate(db: Transaction, person: str, record: Record) -> str | None:
    """The id of the person's identical one."""
    sql = "SELECT id FROM library WHERE owner = ? AND kind = ? AND name = ? AND document = ?"
    id: str | None = db.one(sql, person, record.kind, record.name, to_json(record.document))
    return id


def take(db: Transaction, id: str) -> Record:
    row = db.execute("SELECT id, kind, name, document, lorebooks, picture FROM library WHERE id = ?", (id,)).fetchone()
    return msgspec.convert(decoded(row, "document", "lorebooks") | {"assets": assets.take(db, id)}, Record)


def save(db: Transaction, person: str, record: Record, tags: tuple[str, ...], blurb: str, about: str) -> None:
    """All but the picture. `about` is what a search looks through besides the name and the tags."""
    stored = find(db, record.id)
    if record.id in (NARRATOR, PLAYER) or (stored and (stored.owner, stored.kind) != (person, record.kind)):
        raise ConflictError("That id is taken. Choose another.")
    columns = {
        "name": record.name,
        "updated": time.time(),
        "tags": to_json(tags),
        "blurb": " ".join(blurb[: 4 * BLURB_CHARACTERS].split())[:BLURB_CHARACTERS],
        "lorebooks": to_json(record.lorebooks),
        "search_text": "\n".join([record.name, *tags, about]).casefold(),
        "document": to_json(record.document),
    }
    db.execute(
        f"INSERT INTO library (id, owner, kind, {', '.join(columns)}) VALUES (?, ?, ?{', ?' * len(columns)})"
        f" ON CONFLICT DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in columns)}",
        (record.id, person, record.kind, *columns.values()),
    )


def set_lorebooks(db: Transaction, id: str, lorebooks: tuple[str, ...]) -> None:
    db.execute("UPDATE library SET lorebooks = ? WHERE id = ?", (to_json(lorebooks), id))


def set_portrait(db: Transaction, id: str, picture: bytes | None, thumbnail: bytes | None) -> None:
    portrait = hashlib.sha256(thumbnail).hexdigest()[:12] if thumbnail else None
    sql = "UPDATE library SET portrait = ?, thumbnail = ?, picture = ?, updated = ? WHERE id = ?"
    db.execute(sql, (portrait, thumbnail, picture, time.time(), id))


def picture(db: Transaction, id: str) -> bytes:
    """The portrait as it was given."""
    return bytes(db.one("SELECT picture FROM library WHERE id = ?", id) or b"")


def thumbnail(db: Transaction, id: str) -> bytes:
    if found := db.one("SELECT thumbnail FROM library WHERE id = ?", id):
        return bytes(found)
    raise NotFoundError("There is no such portrait.")


def linked_to_world(db: Transaction, person: str, name: str, only: str | None) -> list[str]:
    """The characters, or the `only` one, whose cards name that lorebook, as SillyTavern's do, and carry none."""
    return db.column(
        "SELECT id FROM library WHERE owner = ? AND kind = 'character' AND id = coalesce(?, id) AND lorebooks = '[]'"
        " AND json_extract(document, '$.data.extensions.world') = ?"
        " AND json_extract(document, '$.data.character_book') IS NULL",
        *(person, only, name),
    )


def delete(db: Transaction, id: str) -> None:
    if db.one("SELECT kind FROM library WHERE id = ?", id) == "lorebook":
        for character in characters_with(db, id):
            set_lorebooks(db, character.id, tuple(other for other in character.lorebooks if other != id))
    db.execute("DELETE FROM library WHERE id = ?", (id,))


def conversations_naming(db: Transaction, id: str) -> list[str]:
    sql = "SELECT id FROM conversations WHERE instr(scene, ?) UNION SELECT conversation FROM members WHERE persona = ?"
    return db.column(sql, to_json(id), id)


def characters_with(db: Transaction, lorebook: str) -> list[Stored]:
    ids = db.column("SELECT id FROM library WHERE instr(lorebooks, ?)", to_json(lorebook))
    return [stored for id in ids if (stored := find(db, id))]


def players(db: Transaction, conversation: str) -> list[tuple[str, str, str | None]]:
    """Each person who plays in it, with their own name and their persona. Its owner comes first."""
    sql = """
        SELECT person, people.name, persona FROM members
        JOIN people ON people.id = person JOIN conversations c ON c.id = conversation
        WHERE conversation = ? AND access != 'read' ORDER BY person != c.owner, person
    """
    return [tuple(row) for row in db.execute(sql, (conversation,))]


def set_persona(db: Transaction, person: str, conversation: str, persona: str | None) -> None:
    db.execute("UPDATE members SET persona = ? WHERE conversation = ? AND person = ?", (persona, conversation, person))


def last_persona(db: Transaction, person: str) -> str | None:
    persona: str | None = db.one(
        "SELECT persona FROM members JOIN conversations c ON c.id = conversation"
        " WHERE person = ? AND persona IS NOT NULL ORDER BY updated DESC LIMIT 1",
        person,
    )
    return persona


def _items(db: Transaction, condition: str, *values: object) -> list[Item]:
    rows = db.execute(f"SELECT {', '.join(Item.__struct_fields__)} FROM library WHERE {condition}", values)
    return msgspec.convert([decoded(row, "tags") | {"portrait": _address(row)} for row in rows], list[Item])


def _address(row: sqlite3.Row) -> str | None:
    return f"/api/{row['kind']}s/{row['id']}/portrait?v={row['portrait']}" if row["portrait"] else None
