"""Lorebooks in their two spellings: a card's `character_book`, and SillyTavern's world file."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any, get_args

from msgspec.structs import replace

from fireside.chat.errors import TooLargeError
from fireside.chat.library_items import MAX_ENTRIES, Entry, Logic, Lorebook, Position
from fireside.chat.roleplay import keys
from fireside.chat.roleplay.fields import Document, Field, Skip, ignore, look_up, read_fields, with_value, write_fields
from fireside.chat.roleplay.rules import parse_rule

ROLES = dict(enumerate(("system", "user", "assistant")))
_POSITIONS: dict[Any, Any] = dict(enumerate(get_args(Position)))
_POSITIONS |= {"before_char": "before_character", "after_char": "after_character"}
TAG_IDS = "The tags of lore entries' character filters, whose names are only in SillyTavern's user folder"
_TAG_ID = re.compile(r"[0-9]{8,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OUR_REGEX_SWITCH = "extensions.fireside_use_regex"

_BOOK = {
    "name": Field("name"),
    "description": Field("description"),
    "scan_depth": Field("scan_depth"),
    "token_budget": Field("token_budget"),
    "recursive": Field("recursive_scanning"),
}
# Each of our names, with its paths in a card and in a world file.
_SPELLINGS = {
    "title": ("comment name", "comment"),
    "content": ("content", "content"),
    "enabled": ("enabled", "disable"),
    "constant": ("constant", "constant"),
    "keys": ("keys", "key"),
    "secondary_keys": ("secondary_keys", "keysecondary"),
    "logic": ("extensions.selectiveLogic", "selectiveLogic"),
    "use_regex": (f"{_OUR_REGEX_SWITCH} use_regex", "use_regex"),
    "case_sensitive": ("extensions.case_sensitive case_sensitive", "caseSensitive"),
    "whole_words": ("extensions.match_whole_words", "matchWholeWords"),
    "scan_depth": ("extensions.scan_depth", "scanDepth"),
    "by_meaning": ("extensions.vectorized", "vectorized"),
    "in_persona": ("extensions.match_persona_description", "matchPersonaDescription"),
    "in_description": ("extensions.match_character_description", "matchCharacterDescription"),
    "in_personality": ("extensions.match_character_personality", "matchCharacterPersonality"),
    "in_scenario": ("extensions.match_scenario", "matchScenario"),
    "in_depth_prompt": ("extensions.match_character_depth_prompt", "matchCharacterDepthPrompt"),
    "in_creator_notes": ("extensions.match_creator_notes", "matchCreatorNotes"),
    "characters": ("character_filter.names", "characterFilter.names"),
    "character_tags": ("character_filter.tags", "characterFilter.tags"),
    "exclude_characters": ("character_filter.isExclude", "characterFilter.isExclude"),
    "order": ("insertion_order", "order"),
    "priority": ("priority", "priority"),
    "position": ("extensions.position position", "position"),
    "depth": ("extensions.depth", "depth"),
    "role": ("extensions.role", "role"),
    "probability": ("extensions.probability", "probability"),
    "exclude_recursion": ("extensions.exclude_recursion", "excludeRecursion"),
    "prevent_recursion": ("extensions.prevent_recursion", "preventRecursion"),
    "only_recursion": ("extensions.delay_until_recursion", "delayUntilRecursion"),
    "sticky": ("extensions.sticky", "sticky"),
    "cooldown": ("extensions.cooldown", "cooldown"),
    "delay": ("extensions.delay", "delay"),
    "group": ("extensions.group", "group"),
    "group_weight": ("extensions.group_weight", "groupWeight"),
    "group_override": ("extensions.group_override", "groupOverride"),
    "group_scoring": ("extensions.use_group_scoring", "useGroupScoring"),
    "ignore_budget": ("extensions.ignore_budget", "ignoreBudget"),
}
_CODES: dict[str, dict[Any, Any]] = {
    "logic": dict(enumerate(get_args(Logic))),
    "position": _POSITIONS,
    "role": ROLES,
    "only_recursion": {True: True} | dict.fromkeys(range(2, 100), True),  # a level of recursion counts as any
}
_IN_CARD = {name: Field(paths, _CODES.get(name, {})) for name, (paths, _) in _SPELLINGS.items()}
_IN_WORLD = {name: Field(paths, _CODES.get(name, {})) for name, (_, paths) in _SPELLINGS.items()}
_IN_WORLD["enabled"] = Field("disable", {False: True, True: False, "false": True, "true": False})

_NOT_ACTED_ON = {
    "automation": "automationId extensions.automation_id",
    "triggers": "triggers extensions.triggers",
    "an outlet": "outletName extensions.outlet_name",
}


def is_book(document: Document) -> bool:
    listed = _listed(_book_in(document))
    return listed is not None and (not listed or any(_is_entry(each) and "content" in each for each in listed))


def read_book(document: Document, skip: Skip = ignore) -> Lorebook:
    book = _book_in(document)
    listed = _listed(book) or []
    if len(listed) > MAX_ENTRIES:
        raise TooLargeError(f"A lorebook may have {MAX_ENTRIES:,} entries, and this has {len(listed):,}. Split it.")
    read = []
    for source in listed:
        if isinstance(source, dict):
            read.append(_read_entry(source, skip))
        else:
            skip("Lore entries that are not JSON objects")
    if skip is not ignore:
        for problem in keys.problems(read):
            skip(f"A lore key, since {problem}")
    return replace(read_fields(book, Lorebook, _BOOK, skip), entries=tuple(read))


def write_book(document: Document, new: Lorebook) -> Document:
    """`document` changed to say `new`. Its entries stay a list, as in a card, or an object, as in a world file."""
    book, old = _book_in(document), read_book(document)
    written = write_fields(book, old, new, _BOOK)
    if new.entries != old.entries:
        in_world = isinstance(book.get("entries"), dict)
        sources = _numbered([_write_entry(entry, in_world) for entry in new.entries], "uid" if in_world else "id")
        written = written | {"entries": {str(each["uid"]): each for each in sources} if in_world else sources}
    return written if book is document else document | {"data": written}


def merged(own: Lorebook | None, others: Sequence[Lorebook]) -> Lorebook:
    """One book for a card that acts as they all did, but for their budgets."""
    book = own or replace(others[0], entries=(), token_budget=None)
    entries, seen = list(book.entries), {(entry.keys, entry.content) for entry in book.entries}
    for other in others:
        for entry in (entry for entry in other.entries if (entry.keys, entry.content) not in seen):
            if entry.scan_depth is None and other.scan_depth != book.scan_depth:
                entry = replace(entry, scan_depth=other.scan_depth)
            if book.recursive and not other.recursive:
                entry = replace(entry, exclude_recursion=True, prevent_recursion=True)
            entries.append(replace(entry, source={"extensions": {"match_whole_words": entry.whole_words}}))
    return replace(book, entries=tuple(entries))


def _book_in(document: Document) -> Document:
    data = document.get("data")
    return data if "entries" not in document and isinstance(data, dict) else document


def _listed(book: Document) -> list[Any] | None:
    """A world file's entries go by their numbers, as JavaScript orders an object's keys."""
    entries = book.get("entries")
    if isinstance(entries, dict):
        return [entries[uid] for uid in sorted(entries, key=lambda uid: (len(uid), uid))]
    return entries if isinstance(entries, list) else None


def _is_entry(source: Any) -> bool:
    return isinstance(source, dict) and any(name in source for name in ("key", "keys", "uid", "insertion_order"))


def _is_world(source: Document) -> bool:
    return "keys" not in source and ("key" in source or "uid" in source)


def _is_sillytaverns(source: Document) -> bool:
    extensions = source.get("extensions")
    names = source.keys() | (extensions.keys() if isinstance(extensions, dict) else ())
    return not names.isdisjoint(("displayIndex", "addMemo", "matchWholeWords", "display_index", "match_whole_words"))


def _read_entry(source: Document, skip: Skip = ignore) -> Entry:
    in_world = _is_world(source)
    entry = read_fields(source, Entry, _IN_WORLD if in_world else _IN_CARD, skip)
    if _is_sillytaverns(source):
        if all(look_up(source, path) is None for path in _SPELLINGS["whole_words"]):  # its default, which is on
            entry = replace(entry, whole_words=True)
        if not in_world and look_up(source, _OUR_REGEX_SWITCH) is None:  # it sets the switch always, and never reads it
            entry = replace(entry, use_regex=False)
    if _is_off(source.get("selective", in_world)):
        entry = replace(entry, secondary_keys=())
    if _is_off(look_up(source, _chance_switch(in_world))):
        entry = replace(entry, probability=100)
    if skip is not ignore:
        for what, paths in _NOT_ACTED_ON.items():
            if any(look_up(source, path) for path in paths.split()):
                skip(f"Lore entries' setting of {what}")
        if entry.character_tags and all(map(_TAG_ID.fullmatch, entry.character_tags)):
            skip(TAG_IDS)
        parse_rule(entry, skip)
        if not entry.content.strip():
            skip("Lore entries with no text")
    return replace(entry, source={name: value for name, value in source.items() if name != "content"})


def _write_entry(entry: Entry, in_world: bool) -> Document:
    blank: Document = {"key": [], "keysecondary": [], "order": 100, "position": 0, "disable": False}
    if not in_world:
        blank = {"keys": [], "enabled": True, "insertion_order": 100, "position": "before_char", "extensions": {}}
    source = (entry.source if _is_entry(entry.source) else blank | entry.source) | {"content": entry.content}
    old, in_world = _read_entry(source), _is_world(source)
    source = write_fields(source, old, entry, _IN_WORLD if in_world else _IN_CARD)
    if not in_world and entry.use_regex != _read_entry(source).use_regex:
        source = with_value(source, _OUR_REGEX_SWITCH, entry.use_regex)
    if entry.use_regex != old.use_regex:
        source["use_regex"] = entry.use_regex
    if entry.secondary_keys != old.secondary_keys:
        source["selective"] = True
    if in_world and isinstance(given := source.get("characterFilter"), dict) and entry != old:
        source["characterFilter"] = {"isExclude": False, "names": [], "tags": []} | given  # SillyTavern wants all three
    if entry.probability != old.probability:
        source = with_value(source, _chance_switch(in_world), True)
    if entry.position != old.position and not in_world:  # for programs that know only these two
        source["position"] = "before_char" if entry.position == "before_character" else "after_char"
    return source


def _numbered(sources: list[Document], key: str) -> list[Document]:
    """Each entry that is new or a copy gets a number above all others."""
    numbers = [int(number) for source in sources if re.fullmatch("[0-9]{1,15}", number := str(source.get(key)))]
    free = count(max(numbers, default=-1) + 1)
    seen = {"None"}
    for source in sources:
        if str(source.get(key)) in seen:
            source[key] = next(free)
        seen.add(str(source[key]))
    return sources


def _chance_switch(in_world: bool) -> str:
    return "useProbability" if in_world else "extensions.useProbability"


def _is_off(switch: Any) -> bool:
    return switch in (False, "false")
