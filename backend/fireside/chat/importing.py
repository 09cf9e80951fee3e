"""Stores what a file holds, once all of it has been read. Each conversation goes in whole or not at all."""

import msgspec

from fireside.chat import archive
from fireside.chat.importers.files import read_file
from fireside.chat.records import Listing
from fireside.chat.store import conversations, preferences
from fireside.chat.store.database import Database
from fireside.chat.story import library, scenes
from fireside.chat.story.shapes import Item

MESSAGES_PER_COMMIT = 2000  # so that replies can be saved between the parts of a large import


class Report(msgspec.Struct, frozen=True):
    formats: list[str]
    imported: list[Listing]  # the new ones, and those that have gained messages
    library: list[Item]
    duplicates: int
    skipped: list[str]


def import_file(database: Database, person: str, name: str, data: bytes) -> Report:
    findings = read_file(name, data)
    items = []
    for found in findings.library:
        with database.write() as db:
            items.append(library.add(db, person, found))
    pending = findings.conversations[::-1]
    stored = []
    while pending:
        with database.write() as db:
            room = MESSAGES_PER_COMMIT
            while pending and room > 0:
                room -= len(pending[-1].messages) + 1
                by_name = pending[-1].id in findings.uncast
                stored.append(archive.put(db, person, scenes.adopted(db, person, pending.pop(), by_name=by_name)))
    with database.write() as db:
        known = {preset.id for preset in preferences.presets(db, person)}
        for preset in findings.presets:
            if preset.id not in known:
                preferences.save_preset(db, person, preset)
        imported = list(conversations.listings(db, person, [id for id in stored if id]).values())
    skipped = [what if count == 1 else f"{what} ({count})" for what, count in findings.skipped.items()]
    return Report(findings.formats, imported, list(filter(None, items)), [*stored, *items].count(None), skipped)
