"""Large jobs take many short transactions, and are still all or nothing to whoever looks between two of them."""

import json
import threading
from contextlib import closing, contextmanager
from itertools import groupby, pairwise

import pytest

from fireside.chat.commands import Fork
from fireside.chat.conversations.forking import make_fork
from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER, Message
from fireside.chat.store import backups, bulk, conversations, erasure, file, messages, people, trash, tree, unfinished
from fireside.chat.store.database import Database
from fireside.chat.store.search import search
from fireside.chat.transfer.importing import import_file
from tests.faults.stored import column
from tests.support.history import export, exported
from tests.support.server import wait_for

DUE = f"{unfinished.CONVERSATIONS} UNION SELECT 1 FROM pending_erasure"
PART = 10  # messages, at the most


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(bulk, "PART_SIZE", PART * bulk.MESSAGE_SIZE)
    monkeypatch.setattr(bulk, "CONVERSATION_SIZE", bulk.MESSAGE_SIZE)


def story(length):
    """Every seventh message is deleted, and every fifth was missed by someone."""
    said = [
        {"id": f"m{n}", "parent": f"m{n - 1}" if n else None, "role": "user", "content": f"xq{n} said", "created": n}
        | {"deleted": n % 7 == 3, "audience": {"absent": [f"c{n}"] * (n % 5 == 0)}}
        for n in range(length)
    ]
    chat = {"id": "c", "title": "Said", "created": 1, "updated": 1, "messages": said, "leaf": said[-1]["id"]}
    return json.dumps({"format": "fireside", "version": 1, "conversations": [chat]}).encode()


def seen(database):
    """All that its owner can learn."""
    with database.read() as db:
        listed = [conversations.get(db, OWNER, each.id) for each in conversations.listed(db, OWNER, trashed=False)]
        changes = [messages.changed_since(db, each.id, 0, 1000) for each in listed]
        tips = [tree.leaf_through(db, each.id, None) for each in listed]
        in_trash = trash.count_messages(db, OWNER)
    return listed, changes, tips, in_trash, search(database, OWNER, "said", 0, 1000), exported(database).data


def count_rows(database):
    with database.read() as db:
        return db.one("SELECT count(*) FROM messages")


def after_each_commit(database, look):
    write = database.write

    @contextmanager
    def watched():
        with write() as db:
            yield db
        look()

    database.write = watched


JOBS = {
    "import": (0, lambda database: import_file(database, OWNER, "a.json", story(61))),
    "import again": (9, lambda database: import_file(database, OWNER, "a.json", story(61))),
    "fork": (61, lambda database: make_fork(database, OWNER, "c", Fork(id="f", message="m60"))),
    "delete": (61, lambda database: bulk.delete(database, "c")),
}


@pytest.mark.parametrize("job", JOBS)
def test_between_its_transactions_and_after_a_kill_at_any_it_is_all_or_nothing(database, tmp_path, job):
    length, work = JOBS[job]
    if length:
        import_file(database, OWNER, "a.json", story(length))
    views, rows, killed = [seen(database)], [count_rows(database)], []

    def look():
        views.append(seen(database))
        rows.append(count_rows(database))
        killed.append(tmp_path / str(len(rows)))
        killed[-1].mkdir()
        with closing(file.connect(database.path, "mode=ro")) as db:
            db.execute("VACUUM INTO ?", (str(killed[-1] / "fireside.db"),))

    after_each_commit(database, look)
    work(database)
    assert len([view for view, _ in groupby(views)]) == 2
    steps = [abs(after - before) for before, after in pairwise(rows)]
    assert max(steps) <= PART < 50 < sum(steps)
    for folder, view in list(zip(killed, views[1:], strict=True))[1::3]:
        whole = rows[0] if view == views[0] else rows[-1]
        with closing(Database(folder)) as reopened:
            with closing(file.connect(backups.make(reopened.folder, "manual"), "mode=ro")) as backup:
                assert backup.one("SELECT count(*) FROM messages") == whole
            with closing(erasure.Eraser(reopened)):
                wait_for(lambda: not column(reopened.path, DUE))
            assert count_rows(reopened) == whole
            assert seen(reopened) == view
            held = b"".join(path.read_bytes() for path in folder.glob("fireside.db*"))
            assert (b"xq20 " in held) == (whole > 20)


@pytest.mark.parametrize("job", ["import", "import again", "fork"])
def test_no_leaf_dangles_while_a_job_that_was_cut_short_is_discarded(database, job):
    length, work = JOBS[job]
    if length:
        import_file(database, OWNER, "a.json", story(length))
    sql = "SELECT id FROM conversations c WHERE leaf NOT IN (SELECT id FROM messages WHERE conversation = c.id)"
    dangling = []

    def look():
        dangling.append(column(database.path, f"{sql} AND leaf NOTNULL"))
        if len(dangling) == 4:
            raise KeyboardInterrupt

    after_each_commit(database, look)
    with pytest.raises(KeyboardInterrupt):
        work(database)
    assert len(dangling) > 5
    assert not any(dangling)


