"""Projects: what their conversations' prompts get, filing, and who may see what."""

import io
import json
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from fireside.chat.records import OWNER
from fireside.chat.store import conversations, projects, salvage
from fireside.chat.store.database import Database
from fireside.chat.transfer.importing import import_file
from tests.support.client import Chat, Tab, new_id
from tests.support.projects import Project
from tests.support.server import wait_for

SAMPLES = Path(__file__).parents[1] / "chat/samples"


def ids(person, **query):
    return [each["id"] for each in person.api.get("/conversations", **query)]


def test_its_documents_and_instructions_come_first_and_are_read_once_for_all_its_chats(house):
    project = Project(house.ann, instructions="Answer as a gardener would, and keep it short.")
    project.add("beds.txt", f"{new_id()} The north bed has leeks and kale. The south bed has beans.".encode())
    first = project.chat(system_prompt="Be kind.")
    prefix = first.prompt()
    assert prefix.index("north bed") < prefix.index("a gardener") < prefix.index("Be kind.")
    cold = first.ask("What grows?")["usage"]
    assert cold["prompt_tokens"] > 150

    def prefilled(question):
        """In a chat that is stored with its message, so that nothing is prefetched for it."""
        settings = first.conversation()["settings"]
        house.ann.api.post("/conversations", {"id": (id := new_id()), "project": project.id, "settings": settings})
        house.ann.api.post(f"/conversations/{id}/messages", {"id": new_id(), "content": question, "reply": "r"})
        usage = wait_for(lambda: house.ann.api.get(f"/conversations/{id}/messages")[-1]["usage"])
        return usage["prompt_tokens"] - usage["cached_tokens"]

    assert prefilled("And the soil?") < 30
    first.change(project=None)
    assert "gardener" not in first.prompt()
    assert prefilled("Is it dry?") < 30


def test_a_new_chat_or_a_fork_begins_in_it_with_its_settings(house):
    project = Project(house.ann, settings={"sampling": {"temperature": 0.25}})
    made = house.ann.api.post("/conversations", {"id": new_id(), "project": project.id})
    assert (made["project"], made["settings"]["sampling"]) == (project.id, {"temperature": 0.25})
    chat = project.chat()
    assert (
        house.ann.api.post(f"{chat.path}/forks", {"id": new_id(), "message": chat.add("Hi")})["project"] == project.id
    )
    bad = {"settings": {"sampling": {"temperature": -1}}}
    assert house.ann.api.call("PATCH", f"{project.path}/setup", bad).status_code == 400
    assert house.ann.api.call("PATCH", project.path, {"name": " "}).status_code == 400


def test_it_draws_on_another_projects_documents_until_that_is_deleted_for_good(house):
    def on_disk():
        return any(b"zqxrecipe" in path.read_bytes() for path in house.data_folder.glob("fireside.db*"))

    kitchen, garden = Project(house.ann, "zqxrecipe"), Project(house.ann)
    kitchen.add("soup.txt", b"zqxrecipe for leeks")
    house.ann.api.patch(garden.path, {"collections": [kitchen.id]})
    inside, outside = kitchen.chat(), garden.chat()
    assert "zqxrecipe" in outside.prompt()
    assert on_disk()
    house.ann.api.delete(kitchen.path)
    assert inside.conversation()["project"] is None
    assert "zqxrecipe" not in outside.prompt()
    assert house.ann.api.get(garden.path)["collections"] == []
    wait_for(lambda: not on_disk())


