import random
import time

import pytest
from msgspec.structs import replace

from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER, Attachment, Draft, Message, Settings
from fireside.chat.roleplay.cast import LoadedScene
from fireside.chat.store import conversations, erasure, messages, tree
from fireside.chat.store.search import search


def start(db, id="c", title="", person=OWNER):
    conversations.create(db, person, id, "chat", title, Settings())


def add(db, id, content=None, *, beside=None, conversation="c", **fields):
    message = Message(id=id, role="user", content=content or id, created=time.time(), **fields)
    return tree.add(db, conversation, message, beside=beside and messages.get(db, conversation, beside))


def shown(db):
    return "".join(each.id for each in messages.path(db, "c", conversations.state(db, "c").leaf) if not each.deleted)


def test_selecting_returns_to_where_a_branch_was_left(database):
    with database.write() as db:
        start(db)
    for id, beside in [("a", None), ("b", None), ("c", None), ("d", "c"), ("e", "b")]:
        with database.write() as db:
            add(db, id, beside=beside)
    for id, path in [("b", "abd"), ("c", "abc"), ("e", "ae"), ("b", "abc"), ("a", "abc")]:
        with database.write() as db:
            tree.select(db, "c", id)
            assert shown(db) == path


def test_deleting_keeps_what_follows_and_can_be_undone(database):
    with database.write() as db:
        start(db)
        for id, beside in [("a", None), ("x", None), ("b", "x"), ("c", None)]:
            add(db, id, beside=beside)
        tree.set_deleted(db, "c", "b", True)
        assert shown(db) == "ac"
        tree.set_deleted(db, "c", "c", True)
        assert (shown(db), messages.page(db, "c", "x")[-1].siblings) == ("ax", ("x",))
        tree.set_deleted(db, "c", "b", False)
        assert (shown(db), messages.page(db, "c", "b")[-1].siblings) == ("ab", ("x", "b"))


def test_a_copy_kept_by_sequence_number_matches_the_tree_after_any_changes(database):
    chance, ids, copy, seq = random.Random(0), [], {}, 0
    with database.write() as db:
        start(db)
    for number in range(300):
        with database.write() as db:
            action = chance.random() if ids else 0
            if action < 0.35:
                ids.append(add(db, f"m{number}", beside=chance.choice([None, *ids[-3:]])).id)
            elif action < 0.5:
                tree.select(db, "c", chance.choice(ids))
            else:
                tree.set_deleted(db, "c", chance.choice(ids[-8:]), action < 0.9)
            copy |= {message.id: message for message in messages.changed_since(db, "c", seq, 1000)}
            state = conversations.state(db, "c")
            seq, everything = state.seq, messages.with_siblings(db, "c", messages.everything(db, "c"))
        assert copy == {message.id: message for message in everything}
        if state.leaf:
            assert not copy[state.leaf].deleted
            assert all(message.deleted for message in everything if message.parent == state.leaf)
        else:
            assert all(message.deleted for message in everything)


def test_a_failed_transaction_stores_and_announces_nothing(database, listeners):
    heard = []
    listeners.append(lambda *change: heard.append(change))

    def fail_halfway():
        with database.write() as db:
            start(db)
            raise KeyError

    with pytest.raises(KeyError):
        fail_halfway()
    with database.write() as db:
        assert conversations.owner_of(db, "c") is None
        start(db, "d")
    assert heard == [("d", [OWNER])]


def test_the_file_is_durable(database):
    with database.write() as db:
        assert (db.one("PRAGMA journal_mode"), db.one("PRAGMA synchronous")) == ("wal", 2)


@pytest.fixture
def find(database):
    with database.write() as db:
        start(db, title="Crème recipes")
        add(db, "latin", "Filler words go here. " * 5 + "The CAFÉ serves crème brûlée. " + "More filler. " * 20)
        add(db, "cjk", "我们明天去北京看长城，然后用Python写代码。")
        add(db, "kana", "東京タワーへ行きます")
        add(db, "hindi", "मुझे हिन्दी पसंद है")
        add(db, "accents", "Straße… Łódź Đà Nẵng İstanbul ΕΛΛΗΝΙΚΌΣ καφές ёлка cre\u0300pe ｶﾞｲﾄﾞ ＡＢＣ")
        add(db, "syntax", 'He said "NEAR OR not" <b>x</b> to user_name')
        add(db, "file", "See this", attachments=(Attachment("budget.csv", "1,2"),))

    def find(query):
        return {hit.message: hit.snippet for hit in search(database, OWNER, query, 0, 30)}

    return find


@pytest.mark.parametrize(
    ("query", "message", "marked"),
    [
        ("cafe", "latin", ["CAFÉ"]),
        ("serves brul", "latin", ["serves", "brûl"]),
        ("北京", "cjk", ["北京"]),
        ("城", "cjk", ["城"]),
        ("python", "cjk", ["Python"]),
        ("タワー", "kana", ["タワー"]),
        ("हिन्दी", "hindi", ["हिन्दी"]),
        ('"NEAR OR', "syntax", ["NEAR", "OR"]),
        ("user_name", "syntax", ["user_name"]),
        ("budget.csv", "file", ["budget.csv"]),
        ("lodz", "accents", ["Łódź"]),
        ("ŁÓDŹ strasse", "accents", ["Straße", "Łódź"]),
        ("da nang istanbul", "accents", ["Đà", "Nẵng", "İstanbul"]),
        ("ελληνικος καφες", "accents", ["ΕΛΛΗΝΙΚΌΣ", "καφές"]),
        ("елка", "accents", ["ёлка"]),
        ("crêpe", "accents", ["cre\u0300pe"]),
        ("ガイド abc", "accents", ["ｶﾞｲﾄﾞ", "ＡＢＣ"]),
        ("ﾀﾜｰ", "kana", ["タワー"]),
        ("recipes", None, ["recipes"]),
    ],
)
def test_search_finds_and_marks(find, query, message, marked):
    assert {id: snippet[1::2] for id, snippet in find(query).items()} == {message: marked}


