import os
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from fireside.chat.errors import StorageError
from fireside.chat.records import OWNER, Settings
from fireside.chat.store import backups, bulk, conversations, file, schema
from fireside.chat.store.database import Database
from tests.faults.stored import damage_a_page, fill, titles
from tests.support.client import Chat
from tests.support.server import Server, run, wait_for


def names(folder):
    return sorted(path.name for path in folder.backups.glob("*"))


def look_once(folder, on_damage=None):
    stopped = threading.Event()
    stopped.set()
    backups.keep_daily(folder, stopped, on_damage)


def age(folder):
    """Turn today's backup into the latest of those of long ago."""
    *_, today = names(folder)
    (folder.backups / today).rename(folder.backups / f"daily-2001-01-{len(titles(folder.database)):02}-000000.db")


def test_a_backup_made_while_serving_is_restored_over_a_killed_servers_log(tmp_path, tiny):
    data, done = tmp_path / "data", threading.Event()
    here = "--sessions-dir", data
    with Server(data, tiny) as server:
        chat, said = Chat(server), []

        def talk():
            while not done.is_set():
                said.append(chat.add(f"Message {len(said)}"))

        with ThreadPoolExecutor() as pool:
            talking = pool.submit(talk)
            before = wait_for(lambda: len(said))
            made = run("backup", *here)
            done.set()
            talking.result()
        said.append(chat.add("After the backup"))
        assert "Stop it" in run("restore", *here).stderr
        server.kill()
        assert (made.returncode, Path(made.stdout.strip()).parent) == (0, data / "backups")

        replaced = run("restore", *here).stdout.split()[-1]
        server.start(wait=False)
        kept = [message["id"] for message in server.api.get("/export")["conversations"][0]["messages"]]
        assert before <= len(kept) < len(said)
        assert kept == said[: len(kept)]
        assert server.api.get("/search", q="Message 0")
        wait_for(lambda: list((data / "backups").glob("daily-*.db")))
        server.kill()

        assert run("restore", replaced, *here).returncode == 0
        server.start(wait=False)
        assert chat.messages()[-1]["id"] == said[-1]


def test_a_week_of_days_on_which_something_changed_is_kept(database):
    folder = database.folder
    look_once(folder)
    assert not names(folder)
    for day in range(1, 10):
        with database.write() as db:
            conversations.create(db, OWNER, f"c{day}", "chat", f"Day {day}", Settings())
        look_once(folder)
        look_once(folder)
        age(folder)
    look_once(folder)
    assert [len(titles(folder.backups / name)) for name in names(folder)] == [3, 4, 5, 6, 7, 8, 9]


def test_automatic_backups_go_when_the_page_says_even_if_everything_was_deleted(tmp_path):
    folder = fill(tmp_path)
    manual, upgrade = backups.make(folder, "manual"), backups.make(folder, "upgrade")
    upgrade.rename(folder.backups / "upgrade-2000-01-01-000000.db")
    look_once(folder)
    (today,) = folder.backups.glob("daily-*")
    today.rename(folder.backups / "daily-2001-01-01-000000.db")
    with closing(Database(tmp_path)) as database:
        bulk.delete_owned(database, OWNER, only_trashed=False)
    assert backups.retention(folder) == (pytest.approx(time.time() + 30 * 86_400, abs=60), 1)
    for days, holding in ((29, 3), (31, 1)):
        for path in folder.backups.iterdir():
            os.utime(path, (time.time() - days * 86_400,) * 2)
        look_once(folder)
        assert len([path for path in folder.backups.glob("*.db") if titles(path)]) == holding
    assert titles(manual)


def test_a_damaged_database_pushes_out_no_backup_and_takes_no_more_changes(tmp_path, caplog):
    folder = fill(tmp_path)
    look_once(folder)
    age(folder)
    before = names(folder)
    with closing(Database(tmp_path)) as database:
        damage_a_page(folder.database)
        look_once(folder, database.mark_damaged)
        with pytest.raises(file.DamagedError), database.write():
            pass
    assert names(folder) == before
    assert "is damaged" in caplog.text


def test_nothing_is_overwritten_by_a_backup_or_a_bad_restore(tmp_path):
    folder = fill(tmp_path / "data")
    here, before = ("--sessions-dir", folder.path), folder.database.read_bytes()
    assert "no backups" in run("restore", *here).stderr
    assert "exists already" in run("backup", "--output", folder.database, *here).stderr
    assert "no conversations" in run("backup", "--sessions-dir", tmp_path / "absent").stderr
    copy = Path(run("backup", "--output", tmp_path, *here).stdout.strip())
    assert (copy.parent, titles(copy)) == (tmp_path, titles(folder.database))
    damage_a_page(copy)
    assert f"{copy} is damaged" in run("restore", copy, *here).stderr
    assert (folder.database.read_bytes(), names(folder)) == (before, [])
    assert not (tmp_path / "absent").exists()


REBUILD = """
    CREATE TABLE new (id TEXT PRIMARY KEY, name TEXT NOT NULL, plain_name TEXT NOT NULL UNIQUE, password TEXT, age ANY);
    INSERT INTO new SELECT id, name, plain_name, password, NULL FROM people;
    DROP TABLE people;
    ALTER TABLE new RENAME TO people;
"""


def test_an_upgrade_is_backed_up_first_and_may_rebuild_a_table(tmp_path, monkeypatch):
    folder, version = fill(tmp_path), len(schema.MIGRATIONS)
    before = titles(folder.database)
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, REBUILD))
    with closing(Database(tmp_path)) as database, database.read() as db:
        assert len(conversations.listed(db, OWNER, trashed=False)) == len(before)
    backup = backups.latest(folder)
    assert (file.inspect(folder.database), file.inspect(backup), titles(backup)) == (version + 1, version, before)


@pytest.mark.parametrize("last", ["INSERT INTO absent VALUES (1)", "DELETE FROM people"])
def test_an_upgrade_that_fails_changes_nothing(tmp_path, monkeypatch, last):
    folder = fill(tmp_path)
    before = folder.database.read_bytes()
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, REBUILD, last))
    with pytest.raises((sqlite3.Error, StorageError)):
        Database(tmp_path)
    assert folder.database.read_bytes() == before


def test_there_is_no_upgrade_without_its_backup(tmp_path, monkeypatch):
    folder = fill(tmp_path)
    before = folder.database.read_bytes()
    shutil.copy(__file__, folder.backups)  # a file in the folder's place
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, REBUILD))
    with pytest.raises(StorageError, match="Cannot write to"):
        Database(tmp_path)
    assert folder.database.read_bytes() == before
