"""What is deleted for good is in no byte of the data folder, but for its backups."""

import random
import shutil
import threading
from contextlib import closing

import pytest
from msgspec.structs import replace

from fireside.chat.records import OWNER, Message, Settings
from fireside.chat.store import backups, conversations, erasure, file, indexing, messages, tree
from fireside.chat.store.database import Database
from fireside.chat.store.search import search
from fireside.chat.transfer.importing import import_file
from tests.faults.formats.make import HERE
from tests.support.client import Chat
from tests.support.history import export
from tests.support.people import House
from tests.support.server import wait_for


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.glob("fireside.db*"))


def test_no_word_stays_in_the_index_the_log_or_a_page_that_once_held_it(database, tmp_path):
    """Rows that grow are moved between pages, which leaves copies that `secure_delete` misses."""
    chance, said = random.Random(0), []
    with database.write() as db:
        for number in range(6):
            conversations.create(db, OWNER, f"c{number}", "chat", f"{number}xqtitle", Settings())
    for _ in range(10):
        with database.write() as db:
            for _ in range(100):
                number = chance.randrange(6)
                message = Message(id=f"m{len(said)}", role="user", content=f"{number}xqword " * 5, created=0)
                said.append((f"c{number}", tree.add(db, f"c{number}", message)))
                id, message = chance.choice(said)
                messages.save_reply(db, id, replace(message, content=message.content * 5), announce=True)
    for number in range(5):
        with database.write() as db:
            conversations.delete(db, f"c{number}")
        assert erasure.is_pending(database)
        erasure.erase(database, yields=False)
        assert (f"{number}xq".encode() in stored(tmp_path), erasure.is_pending(database)) == (False, False)
    assert {hit.conversation.id for hit in search(database, OWNER, "5xqword", 0, 30)} == {"c5"}


def test_the_index_can_be_rebuilt_any_number_of_times(database):
    """FTS5's `optimize` fails this on SQLite 3.40."""
    import_file(database, OWNER, "all.json", export([10]))
    with database.write() as db:
        for number in range(1100):
            conversations.change(db, "c0", title=f"Title{number}")
            db.execute("UPDATE messages SET content = ? WHERE id = 'm1'", (f"word{number}",))
            indexing.index_messages(db)
            indexing.rebuild(db)
    assert [len(search(database, OWNER, word, 0, 30)) for word in ("word1099", "title1099", "word1098")] == [1, 1, 0]


def test_a_long_read_or_a_waiting_writer_puts_it_off_until_later_or_the_next_start(tmp_path):
    with closing(Database(tmp_path)) as database:
        import_file(database, OWNER, "all.json", export([1, 500]))
        with database.write() as db:
            conversations.change(db, "c0", title="0xq")
        with database.read() as reading:
            word = conversations.state(reading, "c0").title.encode()
            with database.write() as db:
                conversations.delete(db, "c0")
            with pytest.raises(file.RetryError):
                erasure.erase(database, yields=False)

        def write():
            with database.write() as db:
                conversations.change(db, "c1", title="Written")

        def count_for_ever():
            with database.exclusive(yields=True) as db:
                writer.start()
                db.one("WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n")

        writer = threading.Thread(target=write)
        with pytest.raises(file.RetryError):
            count_for_ever()
        writer.join()
        backup = backups.make(database.folder, "manual")
        assert (word in stored(tmp_path), word in backup.read_bytes()) == (True, False)
    with closing(Database(tmp_path)) as database, closing(erasure.Eraser(database)):
        wait_for(lambda: not erasure.is_pending(database))
        assert word not in stored(tmp_path)


def test_one_that_is_put_off_still_returns_its_memory(database, monkeypatch):
    returned = threading.Event()
    monkeypatch.setattr(erasure, "return_freed_memory", returned.set)
    import_file(database, OWNER, "all.json", export([1]))
    with database.read() as reading:
        conversations.state(reading, "c0")
        with database.write() as db:
            conversations.delete(db, "c0")
        with closing(erasure.Eraser(database)):
            assert returned.wait(60)
        assert erasure.is_pending(database)


def test_what_format_1_left_behind_goes_and_its_text_is_found_as_new_text_is(tmp_path):
    shutil.copy(HERE / "1.db", tmp_path / "fireside.db")
    with closing(file.connect(tmp_path / "fireside.db", "mode=rw")) as db:
        db.execute("CREATE TEMP TABLE pending_erasure (due)")  # which today's indexing reads
        for text in ("0xqword", "Łódź"):
            db.execute("UPDATE messages SET content = ? WHERE hidden", (text,))
            indexing.index_messages(db)
    assert b"0xqword" in stored(tmp_path)
    with closing(Database(tmp_path)) as database, closing(erasure.Eraser(database)):
        wait_for(lambda: not erasure.is_pending(database))
        assert b"0xqword" not in stored(tmp_path)
        assert [hit.source for word in ("lodz", "upon") for hit in search(database, OWNER, word, 0, 9)] == [
            "message",
            "notepad",
        ]


def test_every_way_of_deleting_erases_the_text_and_its_cached_pages(tmp_path, tiny):
    def pages():
        return {path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()}

    def chat_of(person, word):
        """One whose prompt has reached the disk."""
        before = pages()
        chat = Chat(person)
        chat.ask(f"{word} " * 12)
        return chat, wait_for(lambda: pages() - before)

    def check(word, delete, cached=frozenset()):
        assert word.encode() in stored(tmp_path)
        delete()
        wait_for(lambda: word.encode() not in stored(tmp_path) and not cached & pages())

    with House(tmp_path, tiny, "--threads", "1") as house:
        api = house.owner.api
        chat, cached = chat_of(house.owner, "0xq")
        check("0xq", lambda: api.delete(chat.path), cached)

        _, cached = chat_of(house.ann, "1xq")
        check("1xq", lambda: api.delete(f"/people/{house.ann.id}"), cached)

        chat, cached = chat_of(house.owner, "2xq")
        first, reply = chat.messages()
        api.patch(f"{chat.path}/messages/{first['id']}", {"deleted": True})
        assert [each.api.get("/trash")["deleted_messages"] for each in (house.owner, house.ben)] == [1, 0]
        house.ben.api.delete("/trash")
        check("2xq", lambda: api.delete("/trash"), cached)
        assert (chat.contents(), api.get("/trash")["deleted_messages"]) == (["", reply["content"]], 0)

        notepad = Chat(house.owner, kind="notepad")
        api.put(f"{notepad.path}/draft", {"content": "3xq"})
        assert api.get("/search", q="3xq")
        notepad.change(trashed=True)
        check("3xq", lambda: api.delete("/trash"))

        for path in ("/characters/bo", "/presets/warm"):
            api.put(path, {"name": "4xq"} | ({"settings": {}} if "presets" in path else {}))
            check("4xq", lambda path=path: api.delete(path))
        api.put("/scripts", {"scripts": [{"find": "4xq"}, {"find": "kept"}]})
        check("4xq", lambda: api.put("/scripts", {"scripts": [{"find": "kept"}]}))