@pytest.mark.parametrize(
    "query", ["", "*", '"', "京北", "背景", "cafe OR nothing", "text:cafe", "(", "\0", "cafe -absent"]
)
def test_a_query_is_text_and_never_syntax(find, query):
    assert find(query) == {}


def test_a_snippet_is_cut_around_the_match(find):
    before, match, after = find("cafe")["latin"]
    assert (before[0], before[-5:], match, after[-1]) == ("…", " The ", "CAFÉ", "…")
    assert len(before + after) < 200


@pytest.mark.parametrize("shift", range(8))
def test_a_snippet_ends_with_a_whole_word(database, find, shift):
    with database.write() as db:
        add(db, "long", f"Tinder {'x' * shift} " + "kindles " * 40)
    assert find("tinder")["long"][-1].endswith(" kindles…")


def test_pages_of_hits_hold_each_once_and_many_titles_do_not_bury_the_messages(database):
    with database.write() as db:
        for number in range(40):
            start(db, f"c{number}", "Ember")
            add(db, "m", "ember", conversation=f"c{number}")
    pages = [search(database, OWNER, "ember", offset, 30) for offset in (0, 30, 60)]
    assert len({(hit.conversation.id, hit.message) for page in pages for hit in page}) == sum(map(len, pages)) == 80
    assert [hit.source for hit in pages[0]] == ["title"] * 10 + ["message"] * 20


def test_a_notepad_is_found_by_its_present_text(database, find):
    for text in ("Once in Kraków", "Filler. " * 5000 + "Twice in Gdańsk"):
        with database.write() as db:
            conversations.create(db, OWNER, "pad", "notepad", "", Settings())
            conversations.save_draft(db, OWNER, "pad", Draft(text))
            conversations.save_draft(db, OWNER, "c", Draft("Unsent, in Gdańsk"))
        assert bool(find("krakow")) == ("Once" in text)
    (hit,) = search(database, OWNER, "gdansk", 0, 30)
    assert (hit.conversation.id, hit.source, hit.snippet[0][0], hit.snippet[1]) == ("pad", "notepad", "…", "Gdańsk")


def test_a_chat_that_gets_a_deleted_notepads_key_keeps_its_draft_out_of_the_index(database):
    with database.write() as db:
        conversations.create(db, OWNER, "pad", "notepad", "", Settings())
        conversations.save_draft(db, OWNER, "pad", Draft("Not searched yet"))
        conversations.delete(db, "pad")
        start(db)
        conversations.save_draft(db, OWNER, "c", Draft("0xqunsent"))
    assert search(database, OWNER, "0xqunsent", 0, 30) == []
    with database.write() as db:
        conversations.delete(db, "c")
    erasure.erase(database, yields=False)
    assert b"0xqunsent" not in database.path.read_bytes()


def test_search_follows_changes_and_leaves_out_what_is_not_yours(database, find):
    with database.write() as db:
        db.execute("INSERT INTO people (id, name, plain_name) VALUES ('guest', 'Guest', 'guest')")
        start(db, "theirs", "cafe", person="guest")
        add(db, "theirs", "cafe", conversation="theirs")
        tree.set_deleted(db, "c", "latin", True)
        add(db, "open", "unfinished cafe", status="writing")
    assert find("cafe") == {}
    with database.write() as db:
        messages.interrupt_all(db)
    assert list(find("cafe")) == ["open"]
    with database.write() as db:
        conversations.change(db, "c", trashed=True)
    assert find("cafe") == {}
    with database.write() as db:
        conversations.delete(db, "c")
    erasure.erase(database, yields=False)
    with database.read() as db:
        assert db.one("SELECT count(*) FROM message_words WHERE message_words MATCH 'cafe OR 北'") == 1


def test_the_index_finds_exactly_the_finished_messages_after_any_changes(database):
    chance, words = random.Random(0), ["ash", "birch", "cedar", "elm"]
    for number in range(150):
        with database.write() as db:
            for step in range(chance.randint(1, 6)):  # a key can come, change, go and come again before it is indexed
                start(db, id := chance.choice("cd"))
                fields = {"content": chance.choice(words), "status": chance.choice(["writing", "done"])}
                action, stored = chance.random(), messages.everything(db, id)
                if action < 0.4 or not stored:
                    add(db, f"m{number}-{step}", conversation=id, **fields)
                elif action < 0.9:
                    messages.save_reply(db, id, replace(chance.choice(stored), **fields), announce=True)
                else:
                    conversations.delete(db, id)
        if chance.random() < 0.1:
            erasure.erase(database, yields=False)
        living = "WHERE rowid IN (SELECT key FROM messages)" if erasure.is_pending(database) else ""
        with database.read() as db:
            for word in words:
                finished = db.column(
                    "SELECT key FROM messages WHERE content = ? AND status = 'done' ORDER BY key", word
                )
                assert db.column(f"SELECT rowid FROM message_words(?) {living} ORDER BY rowid", word) == finished


def test_a_scene_that_is_deleted_while_its_prompt_is_made_is_not_found(database):
    with database.write() as db:
        start(db)
        state = conversations.state(db, "c")
        conversations.delete(db, "c")
        with pytest.raises(NotFoundError):
            LoadedScene.load(db, state)
