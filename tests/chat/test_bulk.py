from itertools import groupby

from fireside.chat.records import OWNER
from fireside.chat.store import bulk, conversations, people
from fireside.chat.transfer.importing import import_file
from tests.support.history import export

HALF = bulk.MESSAGES_PER_COMMIT // 2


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
    import_file(database, OWNER, "all.json", export([HALF, HALF, 3 * HALF, 1]))
    assert bulk.delete_owned(database, OWNER, only_trashed=False) == ["c3", "c2", "c1", "c0"]
    assert [count for count, _ in groupby(counts)] == [2, 3, 4, 2, 0]


def test_emptying_the_trash_spares_what_enters_or_leaves_it_meanwhile_and_what_is_anothers(database, listeners):
    with database.write() as db:
        people.save(db, people.Person("guest", "Guest"), "hash")
    import_file(database, "guest", "theirs.json", export([1], "theirs"))
    import_file(database, OWNER, "mine.json", export([1, 1, 1, 2 * HALF]))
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