def test_in_parts_a_conversation_comes_out_as_it_does_at_once(database, tmp_path, monkeypatch):
    def tree_after_both_imports(database):
        for length in (11, 60):  # both end with a deleted message
            import_file(database, OWNER, "a.json", story(length))
        with database.read() as db:
            rows = db.execute("SELECT id, parent, depth, pruned FROM messages ORDER BY key")
            return list(map(tuple, rows)), conversations.state(db, "c").leaf

    in_parts, leaf = tree_after_both_imports(database)
    assert ([id for id, *_, pruned in in_parts if pruned], leaf) == (["m59"], "m58")
    monkeypatch.setattr(bulk, "PART_SIZE", 10**9)
    (tmp_path / "other").mkdir()
    with closing(Database(tmp_path / "other")) as other:
        assert tree_after_both_imports(other) == (in_parts, leaf)


def test_what_is_said_during_a_second_import_stays_if_that_fails(database):
    import_file(database, OWNER, "a.json", story(9))

    def interrupt():
        if count_rows(database) > 30:
            del database.write
            with database.write() as db:
                tree.add(db, "c", Message(id="new", role="user", content="Meanwhile", created=99))
            raise KeyboardInterrupt

    after_each_commit(database, interrupt)
    with pytest.raises(KeyboardInterrupt):
        import_file(database, OWNER, "a.json", story(61))
    with database.read() as db:
        assert (messages.page(db, "c", "new")[-1].siblings, count_rows(database)) == (("new",), 10)


def test_a_fork_whose_source_is_deleted_meanwhile_leaves_nothing(database):
    import_file(database, OWNER, "a.json", story(61))

    def delete_source():
        if count_rows(database) > 80:
            del database.write
            bulk.delete(database, "c")

    after_each_commit(database, delete_source)
    with pytest.raises(NotFoundError):
        make_fork(database, OWNER, "c", Fork(id="f", message="m60"))
    assert (count_rows(database), stored(database)) == (0, [])


def test_the_same_file_twice_at_once_comes_once_and_the_eraser_leaves_it_alone(database):
    reports = []
    second = threading.Thread(target=lambda: reports.append(import_file(database, OWNER, "a.json", story(61))))

    def meanwhile():
        if count_rows(database) > 20:
            del database.write
            second.start()
            bulk.discard_abandoned(database)

    after_each_commit(database, meanwhile)
    assert len(import_file(database, OWNER, "a.json", story(61)).imported) == 1
    second.join()
    assert (reports[0].duplicates, count_rows(database)) == (1, 61)


def test_a_waiting_writer_goes_before_the_next_part(database):
    order = []

    def write(name):
        with database.write():
            order.append(name)

    other = threading.Thread(target=write, args=["other"])
    with database.write():
        other.start()
        wait_for(database._next_writer.locked)
    write("job")
    other.join()
    assert order == ["other", "job"]


def stored(database):
    with database.read() as db:
        return db.column("SELECT id FROM conversations ORDER BY key")


def set_trashed(database, trashed, *ids):
    with database.write() as db:
        for id in ids:
            conversations.change(db, id, trashed=trashed)


def test_many_conversations_come_and_go_a_few_whole_ones_at_a_time(database, listeners):
    counts = []  # a commit tells of each conversation in it, so they repeat
    listeners.append(lambda *_: counts.append(len(stored(database))))
    import_file(database, OWNER, "all.json", export([2, 2, 4, 1]))
    assert bulk.delete_owned(database, OWNER, only_trashed=False) == ["c3", "c2", "c1", "c0"]
    assert [count for count, _ in groupby(counts)] == [2, 3, 4, 3, 2, 0]


def test_emptying_the_trash_spares_what_enters_or_leaves_it_meanwhile_and_what_is_anothers(database, listeners):
    with database.write() as db:
        people.save(db, people.Person("guest", "Guest"), "hash")
    import_file(database, "guest", "theirs.json", export([1], "theirs"))
    import_file(database, OWNER, "mine.json", export([1, 1, 1, 5]))
    set_trashed(database, True, "theirs0", "c0", "c1", "c3")

    def between_the_parts(conversation, _):
        if conversation == "c3":
            set_trashed(database, False, "c1")
            set_trashed(database, True, "c2")

    listeners.append(between_the_parts)
    assert bulk.delete_owned(database, OWNER, only_trashed=True) == ["c3", "c0"]
    assert stored(database) == ["theirs0", "c1", "c2"]


def test_any_number_are_marked_forgotten_by_one_statement(database):
    import_file(database, OWNER, "all.json", export([1] * 20))
    *cleared, left = bulk.delete_owned(database, OWNER, only_trashed=False)
    statements = []
    with database.write() as db:
        db.set_trace_callback(statements.append)
        conversations.mark_forgotten(db, cleared)
        assert len(statements) == 1
        assert conversations.forgotten(db) == [left]
