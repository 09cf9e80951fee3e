"""A character card's JSON, in versions 1 to 3 and Pygmalion's spelling."""

from msgspec.structs import replace

from fireside.chat.library_items import Character
from fireside.chat.records import Note
from fireside.chat.roleplay.fields import Document, Field, Skip, ignore, look_up, read_fields, with_value, write_fields
from fireside.chat.roleplay.lorebooks import ROLES, read_book, write_book
from fireside.chat.roleplay.scripts import read_scripts, write_script

_OLDER_NAMES = {
    "name": "char_name",
    "description": "char_persona",
    "scenario": "world_scenario",
    "first_mes": "char_greeting",
    "mes_example": "example_dialogue",
    "creator_notes": "creatorcomment",
}
_FIELDS = {
    name: Field(f"{name} {_OLDER_NAMES.get(name, '')}")
    for name in Character.__struct_fields__
    if name not in ("depth_prompt", "talkativeness", "scripts", "lore", "lorebooks")
}
_EXTENSIONS = {"talkativeness": Field("extensions.talkativeness talkativeness")}
_NOTE = {
    "text": Field("extensions.depth_prompt.prompt"),
    "depth": Field("extensions.depth_prompt.depth"),
    "role": Field("extensions.depth_prompt.role", ROLES),
}
_SCRIPTS = "extensions.regex_scripts"
_USUAL_DEPTH = 4  # SillyTavern's, for a depth prompt that gives none
_NOT_ACTED_ON = {
    "Cards' scripts in RisuAI's format": "extensions.risuai.customScripts",
    "Cards' trigger scripts": "extensions.risuai.triggerscript",
}


def is_card(document: Document) -> bool:
    if str(document.get("spec")).startswith("chara_card"):
        return True
    data = data_of(document)
    is_all_known = "description" in data and data.keys() <= _FIELDS.keys()  # many a file has a name and a description
    return "char_name" in data or ("name" in data and (is_all_known or "first_mes" in data or "personality" in data))


def data_of(document: Document) -> Document:
    data = document.get("data")
    return data if isinstance(data, dict) else document


def read_card(document: Document, skip: Skip = ignore) -> Character:
    data = data_of(document)
    for what, paths in _NOT_ACTED_ON.items():
        if any(look_up(data, path) for path in paths.split()):
            skip(what)
    book = data.get("character_book")
    note = read_fields(data, Note, _NOTE, skip)
    if note.text and look_up(data, _NOTE["depth"].paths) in (None, ""):
        note = replace(note, depth=_USUAL_DEPTH)
    return replace(
        read_fields(data, Character, _FIELDS | _EXTENSIONS, skip),
        depth_prompt=note,
        scripts=read_scripts(look_up(data, _SCRIPTS), skip),
        lore=read_book(book, skip) if isinstance(book, dict) else None,
    )


def write_card(document: Document, new: Character) -> Document:
    """`document` changed to say `new`. An edit takes a card of version 1 to version 2, which has room for it."""
    old = read_card(document)
    if document and replace(new, lorebooks=()) == old:
        return document
    if data_of(document) is document:
        document = _as_version_2(document)
        old = read_card(document)
    data = write_fields(data_of(document), old, new, _FIELDS | _EXTENSIONS)
    if new.depth_prompt != old.depth_prompt:  # all three parts, since other programs have other defaults
        for name, field in _NOTE.items():
            data = with_value(data, field.paths, getattr(new.depth_prompt, name))
    if new.scripts != old.scripts:
        data = with_value(data, _SCRIPTS, list(map(write_script, new.scripts)))
    if new.lore:
        book = data["character_book"] if old.lore else {"entries": [], "extensions": {}}
        data = data | {"character_book": write_book(book, new.lore)}
    elif old.lore:
        data = {key: value for key, value in data.items() if key != "character_book"}
    repeated = {name: field for name, field in _FIELDS.items() if name in document}  # as SillyTavern writes them
    return write_fields(document, old, new, repeated) | {"data": data}


def as_version_3(document: Document) -> Document:
    if document.get("spec") == "chara_card_v3":
        return document
    document = _as_version_2(document) if data_of(document) is document else document
    data: Document = {"group_only_greetings": []} | data_of(document)
    return document | {"spec": "chara_card_v3", "spec_version": "3.0", "data": data}


def _as_version_2(document: Document) -> Document:
    old = read_card(document)
    data = {name: getattr(old, name) for name in _FIELDS if name not in ("nickname", "group_only_greetings")}
    data = {name: list(value) if isinstance(value, tuple) else value for name, value in data.items()}
    data |= {"extensions": {}} | {key: document[key] for key in ("extensions", "character_book") if key in document}
    return document | {"spec": "chara_card_v2", "spec_version": "2.0", "data": data}
