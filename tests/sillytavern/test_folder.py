import io
import json
import zipfile
from contextlib import closing

import pytest
from msgspec.structs import replace

from fireside.chat.errors import FormatError
from fireside.chat.presets import STORY
from fireside.chat.records import OWNER, Note
from fireside.chat.roleplay.cast import LoadedScene
from fireside.chat.store import assets, conversations, messages, people, preferences, scripts
from fireside.chat.store.database import Database
from fireside.chat.transfer import folders
from fireside.chat.transfer.files import read_file
from fireside.chat.transfer.importing import import_file
from tests.roleplay.test_files import bring, zipped
from tests.sillytavern.folder import FILES, GROUP, SECRET, SETTINGS, write
from tests.support.history import exported
from tests.support.server import run


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    with closing(Database(tmp_path_factory.mktemp("data"))) as database:
        yield database, bring(database, zipped(FILES), "backup.zip")


def scene_of(imported, title):
    database, report = imported
    (id,) = (each.id for each in report.imported if each.title == title)
    with database.read() as db:
        return LoadedScene.load(db, conversations.state(db, id)), messages.everything(db, id), id


def test_a_backup_comes_whole_and_once_and_a_bad_file_costs_only_itself(imported):
    database, report = imported
    assert report.formats == ["SillyTavern user folder"]
    assert sorted(each.title for each in report.imported) == ["Deck - g1", "Lost", "Unplayed", "Voyage"]
    assert [each.name for each in report.library] == [
        "Coast",
        "Everywhere",
        "Ann",
        "Ann",
        "Bo",
        "Sam",
        "Sam",
        "old inn",
    ]
    assert (report.presets, len(report.scripts)) == (["As in SillyTavern", "Tidy", "Hashes"], 1)
    assert sum("characters/Broken.png" in line for line in report.skipped) == 1
    assert "The character Cy, which joins the scene once you import it" in report.skipped
    again = bring(database, zipped(FILES))
    assert (again.imported, again.library, again.presets, again.scripts) == ([], [], [], [])


def test_a_chat_takes_the_default_preset_for_scenes_whenever_its_card_comes(imported, tmp_path):
    def sampling(database, id):
        with database.read() as db:
            return conversations.state(db, id).settings.sampling

    assert sampling(imported[0], scene_of(imported, "Voyage")[2]) == STORY.settings.sampling
    with closing(Database(tmp_path)) as database:
        (chat,) = bring(database, json.dumps({"name": "Cy", "mes": "Ahoy."}).encode(), "Cy.jsonl").imported
        assert sampling(database, chat.id) == {}
        bring(database, json.dumps({"name": "Cy", "description": "A sailor.", "first_mes": "Ahoy."}).encode())
        assert sampling(database, chat.id) == STORY.settings.sampling


def test_no_secret_is_stored_or_even_packed(imported, tmp_path):
    with imported[0].read() as db:
        assert SECRET not in "".join(db.iterdump())
    assert not read_file(
        "some.zip", zipped({name: FILES[name] for name in ("secrets.json", "worlds/Coast.json")})
    ).presets
    folders.write_zip(write(tmp_path), bundle := io.BytesIO())
    assert b"settings.json" in bundle.getvalue()
    assert b"secrets.json" not in bundle.getvalue()


def test_a_chat_finds_its_own_card_and_persona_among_namesakes(imported):
    scene, said, _ = scene_of(imported, "Voyage")
    (ann,) = scene.cast
    assert (ann.card.tags, scene.host.description) == (("Sea", "Crew"), "A spy.")
    assert [each.speaker for each in said] == [ann.id, scene.host.id]
    assert [book.parsed.book.name for book in scene.books] == ["Everywhere", "Coast"]
    assert scene.books[1].parsed.rules[0].is_for([ann.card])
    assert (scene.settings.scan_depth, scene.settings.variables) == (5, {"$seen": "true"})
    assert scene.settings.background == imported[1].library[-1].id


def test_a_second_person_with_the_same_backup_takes_their_background_along(database, tmp_path):
    with database.write() as db:
        people.save(db, replace(people.get(db, OWNER), id="ben", name="Ben"), "")
    for person in (OWNER, "ben"):
        import_file(database, person, "backup.zip", zipped(FILES))
    (tmp_path / "other").mkdir()
    with closing(Database(tmp_path / "other")) as other:
        report = bring(other, exported(database, person="ben").data)
        assert scene_of((other, report), "Voyage")[0].settings.background == report.library[-1].id


def test_a_group_keeps_its_order_its_muting_and_members_who_never_spoke(imported):
    scene, said, _ = scene_of(imported, "Deck - g1")
    assert [(char.name, char.muted) for char in scene.cast] == [("Bo", True), ("Ann", False)]
    assert (scene.settings.order, scene.settings.scenario, said[0].speaker) == ("fixed", "On deck.", scene.cast[1].id)
    assert len(scene.cast[0].card.lorebooks) == 1
    with imported[0].read() as db:
        assert [(each.type, each.name) for each in assets.listed(db, scene.cast[0].id)] == [("emotion", "joy")]
    assert len(scene_of(imported, "Unplayed")[0].cast) == 2