def test_many_are_moved_archived_or_trashed_at_once_or_not_at_all(house):
    cat = house.newcomer()
    project, (a, b, c) = Project(cat), (Chat(cat).id for _ in range(3))
    room = Chat(house.ann)
    room.share(cat, "read")
    with Tab(cat) as tab:
        cat.api.patch("/conversations", {"ids": [a, b, room.id], "project": project.id})
        wait_for(
            lambda: {row["id"] for each in tab.listings for row in each["changed"] if row["project"]} == {a, b, room.id}
        )
    cat.api.patch("/conversations", {"ids": [b, room.id], "archived": True})
    assert (ids(cat, project=project.id, archived=False), ids(cat, project="")) == ([a], [c])
    assert (ids(cat, archived=True), len(ids(cat))) == ([room.id, b], 4)
    assert (room.conversation()["project"], room.conversation()["archived"]) == (None, False)

    for other, status in [(room.id, 403), (Chat(house.ben).id, 404)]:
        assert cat.api.call("PATCH", "/conversations", {"ids": [a, other], "trashed": True}).status_code == status
    assert not ids(cat, trashed=True)
    cat.api.patch("/conversations", {"ids": [a, c], "trashed": True})
    assert ids(cat, trashed=True) == [c, a]
    house.owner.api.delete(f"/people/{cat.id}")


def test_another_person_finds_nothing_of_a_project(house):
    project = Project(house.ann, instructions="Secret")
    document = project.add("a.txt", b"Secret")
    for other in (house.ben, house.owner):
        own, held = Project(other), f"/collections/{project.id}/documents"
        for method, path, body in [
            ("GET", project.path, None),
            ("PATCH", project.path, {"name": "Mine"}),
            ("PATCH", f"{project.path}/setup", {"instructions": "Mine"}),
            ("DELETE", project.path, None),
            ("POST", held, {"name": "b.txt", "text": "Mine"}),
            ("DELETE", f"{held}/{document}", None),
            ("PATCH", own.path, {"collections": [project.id]}),
            ("POST", f"/collections/{own.id}/documents", {"name": "a.txt", "text": "", "document": document}),
            ("POST", "/conversations", {"id": new_id(), "project": project.id}),
            ("PATCH", Chat(other).path, {"project": project.id}),
        ]:
            assert other.api.call(method, path, body).status_code == 404, (method, path)
        assert other.api.call("POST", "/projects", {"id": project.id, "name": "Mine"}).status_code == 409
        assert project.id not in str([other.api.get(path) for path in ("/projects", "/collections", "/export")])


def test_in_a_room_only_its_owners_project_reaches_the_model(house):
    room = Project(house.ann, instructions="Ann's way.").chat()
    room.share(house.ben).change(project=Project(house.ben, instructions="Ben's way.").id)
    reply = room.of(house.ben).ask("Hi")
    shown = house.ann.api.get(f"{room.path}/prompt", message=reply["id"])
    assert ("Ann's way." in shown["text"], "Ben's way." in shown["text"], shown["changed"]) == (True, False, False)


def test_a_scene_gets_it_too_and_a_managed_account_has_folders_without_instructions(house):
    house.ann.api.put(f"/characters/{(card := new_id())}", {"name": "Bo"})
    scene = Project(house.ann, instructions="No magic.").chat()
    scene.change(scene={"cast": [{"character": card}]})
    assert "No magic." in scene.prompt()
    homework = Project(house.kit)
    assert homework.chat().conversation()["project"] == homework.id
    assert house.kit.api.call("PATCH", f"{homework.path}/setup", {"instructions": "Anything"}).status_code == 403


def test_search_narrows_by_project_person_and_date(house):
    word, project = f"w{time.time_ns()}", Project(house.ann)
    filed, room = project.chat(), Chat(house.ann, title=word)
    first, second = filed.add(word), room.share(house.ben).add(word)
    between = room.message(second)["created"]

    def found(**filters):
        return [hit["message"] for hit in house.ann.api.get("/search", q=word, **filters)]

    assert found() == [None, second, first]
    assert found(project=project.id) == [first]
    assert (found(author=house.ben.id), found(author=house.ann.id)) == ([second], [None, first])
    assert (found(since=between, author=house.ben.id), found(until=between)) == ([second], [None, first])
    assert found(since=between + 86_400) == found(until=between - 86_400) == []


