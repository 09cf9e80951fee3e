"""A person's characters, personas and lorebooks: reading, editing, adding and writing them out."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from fireside.chat.errors import ConflictError, TooLargeError
from fireside.chat.ids import new_id, stable_id
from fireside.chat.library_items import Background, Character, Content, Item, ItemKind, Lorebook, Persona, Record
from fireside.chat.roleplay import card_assets, pictures
from fireside.chat.roleplay.cards import data_of, read_card, write_card
from fireside.chat.roleplay.fields import Document, Field, Skip, ignore, look_up, one_line, read_fields
from fireside.chat.roleplay.lorebooks import merged, read_book, write_book
from fireside.chat.roleplay.rules import Rule, parse_rule
from fireside.chat.store import catalogue
from fireside.chat.store import library as rows
from fireside.chat.store.library import Stored
from fireside.chat.store.transaction import Transaction

MAX_DOCUMENT_BYTES = 8 * 2**20
MAX_VALUES = 1_000_000  # twice what the most entries have with every setting
MAX_NESTING = 100  # well within what SQLite and the JSON writers take


class ValidRecord(NamedTuple):
    """A record that has been checked, and can be stored without fail."""

    record: Record
    content: Content
    thumbnail: bytes | None
    keeps_id: bool = False  # scenes in the same file name it, so a duplicate will not do for it


class Parsed(NamedTuple):
    content: Content
    book: Lorebook | None
    rules: tuple[Rule, ...]


def read(kind: ItemKind, name: str, document: Document, skip: Skip = ignore) -> Content:
    if kind == "character":
        return read_card(document, skip)
    if kind == "lorebook":  # a world file's name is that of the file
        book = read_book(document, skip)
        return replace(book, name=book.name or name)
    if kind == "background":
        return Background(name=one_line(name))
    described = read_fields(document, Character, {"description": Field("description")}, skip)
    return Persona(name=one_line(name) or "Unnamed", description=described.description)


@lru_cache(maxsize=64)
def parsed(stored: Stored) -> Parsed:
    """Kept, since every prompt needs it."""
    content = read(stored.kind, stored.name, msgspec.json.decode(stored.document))
    if isinstance(content, Character):
        content = replace(content, lorebooks=stored.lorebooks)
    book = content.lore if isinstance(content, Character) else content if isinstance(content, Lorebook) else None
    return Parsed(content, book, tuple(map(parse_rule, book.entries if book else ())))


def edit(db: Transaction, person: str, kind: ItemKind, id: str, content: Content, base: str | None = None) -> None:
    """`base` is the version that the edit began from. What the editor does not show stays in the document as it was."""
    stored = rows.find(db, id)
    if base and stored and stored.owner == person and base != version(stored):
        raise ConflictError(f"This {kind} has been changed elsewhere. Fetch it again, and make your edit on that.")
    document = msgspec.json.decode(stored.document) if stored else {}
    content = replace(content, name=one_line(content.name) or "Unnamed")
    lorebooks = content.lorebooks if isinstance(content, Character) else ()
    for lorebook in lorebooks:
        rows.usable(db, person, "lorebook", lorebook)
    match content:
        case Character():
            document = write_card(document, content)
        case Lorebook():
            is_renamed = not stored or stored.name != content.name
            named = content if is_renamed else replace(content, name=read_book(document).name)
            document = write_book(document or {"entries": {}}, named)
        case Persona():
            document = msgspec.structs.asdict(content)
    record = Record(id=id, kind=kind, name=content.name, document=document, lorebooks=lorebooks)
    _save(db, person, validate(record, content.name))


def retag(db: Transaction, person: str, id: str, added: Iterable[str], removed: Iterable[str]) -> None:
    """Tags that differ only in case are one."""
    stored = rows.find(db, rows.item(db, person, "character", id).id)
    assert stored
    card = replace(read_card(msgspec.json.decode(stored.document)), lorebooks=stored.lorebooks)
    gone = {one_line(tag).casefold() for tag in removed}
    tags = [tag for tag in card.tags if one_line(tag).casefold() not in gone]
    for tag in map(one_line, added):
        tags += [tag] * (bool(tag) and tag.casefold() not in map(str.casefold, tags))
    if tuple(tags) != card.tags:
        edit(db, person, "character", id, replace(card, tags=tuple(tags)))


def background(file: str, picture: bytes) -> ValidRecord:
    digest, name = hashlib.sha256(picture).hexdigest(), one_line(PurePosixPath(file).stem)
    record = Record(id=stable_id(digest, name), kind="background", name=name, document={"sha256": digest})
    return validate(replace(record, picture=picture), file)


def validate(record: Record, file: str, skip: Skip = ignore) -> ValidRecord:
    level: list[object] = [record.document]
    values = 0
    for _ in range(MAX_NESTING):
        parts = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = list(chain.from_iterable(parts))
        if (values := values + len(level)) > MAX_VALUES:
            raise TooLargeError(f"The JSON of the {record.kind} {file} has more than {MAX_VALUES:,} values. Split it.")
    if level:
        raise TooLargeError(f"The JSON of the {record.kind} {file} is nested more than {MAX_NESTING} deep. Flatten it.")
    if len(msgspec.json.encode(record.document)) > MAX_DOCUMENT_BYTES:
        raise TooLargeError(f"The {record.kind} {file} has more than {MAX_DOCUMENT_BYTES >> 20} MB of JSON. Split it.")
    content = read(record.kind, record.name, record.document, skip)
    thumbnail = pictures.thumbnail(record.picture, file) if record.picture else None
    assets = card_assets.check(record.assets, file, skip)
    return ValidRecord(replace(record, name=content.name or "Unnamed", assets=assets), content, thumbnail)


def add(db: Transaction, person: str, valid: ValidRecord) -> Item | None:
    """None if the person has it already. If they have edited theirs, it is added beside that."""
    record, keeps_id = valid.record, valid.keeps_id
    own = rows.find(db, own_id(db, person, record.kind, record.id))
    if own and msgspec.json.decode(own.document) == record.document:
        id: str | None = own.id
    else:
        id = rows.find_duplicate(db, person, record) if own or not keeps_id else None
    is_new = id is None
    if id is None:
        id = record.id if keeps_id and not rows.find(db, record.id) else stable_id(person, record.id)
        id = new_id() if own else id
        lorebooks = (own_id(db, person, "lorebook", each) for each in record.lorebooks)
        record = replace(record, id=id, lorebooks=tuple(filter(None, lorebooks)))
        _save(db, person, valid._replace(record=record))
        if not keeps_id:
            _link_world(db, person, record)
    if valid.thumbnail and not rows.item(db, person, record.kind, id).portrait:
        rows.set_portrait(db, id, record.picture, valid.thumbnail)
    card_assets.store(db, id, record.assets)
    if is_new and record.favourite:
        catalogue.set_favourite(db, person, [id], favourite=True)
    return rows.item(db, person, record.kind, id) if is_new else None


def version(stored: Stored) -> str:
    """Changes with every edit, but not with the portrait."""
    return stable_id(stored.name, stored.document, stored.lorebooks)


def with_attached_lore(db: Transaction, record: Record) -> Record:
    """A card with its attached lorebooks merged into its own, which is the only one that other programs take along."""
    books = [book for id in record.lorebooks if (stored := rows.find(db, id)) and (book := parsed(stored).book)]
    if not books:
        return record
    card = read_card(record.document)
    return replace(record, document=write_card(record.document, replace(card, lore=merged(card.lore, books))))


def own_id(db: Transaction, person: str, kind: ItemKind, id: str) -> str | None:
    """The person's copy of what a file calls `id`, which has another if that one was taken."""
    for candidate in (id, stable_id(person, id)):
        if (stored := rows.find(db, candidate)) and (stored.owner, stored.kind) == (person, kind):
            return candidate
    return None


