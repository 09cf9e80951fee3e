"""Whatever a file holds, it is read or refused in words. What is read can be used, and written out again."""

import json
from collections import Counter
from pathlib import Path
from typing import get_args

import msgspec

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.library_items import Entry, Lorebook
from fireside.chat.records import OWNER
from fireside.chat.roleplay import library, world_info
from fireside.chat.roleplay.cast import LoadedScene
from fireside.chat.roleplay.macros import MAX_EXPANSION, Macros
from fireside.chat.roleplay.rules import parse_rule
from fireside.chat.settings import checked
from fireside.chat.store import conversations
from fireside.chat.store import library as rows
from fireside.chat.transfer.exporting import Format, export_item
from fireside.chat.transfer.importing import import_file
from tests.faults import odd
from tests.roleplay.test_files import PYGMALION, V2, V3, picture, png, zipped
from tests.support.history import exported

HERE = Path(__file__).parent
SAMPLES = {
    path.name: [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.suffix == ".jsonl"
    else json.loads(path.read_bytes())
    for path in sorted((HERE.parent / "chat" / "samples").iterdir())
}
OWN = json.loads((HERE / "formats" / "1.json").read_bytes())["Olive"]["/export"]
WORLD = {
    "entries": {"0": {"uid": 0, "key": ["fox", "/a+/i"], "content": "Red.", "position": 4, "role": 1, "sticky": 2}}
}
BOOKS = [json.loads(path.read_bytes()) for path in sorted((HERE.parent / "roleplay" / "samples").iterdir())]
DOCUMENTS = [*SAMPLES.values(), *BOOKS, OWN, OWN, WORLD, PYGMALION, V2, V3]


def odd_file(chance):
    document = odd.spoiled(chance, chance.choice(DOCUMENTS))
    data = json.dumps(document).encode()
    card = odd.spoiled(chance, V3)
    return chance.choice(
        [
            *[lambda: data] * 8,
            lambda: odd.scratched(chance, data.decode().encode(chance.choice(["utf-8", "utf-16"]))),
            lambda: png(ccv3=card),
            lambda: odd.scratched(
                chance, png(chara=V2, compressed=chance.random() < 0.5), within=chance.choice([40, 0])
            ),
            lambda: zipped({"card.json": V3, "pictures/face.jpg": odd.scratched(chance, odd_picture(chance))}),
            lambda: odd.scratched(chance, zipped({"a.json": WORLD, "b.png": png(chara=V2)})),
        ]
    )()


def odd_picture(chance):
    return picture(chance.choice(["PNG", "JPEG", "WEBP", "GIF"]))


def use(database, report):
    with database.write() as db:
        for listing in report.imported:
            state = conversations.state(db, listing.id)
            checked(state.settings)
            LoadedScene.load(db, state)
            for format in get_args(Format) if state.kind == "chat" else ("json", "markdown", "sillytavern"):
                exported(database, format, listing.id)
        for item in report.library:
            export_item(db, OWNER, item.kind, item.id, "png" if item.kind == "character" else "json")
            content = library.parsed(rows.find(db, item.id)).content
            sent = msgspec.json.decode(msgspec.json.encode(content), type=type(content))  # as the editor does
            library.edit(db, OWNER, item.kind, item.id, msgspec.structs.replace(sent, description="Edited"))
            assert library.parsed(rows.find(db, item.id)).content.description == "Edited"


def everything(database):
    return exported(database).data


def test_imports(database, chance):
    outcomes, before = Counter(), everything(database)
    for _ in range(300):
        with odd.trying(data := odd_file(chance)):
            try:
                report = import_file(database, OWNER, "odd.json", data)
            except (FormatError, TooLargeError) as error:
                outcomes[type(error)] += 1
                assert everything(database) == before
                continue
            outcomes["read"] += 1
            again = import_file(database, OWNER, "odd.json", data)
            assert not again.imported
            assert not again.library
            use(database, report)
            written = everything(database)
            clear(database)
            assert not [line for line in import_file(database, OWNER, "own", written).skipped if "Unreadable" in line]
            clear(database)
            before = everything(database)  # a project or a profile stays
    assert min(outcomes["read"], outcomes[FormatError]) > 30


def clear(database):
    with database.write() as db:
        for table in ("conversations", "library", "presets"):
            db.execute(f"DELETE FROM {table}")


def odd_macros(chance):
    names = {"char": odd.stored_text(chance), "user": "Sam"}
    return Macros(names, {"description": odd.stored_text(chance, 20)}, "seed", "now", chance.choice([0, 2**35]))


def test_macros(chance):
    for _ in range(3000):
        text, state = odd.stored_text(chance, 30), chance.getstate()
        with odd.trying(text):
            expanded = odd_macros(chance).expand(text)
            chance.setstate(state)
            assert odd_macros(chance).expand(text) == expanded
            assert len(expanded.encode()) < 8 * MAX_EXPANSION
            if "{{" not in text and "<USER>" not in text:
                assert expanded == text.replace("\r\n", "\n")


def test_lore(chance):
    (schema,), definitions = msgspec.json.schema_components([Entry])

    def known(name, _):
        words = {"content": f"{odd.text(chance)} fox", "keys": [odd.text(chance, 3), "fox"], "source": {}}
        return (words | {"group": chance.choice(["a", "b", "a, b"])}).get(name)

    used = 0
    for _ in range(300):
        described = [
            odd.fitting(chance, schema, definitions, known) | {"content": known("content", {})} for _ in range(8)
        ]
        with odd.trying(described):
            entries = [entry for each in described if (entry := as_entry(each))]
            macros, book = odd_macros(chance), Lorebook(recursive=chance.random() < 0.7)
            lines = [odd.stored_text(chance, 30) + " fox" for _ in range(chance.randint(0, 3))]
            moment, budget = world_info.ScanContext(lines, 5, 2, {}, 2, "seed"), chance.choice([0, 20, 1000])
            fired = world_info.scan(
                [world_info.BookEntry(parse_rule(each), book, macros) for each in entries], moment, budget, len
            )
            given = [(each, each.source.rule.entry) for each in fired if each.used]
            assert sum(each.tokens for each, entry in given if not entry.ignore_budget) <= budget
            assert all(entry.enabled for _, entry in given)
            assert all(sum(label in entry.group.split(", ") for _, entry in given) <= 1 for label in "ab")
            used += len(given)
    assert used > 50


def as_entry(described):
    try:
        return msgspec.json.decode(json.dumps(described).replace("\\ud83d", "?"), type=Entry)
    except msgspec.DecodeError:
        return None
