"""The commands that use the server which is running in their data folder."""

import os
import socket
import subprocess
import sys
from contextlib import closing

import pytest

import fireside
from fireside.chat.store.folder import DataFolder
from fireside.cli import running_server
from fireside.cli.server_chat import ServerChat
from fireside.errors import FiresideError
from tests.library.test_commands import run
from tests.openai_api.models import WORDS
from tests.support.server import wait_for
from tests.support.vision import blotches

GREEDY = ["--temperature", 0, "--max-tokens", 8, *(part for token in WORDS for part in ("--logit-bias", token, 100))]
SETTINGS = {"temperature": 0, "max_tokens": 8, "logit_bias": WORDS}
THOUGHTFUL = ["--reasoning-effort", "high", "--reasoning-budget", 3, "--logit-bias", 261, 100, "--max-tokens", 7]


@pytest.fixture
def served(household, monkeypatch):
    """Runs a command in the household's data folder, and fails if that loads a model."""
    monkeypatch.setattr("fireside.cli.loading.open_engine", None)
    return lambda *arguments, typed=None: run(*arguments, "--sessions-dir", household.data_folder, typed=typed)


@pytest.fixture(scope="module")
def there(household):
    with fireside.connect(household.url, household.key) as llm:
        yield llm


def conversations(household):
    return {each["id"] for each in household.owner.api.get("/conversations")}


def messages(household, id):
    return household.owner.api.get(f"/conversations/{id}/messages")


