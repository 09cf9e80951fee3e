"""`fireside import` and `fireside export`."""

import json
import zipfile
from pathlib import Path

from tests.support.client import WORDS, Chat
from tests.support.server import run

SAMPLES = Path(__file__).parents[1] / "chat" / "samples"


def test_json_loses_nothing_on_its_way_through_another_folder(server, tmp_path):
    chat = Chat(server, system_prompt="Be brief.", sampling=WORDS)
    first = chat.ask("Hello", attachments=[{"name": "a.txt", "text": "A file", "tokens": 6}])
    second = chat.reply(replaces=first["id"], prefix="Well")
    server.api.patch(f"{chat.path}/messages/{first['parent']}", {"hidden": True})
    server.api.patch(f"{chat.path}/messages/{second['id']}", {"deleted": True})
    server.api.put(f"{chat.path}/draft", {"content": "Unsent"})
    chat.change(pinned=True, summary="So far")

    file = tmp_path / "out.json"
    run("export", "--conversation", chat.id, "--output", file, "--sessions-dir", server.data_folder)
    exported = json.loads(file.read_text())
    assert exported == server.api.get("/export", conversation=chat.id)
    (conversation,) = exported["conversations"]
    assert [len(message.get("tokens", ())) > 0 for message in conversation["messages"]] == [False, True, True]
    assert (conversation["draft"]["content"], conversation["summary"]) == ("Unsent", "So far")

    imported = run("import", file, file, tmp_path / "absent.json", "--sessions-dir", tmp_path / "other")
    assert [line.partition(": ")[2] for line in imported.stdout.splitlines()] == [
        "1 imported, 0 already here",
        "0 imported, 1 already here",
    ]
    assert (imported.returncode, len(imported.stderr.splitlines())) == (1, 1)
    everything = json.loads(run("export", "--format", "json", "--sessions-dir", tmp_path / "other").stdout)
    assert {name: everything[name] for name in exported} == exported  # it also has the person's own settings


def test_an_export_says_so_when_its_name_hides_that_it_is_a_zip(tmp_path):
    run("import", SAMPLES / "exui.json", SAMPLES / "exllama.json", "--sessions-dir", tmp_path)
    for name, is_told in {"chats.md": True, "chats.zip": False}.items():
        result = run("export", "--format", "markdown", "--output", tmp_path / name, "--sessions-dir", tmp_path)
        assert zipfile.is_zipfile(tmp_path / name)
        assert (result.returncode, f"{name} is a ZIP" in result.stderr) == (0, is_told)


def test_importing_beside_a_running_server_goes_through_it(server):
    result = run("import", SAMPLES / "exui.json", __file__, "--sessions-dir", server.data_folder)
    assert "Skipped: The sampler mirostat" in result.stdout
    assert "test_commands.py holds nothing in a known format" in result.stderr
    assert server.api.get("/search", q="coffee")[0]["conversation"]["title"] == "Café talk"
