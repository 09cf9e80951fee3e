"""What `fireside restore` keeps of the database that it replaces."""

import shutil
from contextlib import closing

import pytest
import requests

from fireside.chat.records import OWNER, Draft, Message, Settings
from fireside.chat.restore import restore
from fireside.chat.store import backups, conversations, credentials, file, messages, people, tree
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder
from fireside.chat.store.search import search
from tests.faults.formats.make import HERE
from tests.faults.stored import PAGE_BYTES, column, damage_a_page, fill, titles
from tests.support.client import Chat
from tests.support.people import PASSWORD, House, Person, offered_card
from tests.support.server import Server, run


def overwrite(path, page):
    with path.open("r+b") as opened:
        opened.seek(page * PAGE_BYTES)
        opened.write(b"\xff" * PAGE_BYTES)


def root_page(path, table):
    return column(path, f"SELECT rootpage - 1 FROM sqlite_schema WHERE name = '{table}'")[0]


def shown(path, conversation):
    with closing(Database(path)) as database, database.read() as db:
        return [each.id for each in messages.path(db, conversation, conversations.state(db, conversation).leaf)]


@pytest.fixture
def folder(tmp_path):
    """Since its backup, a conversation has grown, and a chat and a notepad have been made."""
    folder = fill(tmp_path)
    backups.make(folder, "manual")
    with closing(Database(tmp_path)) as database, database.write() as db:
        conversations.delete(db, "c9")  # its keys are used again
        conversations.create(db, OWNER, "new", "chat", "New", Settings())
        conversations.create(db, OWNER, "pad", "notepad", "Pad", Settings())
        conversations.save_draft(db, OWNER, "pad", Draft("Quill"))
        for number in range(40):
            message = Message(id=f"n{number}", role="user", content=f"Fresh{number:02} " + "word " * 100, created=2)
            tree.add(db, "new" if number else "c0", message)
        messages.save_tokens(db, "new", "n39", [])
    return folder


def test_all_that_is_newer_is_saved_when_only_an_index_is_damaged(folder):
    damage_a_page(folder.database)
    assert "that no backup had: 40" in run("restore", "--sessions-dir", folder.path).stdout
    assert file.inspect(folder.database, "integrity_check")
    assert [len(shown(folder.path, id)) for id in ("c0", "c9", "new")] == [21, 20, 39]
    assert column(folder.database, "SELECT id FROM tokens JOIN messages ON key = message") == ["n39"]
    with closing(Database(folder.path)) as database:
        assert [len(search(database, OWNER, word, 0, 99)) for word in ("fresh", "quill")] == [40, 1]


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE messages SET content = CAST(x'ff' AS TEXT) WHERE id = 'm1'",
        "UPDATE conversations SET settings = '{' WHERE id = 'c1'",
        "UPDATE message_words_data SET block = x'0000ffff' WHERE id > 10",
    ],
)
def test_what_is_newer_is_saved_from_damage_that_sqlites_own_check_misses(folder, harm):
    with closing(file.connect(folder.database, "mode=rw")) as db:
        db.execute(harm)
    assert restore(folder, backups.latest(folder)).salvaged == 40
    assert len(shown(folder.path, "c1")) == 20


def test_only_the_messages_on_a_bad_page_are_lost_and_the_rest_follow_one_another(folder):
    data = folder.database.read_bytes()
    page = data.index(b"Fresh20 word") // PAGE_BYTES
    lost = [n for n in range(40) if f"Fresh{n:02} word".encode() in data[page * PAGE_BYTES :][:PAGE_BYTES]]
    overwrite(folder.database, page)
    assert restore(folder, backups.latest(folder)).salvaged == 40 - len(lost)
    assert shown(folder.path, "new") == [f"n{n}" for n in range(1, 40) if n not in lost]


@pytest.mark.parametrize("table", ["conversations", "members", "people"])
def test_messages_outlast_the_rows_that_they_belong_to(folder, table):
    overwrite(folder.database, root_page(folder.database, table))
    assert restore(folder, backups.latest(folder)).salvaged == 40
    with closing(Database(folder.path)) as database, database.read() as db:
        assert conversations.get(db, OWNER, "new").leaf == "n39"


