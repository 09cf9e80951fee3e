"""The MCP client against real servers, with no model."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest

from fireside.chat.records import OWNER, ToolCall
from fireside.chat.store import tool_servers
from fireside.chat.store.database import Database
from fireside.chat.store.tool_servers import ServerConfig
from fireside.chat.tools.config import redact
from fireside.chat.tools.errors import AbandonedError, ToolError
from fireside.chat.tools.toolbox import MAX_RESULT_CHARACTERS, Toolbox
from fireside.errors import OptionError
from tests.support.server import free_port, wait_for
from tests.tools.support import KEY, calls, has_ended, http, listening, stdio

OSLO = {"city": "Oslo", "days": 2}
SLEET = ("Sleet in Oslo for 2 days.", False)


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        yield opened


@pytest.fixture
def toolbox(database):
    with closing(Toolbox(database)) as opened:
        yield opened


def add(toolbox, entry):
    toolbox.add({"test": msgspec.convert(entry, ServerConfig)})


def call(toolbox, tool, arguments=None, stopping=None):
    return toolbox.call(OWNER, ToolCall("test", tool, tool, arguments or {}), stopping or threading.Event())


@pytest.fixture(params=["stdio", "http"])
def serving(request, toolbox, tmp_path):
    tools = "weather,refuse,photo,long,wait,flood,die"
    if request.param == "stdio":
        yield add(toolbox, stdio(tmp_path, tools, env={"API_KEY": KEY}))
    else:
        with listening(tmp_path, tools, port := free_port()):
            yield add(toolbox, http(port))


def test_results_errors_floods_and_deaths(toolbox, serving, tmp_path):
    assert call(toolbox, "weather", OSLO) == SLEET
    text, is_error = call(toolbox, "refuse")
    assert (text.endswith("The key [hidden] has expired."), is_error) == (True, True)
    assert call(toolbox, "weather", {"city": "Rome"})[1]
    assert call(toolbox, "photo")[0] == "A photo:\n\n[A result of type image/png, which is not text, is left out.]"
    assert call(toolbox, "long")[0][MAX_RESULT_CHARACTERS:] == "\n[Cut off: the result had 250,000 characters.]"
    with pytest.raises(ToolError, match="no longer has this tool"):
        call(toolbox, "hang")
    with pytest.raises(ToolError, match="sent more than 16 MB"):
        call(toolbox, "flood")
    assert call(toolbox, "weather", OSLO) == SLEET
    with pytest.raises(ToolError, match="stopped before it answered"):
        call(toolbox, "die")
    assert calls(tmp_path).count("die") == 1


def test_stop_reaches_the_server(toolbox, serving, tmp_path):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(call, toolbox, "wait", stopping=(stopping := threading.Event()))
        wait_for(lambda: calls(tmp_path))
        stopping.set()
        assert isinstance(running.exception(), AbandonedError)
    wait_for(lambda: calls(tmp_path) == ["wait", "cancelled"])


def test_stopping_one_call_spares_another_on_the_same_server(toolbox, tmp_path):
    add(toolbox, stdio(tmp_path, "wait"))
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(call, toolbox, "wait", stopping=(stopping := threading.Event()))
        spared = pool.submit(call, toolbox, "wait")
        wait_for(lambda: len(calls(tmp_path)) == 2)
        stopping.set()
        wait_for(lambda: "cancelled" in calls(tmp_path))
        (tmp_path / "go").touch()
        assert (type(stopped.exception()), spared.result()) == (AbandonedError, ("Waited.", False))
    wait_for(lambda: has_ended(tmp_path))


@pytest.mark.parametrize(
    ("tool", "seconds", "words"), [("hang", 2, "no answer in 2 s"), ("chatter", 60, "50,000 lines")]
)
def test_a_program_that_never_answers_is_ended(toolbox, database, tmp_path, tool, seconds, words):
    add(toolbox, stdio(tmp_path, tool))
    with database.write() as db:
        tool_servers.change(db, "test", "timeout_seconds", seconds)
    with pytest.raises(ToolError, match=words):
        call(toolbox, tool)
    wait_for(lambda: has_ended(tmp_path))


def test_a_remote_server_may_refuse_a_key_go_away_and_come_back(toolbox, tmp_path):
    with listening(tmp_path, "weather", port := free_port()):
        add(toolbox, http(port, "sk-the-wrong-key"))
        toolbox.connect("test")
        assert "HTTP 401 Unauthorized" in toolbox.problems["test"].detail
        add(toolbox, http(port))
        assert call(toolbox, "weather", OSLO) == SLEET
    with listening(tmp_path, "weather", port):
        assert call(toolbox, "weather", OSLO) == SLEET
    assert (len(calls(tmp_path)), toolbox.problems) == (2, {})


@pytest.mark.parametrize(
    ("entry", "detail"),
    [
        ({"command": "/absent/server"}, "No such file or directory: '/absent/server'"),
        ({"command": "sh", "args": ["-c", "echo No token in $TOKEN >&2"], "env": {"TOKEN": KEY}}, "in [hidden]"),
    ],
)
def test_only_the_detail_says_why_a_program_does_not_start(toolbox, entry, detail):
    add(toolbox, entry)
    toolbox.connect("test")
    assert str(toolbox.problems["test"]) == "The tool's server could not be reached."
    assert detail in toolbox.problems["test"].detail


@pytest.mark.parametrize(
    ("name", "entry", "words"),
    [
        ("a", {}, "either a `command` or a `url`"),
        ("a", {"url": "localhost/mcp"}, "begins with http"),
        ("a", {"url": "http://[/mcp"}, "begins with http"),
        ("a", {"type": "sse", "url": "http://127.0.0.1/sse"}, "older SSE transport"),
        ("a/b", {"command": "true"}, "cannot name a server"),
    ],
)
def test_a_bad_entry_is_refused_with_the_rest(toolbox, database, name, entry, words):
    with pytest.raises(OptionError, match=words):
        toolbox.add({"good": ServerConfig(command="true"), name: ServerConfig(**entry)})
    with database.read() as db:
        assert tool_servers.listed(db, OWNER) == []


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"GITHUB_TOKEN": KEY, "FOLDER": "/home/notes"}},
        {"env": {"DATABASE": f"postgres://me:{KEY}@db/x"}},
        {"args": ("/home/notes", "--api-key", KEY)},
        {"args": (f"--token={KEY}", "--root", "/home/notes")},
        {"args": ("--header", f"Authorization: Bearer {KEY}")},
        {"headers": {"X-Api-Key": KEY}},
        {"url": f"https://tools.test/mcp?apiKey={KEY}"},
    ],
)
def test_credentials_are_hidden_and_other_settings_are_not(entry):
    assert redact(f"{KEY} in /home/notes", ServerConfig(**entry)) == "[hidden] in /home/notes"
