"""Stores what a file holds, once all of it has been read."""

from typing import IO

import msgspec

from fireside.chat.ids import stable_id
from fireside.chat.library_items import Item
from fireside.chat.presets import Defaults, adopt_defaults
from fireside.chat.records import MAX_SCRIPTS, Listing, Preset
from fireside.chat.roleplay import library
from fireside.chat.store import pending_links, preferences, profiles, quick_replies, scripts
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer import linking, projects
from fireside.chat.transfer.importers.base import ParsedFile
from fireside.chat.transfer.isolation import read_file
from fireside.chat.transfer.storing import store_conversations

MAX_REPORT_LINES = 100


class Report(msgspec.Struct, frozen=True):
    formats: list[str]
    imported: list[Listing]  # the new ones, and those that have gained messages or text
    library: list[Item]
    duplicates: int
    skipped: list[str]
    projects: list[str] = []  # the names of the new ones, and of those that have gained something
    presets: list[str] = []  # these three by their names
    scripts: list[str] = []
    quick_replies: list[str] = []


def import_file(database: Database, person: str, name: str, data: bytes | IO[bytes]) -> Report:
    parsed, items = read_file(name, data, database.folder.path), []
    for record in parsed.library:
        with database.write() as db:
            items.append(library.add(db, person, record))
    gained = projects.store(database, person, parsed.projects.values(), parsed.conversations)
    imported: dict[str, Listing] = {}
    personas, known = [], 0
    for listing, persona in store_conversations(database, person, parsed):
        imported |= {listing.id: listing} if listing else {}
        personas += [persona] if persona else []
        known += not listing
    with database.write() as db:
        linking.resolve(db, person)
        if parsed.profile:
            profiles.merge(db, person, parsed.profile)
        others = (
            _add_presets(db, person, parsed.presets),
            _add_scripts(db, person, parsed),
            _add_quick_replies(db, person, parsed),
        )
        _adopt_defaults(db, person, parsed.default_presets)
    with database.read() as db:
        for kind, wanted in pending_links.waiting(db, imported):
            parsed.skip(f"The {kind} {wanted}, which joins the scene once you import it")
    skipped = [what if count == 1 else f"{what} ({count})" for what, count in parsed.skipped.items()]
    if (more := len(skipped) - MAX_REPORT_LINES) > 0:
        skipped[MAX_REPORT_LINES:] = [f"{more:,} more"]
    added = [*filter(None, items), *personas]
    repeated = len(parsed.presets) + len(parsed.scripts) + len(parsed.quick_replies) - sum(map(len, others))
    duplicates = known + items.count(None) + repeated
    return Report(parsed.formats, list(imported.values()), added, duplicates, skipped, gained, *others)


def _add_presets(db: Transaction, person: str, presets: list[Preset]) -> list[str]:
    """One that differs from the person's own with that id, or from an earlier one, is added beside it."""
    known = {preset.id: preset for preset in preferences.presets(db, person)}
    added = {}
    for preset in presets:
        id = preset.id if known.get(preset.id, preset) == preset else stable_id(preset)
        if id not in known:
            known[id] = msgspec.structs.replace(preset, id=id)
            preferences.save_preset(db, person, known[id])
            added[id] = preset.name
    return list(added.values())


def _adopt_defaults(db: Transaction, person: str, defaults: Defaults) -> None:
    own = {library.own_id(db, person, "character", id): preset for id, preset in defaults.characters.items()}
    characters = {id: preset for id, preset in own.items() if id}
    adopt_defaults(db, person, msgspec.structs.replace(defaults, characters=characters))


def _add_scripts(db: Transaction, person: str, parsed: ParsedFile) -> list[str]:
    own = scripts.of_person(db, person)
    known = {scripts.identity(each) for each in own}
    new = [each for key, each in {scripts.identity(each): each for each in parsed.scripts}.items() if key not in known]
    added = new[: MAX_SCRIPTS - len(own)]
    parsed.skip(f"Regex scripts beyond your {MAX_SCRIPTS}", len(new) - len(added))
    if added:
        scripts.save(db, person, own + added)
    return [each.name for each in added]


def _add_quick_replies(db: Transaction, person: str, parsed: ParsedFile) -> list[str]:
    before = len(quick_replies.listed(db, person))
    parsed.skip("Quick replies for which there is no room", quick_replies.add_new(db, person, parsed.quick_replies))
    return [each.label for each in quick_replies.listed(db, person)[before:]]
