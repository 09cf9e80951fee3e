"""Cards and lorebooks in and out of a real database."""

import base64
import io
import json
import sys
import zipfile
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace
from PIL import Image, PngImagePlugin

from fireside.chat.errors import ConflictError, FormatError, TooLargeError
from fireside.chat.library_items import Character, Entry, Persona
from fireside.chat.records import OWNER, Note
from fireside.chat.roleplay import library
from fireside.chat.store import conversations, messages
from fireside.chat.store import library as rows
from fireside.chat.transfer.exporting import export_item
from fireside.chat.transfer.importing import import_file
from tests.roleplay.test_lore import used

ENTRY = {"id": "x", "keys": ["moon"], "content": "It is cheese.", "enabled": True, "insertion_order": 5, "odd": [1]}
V1 = {"name": "Ann", "description": "<b>Tall</b>\r\n", "personality": "", "first_mes": "Hi 🌙", "chat": "Ann - 1"}
V2 = {
    **V1,
    "spec": "chara_card_v2",
    "spec_version": "2.0",
    "data": V1 | {"tags": ["Élf"], "character_book": {"entries": [ENTRY]}, "extensions": {"mine": {"a": None}}},
}
ICON = {"type": "icon", "name": "main", "ext": "jpg", "uri": "embeded://pictures/face.jpg"}
V3 = {"spec": "chara_card_v3", "spec_version": "3.5", "data": V2["data"] | {"assets": [ICON], "future": 2**70}}
PYGMALION = {"char_name": "Ann", "char_persona": "<b>Tall</b>\r\n", "char_greeting": "Hi 🌙"}


def picture(format="PNG", size=(8, 12), mode="RGB", **options):
    buffer = io.BytesIO()
    Image.new(mode, size, "white").save(buffer, format, **options)
    return buffer.getvalue()


def png(size=(8, 12), mode="RGB", compressed=False, **chunks):
    info = PngImagePlugin.PngInfo()
    for keyword, card in chunks.items():
        text = card if isinstance(card, str) else base64.b64encode(json.dumps(card).encode()).decode()
        info.add_text(keyword, text, zip=compressed)
    return picture("PNG", size, mode, pnginfo=info)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        for name, data in files.items():
            bundle.writestr(name, data if isinstance(data, bytes) else json.dumps(data))
    return buffer.getvalue()


def bring(database, data, name="file"):
    return import_file(database, OWNER, name, data if isinstance(data, bytes) else json.dumps(data).encode())


def exported(database, item, format="json"):
    with database.read() as db:
        return export_item(db, OWNER, item.kind, item.id, format).data


def card_in(data, keyword="chara"):
    return json.loads(base64.b64decode(Image.open(io.BytesIO(data)).text[keyword]))


def content(database, item):
    with database.read() as db:
        return library.parsed(rows.find(db, item.id)).content


def edit(database, item, new):
    with database.write() as db:
        library.edit(db, OWNER, item.kind, item.id, msgspec.json.decode(msgspec.json.encode(new), type=type(new)))
    assert replace(content(database, item), **_bookless(new)) == replace(new, **_bookless(new))
    return json.loads(exported(database, item))


def _bookless(shape):
    return {"lore": None} if isinstance(shape, Character) else {"entries": ()}


CHARX = zipped({"card.json": V3, "pictures/face.jpg": picture("JPEG")})


@pytest.mark.parametrize(
    ("card", "file", "has_portrait"),
    [
        (V1, V1, False),
        (PYGMALION, PYGMALION, False),
        (V2, json.dumps(V2).encode("utf-16"), False),
        (V2, png(Chara=V2), True),
        (V2, png(chara=V2, compressed=True), True),
        (V3, png(chara=V2, ccv3=V3), True),
        (V3, CHARX, True),
        (V3, picture("JPEG") + CHARX, True),
    ],
    ids=["v1", "pygmalion", "utf-16", "png", "compressed", "both chunks", "charx", "charx behind a jpeg"],
)
def test_a_card_survives_import_and_export(database, card, file, has_portrait):
    (item,) = bring(database, file).library
    read = content(database, item)
    assert (read.name, read.description, read.first_mes) == ("Ann", "<b>Tall</b>\r\n", "Hi 🌙")
    assert bool(item.portrait) == has_portrait
    assert json.loads(exported(database, item)) == card_in(exported(database, item, "png")) == card
    assert edit(database, item, read) == card
    again = bring(database, exported(database, item, "png"))
    assert (again.library, again.duplicates) == ([], 1)


