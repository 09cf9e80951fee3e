"""A temporary chat does what a chat does, and leaves nothing on disk."""

import os
from contextlib import closing, suppress

import pytest

from fireside.chat.conversations import temporary
from fireside.chat.errors import ConflictError, NotFoundError, StorageError
from fireside.chat.records import OWNER, Draft, Preset, Settings
from fireside.chat.store import backups, conversations, people, preferences
from fireside.chat.store import temporary as store
from fireside.chat.store.database import Database
from fireside.chat.store.folder import DataFolder
from fireside.engine.kv_cache.page_files import PageFiles
from tests.support.client import Chat, Tab, new_id
from tests.support.documents import handbook
from tests.support.people import House
from tests.support.server import wait_for
from tests.support.vision import blotches, file_of, write_seeing


def use_fully(chat, word, seed):
    """Returns bytes that only this has produced."""
    api, held = chat.api, {"conversation": chat.id}
    chat.configure(system_prompt=f"Be a {word}system.")
    picture = api.post("/attachments", params=held | {"name": f"{word}photo.png"}, data=file_of(blotches(48, 48, seed)))
    pdf = handbook({7: f"The {word}key is under the stairs."}, pages=12)
    document = api.post("/attachments", params=held | {"name": f"{word}file.pdf"}, data=pdf)
    reply = chat.ask(f"{word}question: is the {word}key under the stairs?", attachments=[picture, document])
    assert (reply["status"], reply["sources"][0]["place"]) == ("length", "Page 7")
    index = api.get(f"/documents/{document['document']}/index", **held)
    assert index["embedded"] == len(api.get(f"/documents/{document['document']}/passages", **held))
    assert chat.reply(replaces=reply["id"])["usage"]["cached_tokens"] > 300
    api.put(f"{chat.path}/draft", {"content": f"{word}draft"})
    shown = api.call("GET", f"/pictures/{picture['picture']['id']}", params=held)
    assert ("no-store" in shown.headers["Cache-Control"]) == chat.id.startswith("temporary-")
    assert ("Cookie" in shown.headers["Vary"]) != chat.id.startswith("temporary-")
    words = [word + each for each in ("system", "photo", "file", "key", "question", "draft")]
    return {each.encode() for each in (*words, chat.id, document["document"])} | {shown.content[100:132]}


def test_the_data_folder_has_no_byte_of_it_and_no_cache_page(tmp_path, embedding_model):
    def files(*folders):
        return [path for folder in folders for path in folder.rglob("*") if path.is_file()]

    def found(marks):
        everything = house.output().encode()
        for path in files(data, scratch):
            with suppress(FileNotFoundError):  # the daily backup is renamed
                everything += path.read_bytes()
        return {mark for mark in marks if mark in everything}

    data, scratch = tmp_path / "data", tmp_path / "scratch"
    scratch.mkdir()
    write_seeing(model := tmp_path / "seeing", "smolvlm")
    arguments = "--threads", 1, "--context", 1536, "--embedding-model", embedding_model
    with House(data, model, *arguments, environment=os.environ | {"TMPDIR": str(scratch)}) as house:
        chat, left_open = Chat(house.owner, temporary=True), Chat(house.owner, temporary=True)
        marks = use_fully(chat, "zqxgone", seed=1)
        left_open.ask("zqxgonequestion " * 10)
        backups.make(DataFolder(data), "manual")
        assert not found(marks)
        assert not files(data / "cache")
        house.owner.api.delete(chat.path)
        assert house.owner.api.call("GET", chat.path).status_code == 404
        assert not found(marks)

        ordinary = Chat(house.owner)  # shows that the search can find something
        kept = use_fully(ordinary, "zqxkept", seed=2)
        house.stop()  # which writes every page that may be written
        assert found(marks | kept) == kept
        written = files(data / "cache")
        assert [set(page.owners) for page, _ in PageFiles(data / "cache").scan()] == [{ordinary.id}] * len(written)
        assert written
        assert "Traceback" not in house.output()