def test_a_chat_through_the_server_is_the_owners_in_the_page(served, household, monkeypatch):
    before = conversations(household)
    with socket.socket() as deaf, monkeypatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv("http_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        patch.setenv("no_proxy", "")
        result = served("chat", "--system", "Be brief.", *GREEDY, typed="One\nTwo\n/new\nThree\n/new\n")
    first, second = sorted((messages(household, id) for id in conversations(household) - before), key=len, reverse=True)
    assert [each["content"] for each in first[::2] + second[::2]] == ["One", "Two", "Three"]
    assert result.stdout == "".join(each["content"] + "\n" for each in first[1::2] + second[1::2])
    assert [each["usage"]["reply_tokens"] for each in first[1::2]] == [8, 8]
    for id in conversations(household) - before:
        assert (
            household.owner.api.get(f"/conversations/{id}")["conversation"]["settings"]["system_prompt"] == "Be brief."
        )
    assert household.ann.api.get("/conversations") == []


def test_flags_go_over_the_default_preset(served, household, request):
    api, before = household.owner.api, conversations(household)
    usual = {"system_prompt": "Rhyme.", "sampling": {"top_k": 3, "max_tokens": 9}, "tools": ["files"]}
    api.put("/presets/mine", {"name": "Mine", "settings": usual})
    request.addfinalizer(lambda: api.delete("/presets/mine"))
    api.patch("/default-presets", {"chat": "mine"})
    served("chat", "--max-tokens", 1, typed="Hello\n")
    (id,) = conversations(household) - before
    settings = api.get(f"/conversations/{id}")["conversation"]["settings"]
    assert (settings["system_prompt"], settings["sampling"]) == ("Rhyme.", {"top_k": 3, "max_tokens": 1})
    assert not settings["tools"]


def test_a_chat_names_its_model_and_keeps_reasoning_out_of_the_pipe(served):
    result = served("chat", "thinker", *THOUGHTFUL, typed="Why?\n")
    assert (result.stdout, result.stderr.strip()) == ("the the\n", "the the the")


def test_leaving_a_reply_stops_it_on_the_server(household):
    before, server = conversations(household), running_server.find(DataFolder(household.data_folder))
    settings = {"model": "thinker", "reasoning_effort": "none", "sampling": {"logit_bias": WORDS, "ignore_eos": True}}
    with closing(ServerChat(server, settings).reply("Go on")) as pieces:
        _, text = next(pieces)
    (id,) = conversations(household) - before
    wait_for(lambda: messages(household, id)[-1]["status"] == "stopped")
    assert messages(household, id)[-1]["content"].startswith(text)


def test_ask_reads_files_pictures_and_the_pipe_and_saves_nothing(served, household, there, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Buy\nbread", encoding="utf-16", newline="\r\n")
    blotches(80, 60).save("cat.png")
    before = conversations(household)
    result = served("ask", "What?", "notes.txt", "cat.png", "--system", "Look.", *GREEDY, typed="\ufeffPiped")
    content = "notes.txt:\n```\nBuy\nbread\n```\n\nInput:\n```\nPiped\n```\n\nWhat?"
    expected = there.session("Look.", **SETTINGS).send(content, pictures=["cat.png"]).text
    assert result.stdout == expected.lstrip() + "\n"
    assert "cut short" in result.stderr
    assert served("ask", *GREEDY, typed="What?\n").stdout == served("ask", "What?", *GREEDY).stdout != result.stdout
    assert served("ask", "Why?", "--model", "thinker", *THOUGHTFUL).stdout == "the the\n"
    assert conversations(household) == before


@pytest.mark.parametrize(
    ("arguments", "typed", "message"),
    [
        ([], "", "There is no question"),
        (["what", "is", "this"], "", "Cannot read is.*in quotes"),
        (["What?"], b"\xff\xfe\x00", "not UTF-8"),
        (["What?"], "x" * 3000, "context of 2,048"),
    ],
    ids=["empty", "unquoted", "binary", "long"],
)
def test_ask_says_what_is_wrong(served, arguments, typed, message):
    with pytest.raises(FiresideError, match=message):
        served("ask", *arguments, typed=typed)


def test_generate_uses_the_server(served, there):
    assert served("generate", "-p", "Once", *GREEDY).stdout == there.generate("Once", **SETTINGS).text + "\n"


@pytest.mark.parametrize(
    ("flags", "note"), [([], "does not have"), (["--bits", 16], "options cannot change"), (["--no-server"], "")]
)
def test_what_the_server_cannot_do_is_done_here(household, tiny, flags, note):
    result = run("ask", "Hi", "--model", tiny, *flags, *GREEDY, "--sessions-dir", household.data_folder)
    assert result.stdout.strip()
    assert note in result.stderr
    assert ("loaded here" in result.stderr) == bool(note)


def test_a_killed_servers_address_is_never_called(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        stranger.setblocking(False)
        DataFolder(tmp_path).advertise(f"http://127.0.0.1:{stranger.getsockname()[1]}", "secret")
        for folder in tmp_path, tmp_path / "absent":
            with pytest.raises(FiresideError, match="No server is running"):
                run("status", "--sessions-dir", folder)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert not (tmp_path / "absent").exists()


def test_status_shows_the_address_the_model_and_the_work(served, household):
    lines = served("status").stdout.splitlines()
    assert lines[:2] == [f"Fireside is at {household.url}", "seer is loaded: 8 bits on cpu, context 2,048."]
    assert [line.partition(":")[0] for line in lines[-2:]] == ["Replies", "Memory"]


def test_pull_downloads_through_the_server_and_models_lists_it(served, household):
    assert served("pull", "https://huggingface.co/someone/tiny").stdout == "someone/tiny is downloaded.\n"
    listed = {model: rest[2:] for model, *rest in map(str.split, served("models").stdout.splitlines())}
    assert (listed["someone/tiny"], listed[str(household.model)]) == ([], ["loaded"])
    for name, message in ("someone/absent", "someone/absent"), ("tiny", "not a Hugging Face id"):
        with pytest.raises(FiresideError, match=message):
            served("pull", name)
    assert household.owner.api.get("/status")["downloads"] == []


def test_pull_and_models_need_no_server_and_no_torch(hub, tmp_path):
    code = f"""
import sys
from fireside.cli.main import commands
for command in ["pull", "someone/tiny"], ["models"], ["ask", "--help"], ["chat", "--help"]:
    commands.main([*command, "--sessions-dir", {str(tmp_path)!r}], standalone_mode=False)
assert "torch" not in sys.modules
"""
    environment = os.environ | hub.environment(tmp_path / "hub") | {"HF_HUB_OFFLINE": "0"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    pulled, listed, *_ = result.stdout.splitlines()
    assert (pulled, listed.split()[0]) == ("someone/tiny is downloaded.", "someone/tiny")


def test_the_terminals_token_opens_only_what_the_commands_need(household):
    server = running_server.find(DataFolder(household.data_folder))
    for method, path in ("GET", "/api/conversations"), ("POST", "/api/keys"), ("POST", "/api/tool-servers"):
        with pytest.raises(FiresideError, match="terminal's token"):
            server.call(method, path, {})
    household.ben.api.post("/conversations", {"id": "bens"})
    with pytest.raises(FiresideError, match="no such conversation"):
        server.call("POST", "/api/conversations/bens/messages", {"id": "a", "content": "Hello"})