def test_sillytaverns_own_card_and_world_survive(database, shared):
    original, world = (
        (shared / "samples" / name).read_bytes() for name in ("card-seraphina.png", "world-eldoria.json")
    )
    (card,), (book,) = bring(database, original).library, bring(database, world, "Eldoria.json").library
    assert (
        card_in(exported(database, card, "png")) == edit(database, card, content(database, card)) == card_in(original)
    )
    assert (
        Image.open(io.BytesIO(exported(database, card, "png"))).tobytes() == Image.open(io.BytesIO(original)).tobytes()
    )
    assert edit(database, book, content(database, book)) == json.loads(world)
    for lore in (content(database, card).lore, content(database, book)):
        assert (lore.name, len(lore.entries), lore.entries[0].keys[0]) == ("Eldoria", 4, "eldoria")


def test_a_persona_exported_alone_comes_back_as_one_with_its_portrait(database):
    with database.write() as db:
        library.edit(db, OWNER, "persona", "sam", sam := Persona(name="Sam", description="A traveller."))
        rows.set_portrait(db, "sam", picture(), b"small")
        item = rows.item(db, OWNER, "persona", "sam")
    file = exported(database, item)
    with database.write() as db:
        rows.delete(db, "sam")
    (item,) = bring(database, file).library
    assert (item.kind, content(database, item), bool(item.portrait)) == ("persona", sam, True)


def test_an_edit_changes_only_what_was_edited(database):
    (item,) = bring(database, V2).library
    old = content(database, item)
    entries = (Entry(keys=("sun",), position="depth", role="user"), replace(old.lore.entries[0], secondary_keys=("a",)))
    new = replace(old, name="Anna", depth_prompt=Note("Hush."), lore=replace(old.lore, entries=entries))
    written = edit(database, item, new)
    added, kept = written["data"].pop("character_book")["entries"]
    assert kept == ENTRY | {"secondary_keys": ["a"], "selective": True}
    assert (added["keys"], added["extensions"], added["id"]) == (["sun"], {"position": 4, "role": 1}, 0)
    extensions = {"mine": {"a": None}, "depth_prompt": {"prompt": "Hush.", "depth": 0, "role": "system"}}
    assert written == V2 | {"name": "Anna", "data": V1 | {"name": "Anna", "tags": ["Élf"], "extensions": extensions}}


@pytest.mark.parametrize("card", [V1, PYGMALION])
def test_an_edited_first_version_becomes_the_second(database, card):
    (item,) = bring(database, card).library
    written = edit(database, item, replace(content(database, item), description="", alternate_greetings=("Yo",)))
    assert (written["spec"], written["data"]["first_mes"]) == ("chara_card_v2", "Hi 🌙")


def test_every_setting_of_an_entry_is_written_and_read_back_in_both_spellings(database):
    changed = {"logic": "none", "position": "after_note", "role": "assistant", "keys": ("k",), "secondary_keys": ("s",)}
    for field in msgspec.structs.fields(Entry):
        if field.name not in (*changed, "source"):
            changed[field.name] = {bool: not field.default, str: "text", tuple: ("a",)}.get(type(field.default), 7)
    for book in ({"entries": {}}, {"spec": "lorebook_v3", "data": {"entries": []}}):
        (item,) = bring(database, book).library
        edit(database, item, replace(content(database, item), entries=(Entry(**changed),) * 2))
        assert [replace(each, source={}) for each in content(database, item).entries] == [Entry(**changed)] * 2


def test_an_import_says_what_it_does_not_act_on(database):
    entries = [
        {"key": "a, b", "order": "7", "probability": None, "automationId": "x", "position": 7, "disable": True},
        {"key": ["/(/"], "content": "@@is_greeting 1\nText", "keysecondary": ["c"], "selective": False},
    ]
    report = bring(database, {"entries": dict(enumerate(entries))})
    assert report.skipped == [
        "The setting position, whose value cannot be used",
        "Lore entries' setting of automation",
        "Lore entries with no text",
        "The lore decorator @@is_greeting",
        "A lore key, since /(/ is not a valid pattern",
    ]
    first, second = content(database, report.library[0]).entries
    assert (first.keys, first.order, first.enabled, second.secondary_keys) == (("a", "b"), 7, False, ())