def test_it_streams_to_its_owner_alone_and_is_in_no_list(house):
    chat = Chat(house.ann, temporary=True)
    with Tab(house.ann, chat) as tab, Tab(house.owner) as other:
        assert tab.ended(chat.send("zqxunlisted"))["status"] == "length"
        assert other.socket.call("watch", {"conversation": chat.id})["error"]["code"] == "not_found"
        for method, path in [
            ("GET", chat.path),
            ("DELETE", chat.path),
            ("POST", f"/attachments?conversation={chat.id}"),
        ]:
            assert house.owner.api.call(method, path).status_code == 404
        lists = [house.ann.api.get(path) for path in ("/conversations", "/export", "/search?q=zqxunlisted")]
        assert chat.id not in str([lists, tab.listings])
        assert "zqxunlisted" in str(house.ann.api.get("/export", conversation=chat.id))
        house.ann.api.delete(chat.path)
        wait_for(lambda: any(chat.id in each["removed"] for each in tab.listings))
    late = house.ann.api.call("POST", f"/attachments?conversation={chat.id}", data=file_of(blotches(8, 8)))
    assert late.status_code == 404


def test_what_would_outlast_it_is_refused(house):
    chat = Chat(house.ann, temporary=True)
    for method, path, body in [
        ("POST", "/forks", {"id": new_id(), "message": chat.add("Hello")}),
        ("PUT", f"/members/{house.ben.id}", {"access": "read"}),
        ("PATCH", "", {"pinned": True}),
        ("PATCH", "", {"trashed": True}),
    ]:
        assert house.ann.api.call(method, chat.path + path, body).json()["error"]["message"] == store.REFUSAL


def test_it_can_be_a_scene_with_the_stored_characters(house):
    house.ann.api.put(f"/characters/{(card := new_id())}", {"name": "Bo", "description": "A ferryman."})
    chat = Chat(house.ann, temporary=True)
    chat.change(scene={"cast": [{"character": card}]})
    assert chat.ask("Hello")["name"] == "Bo"
    assert "A ferryman." in chat.prompt()


def test_its_database_reads_the_stored_one_and_cannot_write_it(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 2**21)
    with closing(Database(tmp_path)) as stored:
        database = store.TemporaryDatabase(stored, lambda *_: None)
        with stored.write() as db:
            people.save(db, people.Person(OWNER, "Olive"), "!")
        with database.write() as db:
            conversations.create(db, OWNER, "a", "chat", "", Settings())
            assert conversations.members(db, "a")[0].name == "Olive"
        with pytest.raises(ConflictError), database.write() as db:
            preferences.save_preset(db, OWNER, Preset("a", "A", Settings()))
        with pytest.raises(StorageError, match="holds 2 MB"), database.write() as db:
            conversations.save_draft(db, OWNER, "a", Draft("x" * 2**21))
        database.close()
        with pytest.raises(NotFoundError), database.read():
            pass


def test_it_ends_once_left_for_long_or_for_too_many_others():
    watched, ended = set(), []
    chats = temporary.TemporaryChats(watched.__contains__, lambda _person, id, _parts: ended.append(id))
    theirs = chats.begin("ben", str)
    first, second, *_ = [chats.begin("ann", str) for _ in range(temporary.MAX_FOR_EACH)]
    assert (chats.use("ann", first), chats.use("ben", first)) == (first, None)
    chats.begin("ann", str)
    assert ended == [second]
    chats.end_all_of("ben")
    assert ended == [second, theirs]

    watched.add(first)
    later = temporary.time.monotonic() + temporary.IDLE_SECONDS + 1
    chats.end_idle(later)
    assert list(chats.parts().values()) == [first]
    watched.clear()
    chats.end_idle(later + temporary.IDLE_SECONDS - 1)
    assert list(chats.parts().values()) == [first]
    chats.end_idle(later + temporary.IDLE_SECONDS + 1)
    assert list(chats.parts().values()) == []