def test_an_export_carries_projects_whole_and_a_second_import_adds_nothing(house):
    cat, dan = house.newcomer(), house.newcomer()
    project, other = Project(cat, instructions="Be brief.", settings={"stop_at_newline": True}), Project(cat, "Shed")
    other.add("tools.txt", b"A rake.")
    cat.api.patch(project.path, {"collections": [other.id]})
    project.chat().change(archived=True)
    data = json.dumps(cat.api.get("/export"))
    report = dan.api.post("/import", data=data)
    ((chat,), names) = report["imported"], report["projects"]
    copy = dan.api.get(f"/projects/{chat['project']}")
    assert (names, chat["archived"], copy["settings"]["stop_at_newline"]) == (["Garden", "Shed"], True, True)
    assert "A rake.\n```\n\nBe brief." in dan.api.get(f"/conversations/{chat['id']}/prompt")["text"]
    assert [each.api.post("/import", data=data)["projects"] for each in (cat, dan)] == [[], []]


def sample(name, **fields):
    whole = json.loads((SAMPLES / name).read_text())
    item = whole[0] if isinstance(whole, list) else whole.get("history", [whole])[0]
    item.update(fields)
    return whole


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as bundle:
        for name, value in files.items():
            bundle.writestr(name, json.dumps(value))
    return data.getvalue()


CLAUDE_PROJECT = {"uuid": "p", "name": "Trips", "prompt_template": "Go.", "docs": [{"filename": "a", "content": "b"}]}
SOURCES = {
    "ChatGPT: Rome": {"conversations.json": sample("chatgpt.json", title="Rome", gizmo_id="g-p-1", is_archived=True)},
    "Open WebUI: Rome": {"a.json": sample("open-webui.json", title="Rome", folder_id="f", archived=True)},
    "Work": {"a.json": sample("chatbot-ui.json", folderId="f") | {"folders": [{"id": "f", "name": "Work"}]}},
    "Work / Tax": {"conversations/Work/Tax/1.conversation.json": sample("lm-studio.conversation.json")},
    "Trips": {"conversations.json": sample("claude.json", project_uuid="p"), "projects.json": [CLAUDE_PROJECT]},
    None: {"conversations.json": sample("chatgpt.json", gizmo_id="g-custom")},
}


@pytest.mark.parametrize("name", SOURCES)
def test_an_import_keeps_its_sources_folders(tmp_path, name):
    with closing(Database(tmp_path)) as database:
        (chat,) = import_file(database, OWNER, "a.zip", zipped(SOURCES[name])).imported
        with database.read() as db:
            project = projects.holding(db, OWNER, chat.id)
        assert (project and project.name, chat.archived) == (name, "Rome" in str(name))
        assert not project or project.instructions == ("Go." if name == "Trips" else "")


def test_importing_again_files_what_came_without_its_folder_but_undoes_no_move(tmp_path):
    def project_after(**fields):
        import_file(database, OWNER, "a.json", json.dumps(sample("chatgpt.json", **fields)).encode())
        with database.read() as db:
            return conversations.listed(db, OWNER, trashed=False)[0]

    with closing(Database(tmp_path)) as database:
        assert not project_after().project
        chat = project_after(gizmo_id="g-p-1")
        assert chat.project
        with database.write() as db:
            projects.file(db, OWNER, [chat.id], None)
        assert not project_after(gizmo_id="g-p-1").project


@pytest.mark.parametrize("lost", [None, "projects", "collections"])
def test_salvage_keeps_a_project_or_else_its_conversations(tmp_path, lost):
    (tmp_path / "new").mkdir()
    with closing(Database(tmp_path)) as old:
        import_file(old, OWNER, "a.zip", zipped(SOURCES["Trips"]))
        assert not salvage.is_damaged(old.path)
        with old.exclusive() as db:
            db.run(["PRAGMA foreign_keys = OFF", *[f"DELETE FROM {lost}"] * bool(lost)])
    with closing(Database(tmp_path / "new")) as new:
        salvage.copy_rows(old.path, new.path)
        with new.read() as db:
            (chat,) = conversations.listed(db, OWNER, trashed=False)
            assert (bool(chat.project), db.column("SELECT text FROM passages")) == (not lost, ["b"])