def test_many_at_once_and_a_card_finds_its_world(database):
    linked = {"spec": "chara_card_v2", "data": {"name": "Bo", "extensions": {"world": "Moor"}}}
    files = {
        "a.png": png(chara=V2),
        "b.json": linked,
        "c.charx": CHARX,
        "d.png": picture(),
        "Moor.json": {"entries": {}},
    }
    report = bring(database, zipped(files))
    assert ([item.name for item in report.library], report.skipped) == (
        ["Ann", "Bo", "Ann", "Moor"],
        ["Other files in the ZIP"],
    )
    assert content(database, report.library[1]).lorebooks == (report.library[3].id,)
    with database.read() as db:
        assert len(rows.listed(db, OWNER, "character", "TALL an", tag="élf")) == 2
        assert [item.name for item in rows.listed(db, OWNER, "character", "bo")] == ["Bo"]


@pytest.mark.parametrize("order", ["chat Ann Bo Moor", "Moor Bo Ann chat", "Bo chat Moor Ann"])
def test_a_chat_from_sillytavern_gets_its_cast_world_and_persona_in_any_order(database, order):
    metadata = {
        "note_prompt": "Rain.",
        "note_depth": 2,
        "scenario": "A barn",
        "world_info": "Moor",
        "variables": {"gold": 3},
    }
    lines = [
        {"user_name": "unused", "character_name": "unused", "chat_metadata": metadata},
        {"name": "Ann", "mes": "Hi", "swipes": ["Hi", "{{setvar::mood::sour}}{{char}} eyes {{user}}."]},
        {"name": "Sam", "mes": "Ho", "is_user": True},
        {"name": "Bo", "mes": "Hm"},
    ]
    files = {
        "chat": "\n".join(map(json.dumps, lines)).encode(),
        "Ann": V2,
        "Bo": V1 | {"name": "Bo"},
        "Moor": {"entries": {}},
    }
    reports = {name: bring(database, files[name], f"{name}.json") for name in order.split()}
    ids = {item.name: item.id for report in reports.values() for item in report.library}
    with database.read() as db:
        chat = conversations.get(db, OWNER, reports["chat"].imported[0].id)
        stored = sorted(messages.everything(db, chat.id), key=lambda message: message.depth)
    assert (chat.scene.characters, chat.scene.lorebooks) == ([ids["Ann"], ids["Bo"]], (ids["Moor"],))
    assert (chat.persona, chat.scene.scenario, chat.scene.note) == (ids["Sam"], "A barn", Note("Rain.", 2))
    assert [message.speaker for message in stored] == [ids[name] for name in ("Ann", "Ann", "Sam", "Bo")]
    assert [(each.content, each.variables) for each in stored[:2]] == [
        ("Hi", {"gold": "3"}),
        ("Ann eyes Sam.", {"mood": "sour"}),
    ]
    assert len(reports["chat"].skipped) == 3 - order.split().index("chat")


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "samples").iterdir()), ids=lambda path: path.name)
def test_other_programs_lorebooks_keep_their_texts_and_act_as_they_did(database, path):
    report = bring(database, path.read_bytes(), path.name)
    entries = content(database, report.library[0]).entries
    assert ([entry.title for entry in entries], report.skipped) == (["Fox", "Fog", "Off"], [])
    assert used(entries, "Two foxes!") == used(entries, "A vixen.") == ["It is foggy.", "The fox is grey."]
    assert used(entries, "Two hares.") == ["It is foggy."]
    assert bring(database, exported(database, report.library[0])).duplicates == 1


def test_sillytaverns_defaults_hold_for_its_entries_until_they_are_edited(database):
    theirs = {"use_regex": True, "extensions": {"display_index": 0, "match_whole_words": None}}
    listed = [{"keys": [key], "content": key} | theirs for key in ("wood", "C++", "a.c")]
    (item,) = bring(database, V2 | {"data": V1 | {"character_book": {"entries": listed}}}).library
    card = content(database, item)
    assert (used(card.lore.entries, "Hollywood C abc"), used(card.lore.entries, "wood, C++")) == ([], ["wood", "C++"])
    entries = tuple(replace(entry, whole_words=False, use_regex=True) for entry in card.lore.entries)
    edit(database, item, replace(card, lore=replace(card.lore, entries=entries)))
    assert used(content(database, item).lore.entries, "Hollywood abc") == ["wood", "a.c"]
    (world,) = bring(database, {"entries": {"0": {"key": ["wood"], "content": "x", "matchWholeWords": None}}}).library
    assert used(content(database, world).entries, "Hollywood") == []


