"""What is deleted for good is in no byte of the data folder, but for its backups."""

import random
import shutil
import threading
from contextlib import closing, suppress

import pytest
from msgspec.structs import replace

from fireside.chat.errors import StorageError
from fireside.chat.records import OWNER, Message, Settings
from fireside.chat.store import backups, conversations, erasure, file, indexing, messages, rewriting, tree
from fireside.chat.store.database import Database
from fireside.chat.store.search import search
from fireside.chat.store.transaction import Transaction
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


def test_a_long_read_puts_it_off_until_later_or_the_next_start(tmp_path):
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
        backup = backups.make(database.folder, "manual")
        assert (word in stored(tmp_path), word in backup.read_bytes()) == (True, False)
    with closing(Database(tmp_path)) as database, closing(erasure.Eraser(database)):
        wait_for(lambda: not erasure.is_pending(database))
        assert word not in stored(tmp_path)


@pytest.fixture
def due(database, monkeypatch):
    """Three conversations, of which the first has just been deleted."""
    monkeypatch.setattr(rewriting, "PAGES_PER_STEP", 16)
    import_file(database, OWNER, "all.json", export([1, 1, 500]))
    with database.write() as db:
        for number in range(2):
            conversations.change(db, f"c{number}", title=f"{number}xq")
        conversations.delete(db, "c0")
    return database


def once_before(monkeypatch, module, name, act):
    original = getattr(module, name)

    def replacement(*arguments):
        monkeypatch.setattr(module, name, original)
        act()
        return original(*arguments)

    monkeypatch.setattr(module, name, replacement)


def retitle(database, title="Written"):
    with database.write() as db:
        conversations.change(db, "c2", title=title)


def check_erased_and_retitled(database):
    erasure.erase(database, yields=True)
    assert (b"0xq" in stored(database.folder.path), erasure.is_pending(database)) == (False, False)
    assert [hit.conversation.title for hit in search(database, OWNER, "written", 0, 9)] == ["Written"]
    assert file.inspect(database.path, "integrity_check")


@pytest.mark.parametrize(("module", "step"), [(file, "empty_log"), (backups, "flush")])
def test_a_writer_that_comes_while_pages_are_copied_out_or_back_goes_first(due, monkeypatch, module, step):
    writer = threading.Thread(target=retitle, args=[due])
    once_before(monkeypatch, module, step, lambda: (writer.start(), wait_for(lambda: due.has_waiting_writers)))
    with pytest.raises(file.RetryError):
        erasure.erase(due, yields=True)
    writer.join()
    check_erased_and_retitled(due)


@pytest.mark.parametrize("pages_per_step", [16, 10**6])
def test_a_change_made_after_the_copy_is_never_overwritten_by_it(due, monkeypatch, pages_per_step):
    """Not even another program's, which commits while the write-back waits for its lock."""
    monkeypatch.setattr(rewriting, "PAGES_PER_STEP", pages_per_step)
    with closing(file.connect(due.path, "mode=rw")) as other:
        commit = threading.Timer(0.2, other.commit)

        def rewrite():
            with rewriting.replaced_by_copy(due, 100, yields=True):
                other.execute("BEGIN IMMEDIATE")
                other.execute("UPDATE conversations SET title = 'Written', search_title = 'Written' WHERE id = 'c2'")
                commit.start()

        with pytest.raises(file.RetryError):
            rewrite()
        commit.join()
    check_erased_and_retitled(due)


def test_a_change_ends_the_work_on_the_copy(due):
    def rewrite():
        with rewriting.replaced_by_copy(due, 100, yields=True) as copy:
            retitle(due)
            for _ in range(100):
                indexing.rebuild(copy)
            pytest.fail("It went on")

    with pytest.raises(file.RetryError):
        rewrite()
    check_erased_and_retitled(due)


