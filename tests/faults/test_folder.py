"""A data folder that cannot be used gets one line, and stays as it was."""

import json
import sqlite3
from contextlib import closing

import pytest

from fireside.chat.store import backups
from tests.faults.stored import PAGE_BYTES, damage_a_page, fill, titles
from tests.support.client import ENDLESS, Chat, Tab
from tests.support.history import export
from tests.support.server import Server, run, wait_for


def sql(script):
    def harm(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)

    return harm


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (damage_a_page, "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[: -3 * PAGE_BYTES]), "is damaged"),
        (lambda path: path.write_bytes(b"x" * 100 + path.read_bytes()[100:]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (sql("PRAGMA user_version = 999"), "newer Fireside"),
        (sql("PRAGMA application_id = 0"), "another program's"),
    ],
    ids=["a page", "cut short", "its header", "emptied", "newer", "foreign"],
)
def test_a_bad_database_is_left_alone_until_a_backup_replaces_it(tmp_path, tiny, harm, words):
    folder = fill(tmp_path)
    whole = titles(backups.make(folder, "manual"))
    harm(folder.database)
    before = folder.database.read_bytes()
    assert words in Server(tmp_path, tiny).refusal()
    assert folder.database.read_bytes() == before
    assert run("restore", "--sessions-dir", tmp_path).returncode == 0
    assert titles(folder.database) == whole
    assert [path.read_bytes() for path in folder.backups.glob("replaced-*")] == [before]


def lock_the_folder(disk):
    for path in (disk.seen, *disk.seen.iterdir()):
        path.chmod(0o500)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda disk: disk.make_read_only(), "Read-only file system"),
        (lock_the_folder, "Permission denied"),
        (lambda disk: (disk.seen / "fireside.db").chmod(0o400), "is read-only"),
        (lambda disk: disk.fill(), "is full"),
    ],
    ids=["mounted read-only", "not ours to write", "the file alone", "full"],
)
def test_a_folder_that_takes_no_writes_can_still_be_copied_out(tmp_path, tiny, disk, harm, words):
    source = fill(tmp_path / "source").database
    (disk.seen / source.name).write_bytes(source.read_bytes())
    harm(disk)
    assert words in Server(disk.path, tiny, prefix=disk.prefix).refusal()
    exported = run("export", "--sessions-dir", disk.path, prefix=disk.prefix)
    assert len(json.loads(exported.stdout)["conversations"]) == 10
    run("backup", "--output", tmp_path / "copy.db", "--sessions-dir", disk.path, prefix=disk.prefix)
    assert titles(tmp_path / "copy.db") == titles(source)
    assert (disk.seen / source.name).read_bytes() == source.read_bytes()


def test_a_disk_that_fills_while_serving_is_reported_and_loses_nothing(tiny, disk):
    with Server(disk.path, tiny, "--threads", "1", prefix=disk.prefix) as server:
        chat, other = Chat(server, sampling=ENDLESS), Chat(server)
        with Tab(server, chat) as tab:
            id = chat.send("Go on")
            wait_for(lambda: tab.text(id))
            disk.fill()
            said = []
            while (answer := server.api.call("POST", f"{other.path}/messages", message(len(said)))).ok:
                said.append(answer.json()["id"])  # into room that the log had already
            shown = tab.ended(id)
        assert (answer.status_code, shown["status"]) == (507, "failed")
        assert "is full" in answer.json()["error"]["message"]
        assert "is full" in shown["error"]
        assert server.api.call("POST", "/import", data=export([50])).status_code == 507
        assert "too full" in run("backup", "--sessions-dir", disk.path, prefix=disk.prefix).stderr
        assert [each["id"] for each in other.messages()] == said

        disk.empty()
        assert chat.ended(id)["content"] == shown["content"]
        assert other.ask("Still there?")["status"] == "length"
        assert run("backup", "--sessions-dir", disk.path, prefix=disk.prefix).returncode == 0  # which checks it whole
        disk.fill()
        assert server.stop() == 0
        assert "Traceback" not in server.output()


def message(number):
    return {"id": f"m{number}", "content": "More"}