def test_an_edited_cards_original_is_imported_beside_it_once(database):
    (item,) = bring(database, V2).library
    edit(database, item, replace(content(database, item), description="Short"))
    (original,) = bring(database, V2).library
    assert [content(database, each).description for each in (item, original)] == ["Short", V1["description"]]
    assert bring(database, V2).duplicates == 1


def test_a_card_is_exported_with_its_attached_lorebooks(database):
    listed = {
        "0": {"key": ["sun"], "content": "It is hot.", "position": 4, "depth": 3},
        "1": {"key": ["moon"], "content": "It is cheese."},
    }
    (item,), (book,) = bring(database, V2).library, bring(database, {"entries": listed, "scan_depth": 9}).library
    edit_only = replace(content(database, item), lorebooks=(book.id,))
    with database.write() as db:
        library.edit(db, OWNER, "character", item.id, edit_only)
    (copy,) = bring(database, exported(database, item, "png")).library
    own, attached = content(database, copy).lore.entries
    assert (own.content, len(content(database, item).lore.entries)) == ("It is cheese.", 1)
    assert replace(attached, source={}) == Entry(
        keys=("sun",), content="It is hot.", position="depth", depth=3, scan_depth=9
    )


def test_a_save_from_an_older_version_is_refused(database):
    with database.write() as db:
        library.edit(db, OWNER, "persona", "sam", Persona(name="Sam"))
        base = library.version(rows.find(db, "sam"))
        library.edit(db, OWNER, "persona", "sam", Persona(name="Sam", description="First"), base)
        with pytest.raises(ConflictError, match="changed elsewhere"):
            library.edit(db, OWNER, "persona", "sam", Persona(name="Sam", description="Second"), base)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (picture, FormatError, "no character card"),
        (lambda: picture("WEBP"), FormatError, "no character card"),
        (lambda: png(chara="not*base64"), FormatError, "not valid base64"),
        (lambda: png(chara=base64.b64encode(b'{"name": "A').decode()), FormatError, "not valid JSON"),
        (lambda: png(chara=[1]), FormatError, "not a character card"),
        (lambda: png(chara=V2)[:-30], FormatError, "damaged"),
        (lambda: png((6000, 6000), "1", chara=V2), TooLargeError, "32 million pixels"),
        (lambda: zipped({"card.json": V3, "pictures/face.jpg": bytes(17 * 2**20)}), TooLargeError, "16 MB"),
        (lambda: zipped({"card.json": V3, "song": bytes(128 * 2**20)}), TooLargeError, "128 MB"),
        (lambda: V1 | {"description": "a" * 2**23}, TooLargeError, "8 MB"),
        (lambda: V1 | {"extensions": json.loads("[" * 200 + "]" * 200)}, TooLargeError, "100 deep"),
        (lambda: {"entries": [ENTRY] * 10_001}, TooLargeError, "10,000 entries"),
        (lambda: zipped({"bad.png": png(chara="*")}), FormatError, "bad.png is not valid base64"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_stored(database, make, error, words):
    with pytest.raises(error, match=words):
        bring(database, make())
    with database.read() as db:
        assert db.one("SELECT count(*) FROM library") == 0


def test_a_portrait_on_the_web_is_not_fetched(database):
    calls, card = [], {"spec": "chara_card_v3", "data": V1 | {"assets": [ICON | {"uri": "https://example.invalid/a"}]}}
    watching = [True]  # an audit hook cannot be removed
    sys.addaudithook(lambda event, _: watching and event.startswith(("socket.", "urllib.")) and calls.append(event))
    report = bring(database, card)
    exported(database, report.library[0], "png")
    watching.clear()
    assert (calls, report.library[0].portrait) == ([], None)
    assert report.skipped == ["Portraits on the web, which are never fetched"]