def test_a_deletion_beside_the_checkpoint_is_still_due_after_it(due, monkeypatch):
    def delete():
        with due.write() as db:
            conversations.delete(db, "c1")
        assert b"0xq" in due.path.read_bytes()  # so its commit has not had to make the checkpoint

    with due.exclusive() as db:
        db.execute("PRAGMA wal_autocheckpoint = 10")
    once_before(monkeypatch, rewriting, "_checkpoint", delete)
    erasure.erase(due, yields=True)
    assert (b"0xq" in stored(due.folder.path), erasure.is_pending(due)) == (False, True)
    erasure.erase(due, yields=True)
    assert (b"1xq" in stored(due.folder.path), erasure.is_pending(due)) == (False, False)
    with due.exclusive() as db:
        assert db.one("PRAGMA wal_autocheckpoint") == 10


def test_a_read_that_outlasts_the_rewrite_leaves_only_the_checkpoint_to_do(due, monkeypatch):
    with due.read() as reading:
        once_before(monkeypatch, indexing, "rebuild", lambda: conversations.state(reading, "c2"))
        with pytest.raises(file.RetryError):
            erasure.erase(due, yields=True)
        assert (b"0xq" in stored(due.folder.path), erasure.is_pending(due)) == (True, True)
    retitle(due)
    monkeypatch.delattr(rewriting, "replaced_by_copy")
    check_erased_and_retitled(due)


@pytest.mark.parametrize(("module", "step"), [(indexing, "rebuild"), (backups, "flush"), (Database, "read")])
def test_a_stop_at_any_step_leaves_one_whole_file_and_the_erasure_due(due, monkeypatch, tmp_path, module, step):
    stop = threading.Thread(target=due.close)

    def arm():
        once_before(monkeypatch, module, step, lambda: (stop.start(), wait_for(lambda: due.is_stopping)))

    retitle(due)
    once_before(monkeypatch, file, "empty_log", arm)
    with suppress(file.RetryError):
        erasure.erase(due, yields=False)
    stop.join()
    assert [path.name for path in tmp_path.glob("fireside.db*")] == ["fireside.db"]
    with closing(Database(tmp_path)) as reopened:
        assert erasure.is_pending(reopened) or b"0xq" not in stored(tmp_path)
        check_erased_and_retitled(reopened)


def test_the_log_cannot_start_anew_while_the_second_connection_checkpoints(due, monkeypatch):
    """That is what SQLite's WAL-reset bug needs. The log's header has a number that each new start raises."""
    headers, execute = [], Transaction.execute

    def commit_after_checkpoint(db, sql, *values):
        rows = execute(db, sql, *values)
        if "PASSIVE" in sql and not headers:
            for title in ("First", "Written"):
                headers.append(file.beside(due.path, "-wal").read_bytes()[:32])
                retitle(due, title)
        return rows

    monkeypatch.setattr(Transaction, "execute", commit_after_checkpoint)
    check_erased_and_retitled(due)
    assert headers[0] == headers[1]


def test_a_full_temporary_folder_is_named_as_the_cause(due):
    def rewrite():
        with rewriting.replaced_by_copy(due, 100, yields=True) as copy:
            copy.run(["PRAGMA max_page_count = 1", "CREATE TABLE more AS SELECT zeroblob(1e7)"])

    with pytest.raises(StorageError, match="MB free in the temporary folder"):
        rewrite()
    retitle(due)
    check_erased_and_retitled(due)


def test_damage_that_the_copy_shows_stops_all_changes(due):
    with due.exclusive() as db:
        file.empty_log(db, 100)
        page, size = db.one("SELECT rootpage FROM sqlite_schema WHERE name = 'messages'"), db.one("PRAGMA page_size")
        with due.path.open("r+b") as spoiled:
            spoiled.seek((page - 1) * size)
            spoiled.write(bytes(size))
        db.execute("PRAGMA shrink_memory")
    with pytest.raises(file.DamagedError):
        erasure.erase(due, yields=True)
    with pytest.raises(file.DamagedError):
        retitle(due)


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