def as_json(record: Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record.document), indent=2) + b"\n"


def as_png(record: Record) -> bytes:
    """Older programs read only `chara`, so a card of version 3 is written under both keywords."""
    keywords = [b"chara", b"ccv3"] if record.document.get("spec") == "chara_card_v3" else [b"chara"]
    return pictures.with_card(record.picture, msgspec.json.encode(record.document), keywords)


def _save(db: Transaction, person: str, valid: ValidRecord) -> None:
    match content := valid.content:
        case Character():
            about = "\n".join([content.creator, content.creator_notes, content.description])
            blurb = content.creator_notes or content.description.replace("{{char}}", content.name)
            rows.save(db, person, valid.record, tuple(filter(None, content.tags)), blurb, about)
        case Background():
            rows.save(db, person, valid.record, (), "", "")
        case _:
            rows.save(db, person, valid.record, (), content.description, content.description)


def _link_world(db: Transaction, person: str, record: Record) -> None:
    """A card and the lorebook that it names find each other, whichever is imported first."""
    world = record.name if record.kind == "lorebook" else look_up(data_of(record.document), "extensions.world")
    if isinstance(world, str) and (book := rows.named(db, person, "lorebook", world)):
        for character in rows.linked_to_world(db, person, world, None if record.id == book else record.id):
            rows.set_lorebooks(db, character, (book,))