def test_the_settings_in_use_become_one_preset(imported):
    with imported[0].read() as db:
        (settings,) = (each.settings for each in preferences.presets(db, OWNER) if each.kind == "whole")
    assert (settings.instruct, settings.layout.name, settings.system_prompt) == (None, "Terse", "Sing as {{char}}.")
    assert (settings.sampling["max_tokens"], settings.sampling["stop"]) == (77, ["THE END"])
    remote = {"temp_openai": 0.4, "top_k_openai": 9, "prompts": [], "prompt_order": [{"character_id": 1, "order": []}]}
    files = FILES | {"settings.json": SETTINGS | {"main_api": "openai", "oai_settings": remote}}
    assert read_file("a.zip", zipped(files)).presets[0].settings.sampling == {
        "temperature": 0.4,
        "top_k": 9,
        "stop": ["THE END"],
    }


@pytest.mark.parametrize("settings", [b"{", b"[]", {"tags": 3, "power_user": {"personas": []}}])
def test_damaged_settings_cost_no_chat(settings):
    parsed = read_file("a.zip", zipped(FILES | {"settings.json": settings}))
    assert len(parsed.conversations) == 4
    assert any("settings.json" in line or "setting tags" in line for line in parsed.skipped)


@pytest.mark.parametrize(("path", "chats"), [("characters/Bo/joy.png", 4), ("group chats/g1.jsonl", 3)])
def test_a_file_that_cannot_be_unpacked_is_named_and_costs_only_itself(path, chats):
    data = bytearray(zipped(FILES))
    data[zipfile.ZipFile(io.BytesIO(data)).getinfo(path).header_offset] = 0
    parsed = read_file("a.zip", bytes(data))
    assert (len(parsed.conversations), sum(path in line for line in parsed.skipped)) == (chats, 1)


def test_the_users_folder_is_found_inside_sillytaverns_but_not_among_several():
    whole = [f"data/default-user/{path}" for path in FILES] + ["default/content/settings.json", "package.json"]
    assert all(path.startswith("data/default-user/") for path in folders.select("ST", whole))
    with pytest.raises(FormatError, match="data/ben/, data/default-user/"):
        folders.select("ST", whole + [f"data/ben/{path}" for path in FILES])


def test_the_command_takes_a_folder(tmp_path):
    done = run("import", write(tmp_path / "default-user"), "--sessions-dir", tmp_path / "data")
    assert (done.returncode, "(SillyTavern user folder): 16 imported" in done.stdout) == (0, True), done


def test_a_scene_goes_back_as_sillytavern_would_have_stored_it(database):
    report = import_file(database, OWNER, "backup.zip", zipped(FILES))
    scene, (first, last), id = scene_of((database, report), "Deck - g1")
    with database.write() as db:
        conversations.change(db, id, scene=replace(scene.settings, note=Note("Storm.", 2)))
        reply = replace(first, parent=last.id, depth=2, created=1.8e9)
        versions = [("a", "Bo", "Me!"), ("b", "Ann", "Hm."), ("c", "Ann", "Go.")]
        messages.insert(
            db,
            id,
            [replace(reply, id=id, name=name, content=text, variables={"hp": id}) for id, name, text in versions],
        )
        conversations.change(db, id, leaf="c")
        assert len(scripts.of_person(db, OWNER)) == 1
    header, *lines = map(json.loads, exported(database, "sillytavern", id).data.splitlines())
    assert header["chat_metadata"] == {
        "scenario": "On deck.",
        "world_info": "Everywhere",
        "variables": {"hp": "c"},
        "note_prompt": "Storm.",
        "note_interval": 1,
        "note_position": 1,
        "note_depth": 2,
        "note_role": 0,
    }
    assert [(each["name"], each["is_user"], each["mes"]) for each in lines] == [
        ("Ann", False, "All hands."),
        ("Sam", True, "Aye."),
        ("Ann", False, "> Go."),
    ]
    assert (lines[2]["swipes"], lines[2]["swipe_id"], len(lines[2]["swipe_info"])) == (["> Hm.", "> Go."], 1, 2)
    assert [each.get("force_avatar") for each in lines[:2]] == ["/thumbnail?type=avatar&file=Ann.png", None]


def test_what_sillytavern_writes_unasked_is_read(database):
    sent_as = {"name": "Bo", "is_user": False, "is_system": "", "mes": "Soup?"}
    files = {
        "settings.json": {"power_user": {"personas": {"user-default.png": "[Unnamed Persona]"}}},
        "chats/Bo/Soup.jsonl": sent_as,
        "NovelAI Settings/Sparse.json": {"temperature": 0.5, "repetition_penalty_slope": 0},
    }
    report = bring(database, zipped({path: json.dumps(each).encode() for path, each in files.items()}), "backup.zip")
    _, (message,), _ = scene_of((database, report), "Soup")
    assert (message.hidden, report.library, "Sparse" in report.presets) == (False, [], True)


def test_bad_metadata_in_a_groups_file_does_not_cost_its_chat():
    group = GROUP | {"chat_metadata": {"scenario": ["On deck."]}}
    parsed = read_file("backup.zip", zipped(FILES | {"groups/17.json": group}))
    (chat,) = (each for each in parsed.conversations if each.title == "Deck - g1")
    assert ([each.content for each in chat.messages], len(chat.scene.cast)) == (["All hands.", "Aye."], 2)
    assert "The file groups/17.json: item 1: scenario must be text or empty" in parsed.skipped
