"""Stores what a file holds, once all of it has been read. Each conversation goes in whole or not at all."""

import msgspec

from fireside.chat.records import Listing
from fireside.chat.roleplay import library, scenes
from fireside.chat.roleplay.items import Item
from fireside.chat.store import bulk, conversations, preferences
from fireside.chat.store.database import Database
from fireside.chat.transfer import archive
from fireside.chat.transfer.files import read_file


class Report(msgspec.Struct, frozen=True):
    formats: list[str]
    imported: list[Listing]  # the new ones, and those that have gained messages
    library: list[Item]
    duplicates: int
    skipped: list[str]


def import_file(database: Database, person: str, name: str, data: bytes) -> Report:
    parsed = read_file(name, data)
    items = []
    for found in parsed.library:
        with database.write() as db:
            items.append(library.add(db, person, found))
    stored = []
    for part in bulk.in_parts(parsed.conversations, lambda each: len(each.messages)):
        with database.write() as db:
            for conversation in part:
                adopted = scenes.link_to_library(db, person, conversation, by_name=conversation.id in parsed.uncast)
                stored.append(archive.store(db, person, adopted))
    with database.write() as db:
        known = {preset.id for preset in preferences.presets(db, person)}
        for preset in parsed.presets:
            if preset.id not in known:
                preferences.save_preset(db, person, preset)
        imported = list(conversations.listings(db, person, [id for id in stored if id]).values())
    skipped = [what if count == 1 else f"{what} ({count})" for what, count in parsed.skipped.items()]
    return Report(parsed.formats, imported, list(filter(None, items)), [*stored, *items].count(None), skipped)