def test_damage_to_any_page_leaves_all_of_the_backup(folder, chance):
    whole, backup = folder.database.read_bytes(), backups.latest(folder)
    for page in chance.sample(range(len(whole) // PAGE_BYTES), 5):
        folder.database.write_bytes(whole)
        overwrite(folder.database, page)
        restore(folder, backup)
        assert set(titles(backup)) <= set(titles(folder.database))
        assert shown(folder.path, "c5") == [f"m{number}" for number in range(20)]


@pytest.mark.parametrize("fixture", sorted(HERE.glob("*.db")), ids=lambda path: path.stem)
def test_a_damaged_database_of_any_format_with_no_backup_is_salvaged(tmp_path, fixture):
    folder = DataFolder(tmp_path)
    shutil.copy(fixture, folder.database)
    before = [column(folder.database, f"SELECT id FROM {table}") for table in ("messages", "library", "people")]
    damage_a_page(folder.database)
    assert restore(folder, None).salvaged == len(before[0])
    assert [column(folder.database, f"SELECT id FROM {table}") for table in ("messages", "library", "people")] == before


def test_damage_is_noticed_at_the_start_whatever_the_size(tmp_path, tiny):
    folder = fill(tmp_path)
    with closing(file.connect(folder.database, "mode=rw")) as db:
        db.run(["PRAGMA journal_mode = OFF", "INSERT INTO tokens VALUES (1, zeroblob(101 << 20), x'')"])
    damage_a_page(folder.database)
    assert "is damaged" in Server(tmp_path, tiny).refusal()


def test_what_was_revoked_stays_revoked_even_if_the_database_is_gone(tmp_path, tiny):
    def opens(key):
        return requests.get(f"{house.url}/v1/models", headers={"Authorization": f"Bearer {key['secret']}"}).ok

    with House(tmp_path, tiny, "--threads", "1") as house:
        api, ann, ben = house.owner.api, house.ann, house.ben
        revoked, kept, invitation = ann.make_key(), ann.make_key(), house.invite()
        phone = Person(house, house.sign_in("Ann"))
        Chat(ben, title="Ben's")
        (scene := Chat(ann, title="Ann's")).change(scene={"cast": [{"character": offered_card(ben)}]})
        backup = backups.make(DataFolder(tmp_path), "manual")
        api.delete(f"/passes/{revoked['id']}")
        api.delete(f"/people/{ben.id}")
        house.appoint(ann, "administrator")
        ann.api.put("/password", {"old": PASSWORD, "new": "another one"})
        house.stop()
        (tmp_path / "fireside.db").unlink()
        assert run("restore", backup, "--sessions-dir", tmp_path).returncode == 0
        house.start()
        assert (opens(revoked), opens(kept)) == (False, True)
        assert [house.sign_in(*each).ok for each in (["Ben"], ["Ann"], ["Ann", "another one"])] == [False, False, True]
        assert requests.get(f"{house.url}/api/people", headers=phone.api.headers).status_code == 401
        assert not house.join(invitation, "Cy").ok
        assert ann.api.get("/account")["role"] == "administrator"
        assert [each["name"] for each in ann.api.get(f"{scene.path}/players")] == ["Bo"]  # her copy of Ben's card
    assert titles(tmp_path / "fireside.db") == ["Ann's"]


@pytest.mark.parametrize("is_upgraded", [True, False])
def test_what_was_revoked_under_format_1_stays_revoked(tmp_path, is_upgraded):
    folder = DataFolder(tmp_path)
    shutil.copy(HERE / "1.db", folder.database)
    backup = backups.make(folder, "daily")
    (folder.backups / "damaged.db").write_bytes(b"Oak" * 999)
    with closing(file.connect(folder.database, "mode=rw")) as db:
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("DELETE FROM passes WHERE kind = 'key'")
        db.execute("DELETE FROM people WHERE name = 'Ann'")
        db.execute("UPDATE people SET password = 'newer'")
    if is_upgraded:
        Database(tmp_path).close()
    restore(folder, backup)
    with closing(Database(tmp_path)) as database, database.read() as db:
        assert {(each.person, each.kind) for each in credentials.listed(db)} == {(OWNER, "device")}
        assert people.password_hashes(db) == {OWNER: "newer", people.named(db, "Ann"): people.NO_PASSWORD}
