"""Calls in conversations, through a real Fireside, a tiny model that is made to call, and real MCP servers."""

import json
import os
import socket
from contextlib import ExitStack, closing
from functools import cache
from http.client import HTTPConnection

import pytest
from tokenizers import Tokenizer

from fireside.chat.generation.calls import MAX_UNATTENDED_CALLS
from tests.openai_api.models import write_tool_model
from tests.page.driver import archive_of
from tests.support.client import Chat, Tab, new_id
from tests.support.people import House
from tests.support.server import ASYNC_MODE, Server, free_port, wait_for
from tests.tools.mcp_server import MARKUP
from tests.tools.support import ANSWERING, CALLING, KEY, calls, has_ended, http, listening, stdio

LINE_BREAK = 201


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tool_model(tmp_path_factory.mktemp("models") / "caller", context=4096)


@pytest.fixture(scope="module")
def houses(tmp_path_factory, model):
    with ExitStack() as stack:

        @cache
        def house(mode):
            arguments = "--threads", "1", "--async-mode", mode
            started = stack.enter_context(House(tmp_path_factory.mktemp("data"), model, *arguments))
            stack.callback(lambda: "Traceback" not in started.output() or pytest.fail(started.output()))
            return started

        yield house


@pytest.fixture
def house(houses):
    return houses(ASYNC_MODE)


def add(owner, entry, **changes):
    owner.api.post("/tool-servers", {"mcpServers": {(name := f"my {new_id()}"): entry}})
    assert owner.api.post(f"/tool-servers/{name}/connect")["setup"]["problem"] is None
    owner.api.patch(f"/tool-servers/{name}", changes)
    return name


def calling(person, *servers):
    return Chat(person, tools=servers, sampling=CALLING)


def propose(chat):
    """The call that the model makes. After it, the model only answers."""
    chat.configure(CALLING)
    chat.ask("Do it")
    chat.configure(ANSWERING)
    return chat.messages()[-1]


def decide(chat, call, decision="once"):
    return chat.api.call("POST", f"{chat.path}/messages/{call['id']}/approval", {"decision": decision})


def answered(chat):
    wait_for(lambda: (last := chat.messages()[-1])["role"] == "assistant" and last["status"] != "writing")
    return chat.messages()


@pytest.mark.parametrize("mode", ["gevent", "eventlet"])
def test_a_call_waits_runs_once_and_is_answered(houses, tmp_path, mode):
    owner = houses(mode).owner
    chat = calling(owner, name := add(owner, stdio(tmp_path, "weather", autoApprove=["weather"])))
    with Tab(owner, chat) as tab:
        call = propose(chat)
        city, days = call["call"]["arguments"].values()  # a random model's, which only the schema makes sense of
        assert (city in ("Oslo", "Lima"), days in (1, 2, 3)) == (True, True)
        assert (call["role"], call["status"], call["call"]["server"], calls(tmp_path)) == ("tool", "pending", name, [])
        assert [decide(chat, call).status_code for _ in range(2)] == [200, 409]
        *_, result, answer = answered(chat)
        assert tab.ended(answer["id"])["content"].split() == ["the"] * 3
        assert tab.text(call["id"]) == result["content"] == f"Sleet in {city} for {days} days."
    assert calls(tmp_path) == [f"weather {city} {days}"]
    prompt = owner.api.get(f"{chat.path}/prompt", message=answer["id"])
    assert ("The forecast for a city." in prompt["text"], prompt["changed"]) == (True, False)
    assert f"</tool_call><|im_end|><|im_start|>tool\n{result['content']}<|im_end|>" in prompt["text"]
    assert answer["usage"]["cached_tokens"] > 300  # the list of tools


@pytest.mark.parametrize("mode", ["gevent", "eventlet"])
def test_stop_ends_a_call_and_its_program(houses, tmp_path, mode):
    owner = houses(mode).owner
    chat = calling(owner, add(owner, stdio(tmp_path, "hang")))
    decide(chat, propose(chat))
    wait_for(lambda: calls(tmp_path))
    chat.stop()
    assert (chat.messages()[-1]["role"], chat.messages()[-1]["status"]) == ("tool", "stopped")
    wait_for(lambda: has_ended(tmp_path))


def test_the_model_is_told_of_a_refusal_and_of_a_death(house, tmp_path):
    chat = calling(house.owner, name := add(house.owner, stdio(tmp_path, "die")))
    decide(chat, propose(chat), "decline")
    assert (answered(chat)[-2]["status"], calls(tmp_path)) == ("declined", [])
    decide(chat, propose(chat))
    assert (answered(chat)[-2]["status"], calls(tmp_path)) == ("failed", ["die"])
    assert ("declined this call" in chat.prompt(), "stopped before it answered" in chat.prompt()) == (True, True)
    assert "Out of coal" not in str(chat.messages())
    assert "Out of coal" in {each["name"]: each for each in house.owner.api.get("/tool-servers")}[name]["setup"]["log"]


def test_an_allowed_tool_runs_unasked_but_not_for_ever(house, tmp_path):
    chat = calling(house.owner, name := add(house.owner, stdio(tmp_path, "photo")))
    decide(chat, propose(chat), "always")
    answered(chat)
    chat.configure(CALLING)
    chat.send("Again")
    wait_for(lambda: chat.messages()[-1]["status"] == "pending")
    statuses = [each["status"] for each in chat.messages()[4:] if each["call"]]
    assert statuses == ["done"] * MAX_UNATTENDED_CALLS + ["pending"]
    house.owner.api.post(f"/tool-servers/{name}/allowances", {"tool": "photo", "allowed": False})
    assert propose(chat)["status"] == "pending"


def test_the_model_goes_on_once_every_call_is_decided(house, tmp_path):
    chat = calling(house.owner, add(house.owner, stdio(tmp_path, "weather")))
    # A line break begins another call, until the penalty has made it less likely than the end.
    chat.configure({"logit_bias": CALLING["logit_bias"] | {LINE_BREAK: 57}, "frequency_penalty": 2})
    chat.ask("Twice")
    chat.configure(ANSWERING | {"frequency_penalty": 0})
    _, _, first, second = chat.messages()
    decide(chat, second)
    assert chat.ended(second["id"])["status"] == "done"
    decide(chat, first, "decline")
    assert [each["role"] for each in answered(chat)] == ["user", "assistant", "tool", "tool", "assistant"]
    assert "</tool_call>\n<tool_call>" in chat.prompt()


def test_a_call_is_dropped_if_another_reply_was_asked_for_meanwhile(house, tmp_path):
    chat = calling(house.owner, add(house.owner, stdio(tmp_path, "wait")))
    decide(chat, propose(chat))
    chat.configure(CALLING)
    first, second = chat.send("Again"), chat.send("And again")  # both wait behind the running call
    (tmp_path / "go").touch()
    chat.ended(second)
    assert "wait was not called" in chat.message(first)["error"]
    assert [each["status"] for each in chat.messages() if each["call"]] == ["done", "pending"]
    assert len(chat.messages()) == 8  # and the first call's result got no reply of its own


def test_a_result_stays_text_and_a_long_one_leaves_room_for_its_question(house, tmp_path):
    chat = calling(house.owner, add(house.owner, stdio(tmp_path, "markup")))
    decide(chat, call := propose(chat))
    assert answered(chat)[-2]["content"] == MARKUP
    prompt = chat.api.get(f"{chat.path}/prompt")
    as_controls = Tokenizer.from_file(str(house.model / "tokenizer.json")).encode(
        prompt["text"], add_special_tokens=False
    )
    assert prompt["tokens"] >= len(as_controls.ids) + 10  # its two control tokens are spelled out
    chat.api.patch(f"{chat.path}/messages/{call['id']}", {"hidden": True})
    assert "<tool_call>" not in chat.prompt()

    chat.configure(tools=[add(house.owner, stdio(tmp_path, "long"))])
    for _ in range(5):
        decide(chat, propose(chat))
        answer = answered(chat)[-1]
        text = house.owner.api.get(f"{chat.path}/prompt", message=answer["id"])["text"]
        assert (answer["error"], text.split("<|im_start|>")[2][:10]) == (None, "user\nDo it")
        assert "left out for lack of room" in text
    assert chat.conversation()["memory"]["start"]


def test_calls_branch_travel_and_are_erased_but_never_run_from_a_copy(house, tmp_path):
    api = house.owner.api
    chat = calling(house.owner, add(house.owner, stdio(tmp_path, "weather")))
    decide(chat, call := propose(chat))
    *_, result, answer = answered(chat)
    assert chat.reply(replaces=answer["id"])["parent"] == call["id"]
    assert api.call("POST", f"{chat.path}/replies", {"id": new_id(), "replaces": call["id"]}).status_code == 409
    waiting = propose(chat)
    fork = api.post(f"{chat.path}/forks", {"id": new_id(), "message": waiting["id"]})["id"]
    markdown = api.call("GET", f"/export?format=markdown&conversation={chat.id}").text
    assert f"Result:\n```\n{result['content']}\n```" in markdown
    (imported,) = house.ann.api.post("/import", data=json.dumps(api.get("/export", conversation=chat.id)))["imported"]
    for person, id in ((house.owner, fork), (house.ann, imported["id"])):
        copies = [each for each in person.api.get(f"/conversations/{id}/messages") if each["call"]]
        expected = [(call["call"], result["content"], "done"), (waiting["call"], "", "stopped")]
        assert [(each["call"], each["content"], each["status"]) for each in copies] == expected
    disguised = archive_of("Hi", {"content": "Hello", "call": call["call"]})
    assert "is not a tool's" in api.call("POST", "/import", data=json.dumps(disguised)).text
    assert api.call("POST", f"{chat.path}/messages/{call['id']}/continue").status_code == 409
    assert len(calls(tmp_path)) == 1

    for each in (call, waiting):
        api.patch(f"{chat.path}/messages/{each['id']}", {"deleted": True})
    api.delete("/trash")
    assert "weather" not in str(api.get("/export", conversation=chat.id))


def test_the_owner_chooses_who_may_use_a_server_and_keeps_its_secrets(house, tmp_path):
    def is_in_file():
        return any(secret.encode() in each.read_bytes() for each in house.data_folder.glob("fireside.db*"))

    secret = f"sk-{new_id()}"
    name = add(house.owner, stdio(tmp_path, "refuse", env={"API_KEY": secret}), people=[house.ann.id])
    assert name not in str(house.ben.api.get("/tool-servers"))
    assert "refuse" not in calling(house.ben, name).prompt()
    house.owner.api.patch(f"/tool-servers/{name}", {"people": [house.ann.id, house.kit.id]})
    assert house.kit.api.get("/tool-servers") == []
    chat = calling(house.ann, name)
    decide(chat, propose(chat))
    assert "The key [hidden] has expired." in answered(chat)[-2]["content"]
    seen = [person.api.get(path) for person in (house.ann, house.owner) for path in ("/tool-servers", "/export")]
    assert (secret in str(seen), "mcp_server" in str(seen), seen[0][0]["setup"]) == (False, False, None)
    call = propose(chat)
    house.owner.api.patch(f"/tool-servers/{name}", {"people": []})
    assert decide(chat, call).status_code == 404
    assert is_in_file()
    house.owner.api.delete(f"/tool-servers/{name}")
    wait_for(lambda: not is_in_file())


def test_in_a_room_a_call_needs_someone_who_may_use_its_server(house, tmp_path):
    with listening(tmp_path, "weather", port := free_port()):
        name = add(house.owner, http(port), people=[house.ann.id])
        house.owner.api.post(f"/tool-servers/{name}/allowances", {"tool": "weather", "allowed": True})
        chat = calling(house.owner, name)
        anns, bens = chat.share(house.ann), chat.share(house.ben)
        with Tab(house.ben, bens) as tab:
            call = propose(chat)
            assert call["status"] == "pending"  # allowed, but Ben may not use it
            bens.add("Meanwhile")
            assert [decide(theirs, call).status_code for theirs in (bens, anns)] == [404, 200]
            assert [each["role"] for each in answered(chat)] == ["user", "assistant", "tool", "user", "assistant"]
            wait_for(lambda: tab.text(call["id"]).startswith("Sleet"))
        assert KEY not in str(tab.updates)


def test_a_restart_keeps_a_waiting_call_and_never_repeats_a_running_one(tmp_path, model):
    with Server(tmp_path / "data", model, "--threads", "1") as server:
        name = add(server, stdio(tmp_path, "wait"))
        waiting, killed, closed = (calling(server, name) for _ in range(3))
        first, second, third = map(propose, (waiting, killed, closed))
        decide(killed, second, "always")
        wait_for(lambda: calls(tmp_path))
        server.kill()
        wait_for(lambda: has_ended(tmp_path))
        server.start()
        decide(closed, third)
        wait_for(lambda: calls(tmp_path).count("wait") == 2)
        server.restart()
        assert [chat.messages()[-1]["status"] for chat in (waiting, killed, closed)] == [
            "pending",
            *["interrupted"] * 2,
        ]
        assert decide(killed, second).status_code == 409
        assert killed.reply()["status"] == "length"
        assert "may or may not have taken effect" in killed.prompt()
        (tmp_path / "go").touch()
        decide(waiting, first)
        assert (answered(waiting)[-2]["content"], calls(tmp_path).count("wait")) == ("Waited.", 3)
        assert "Traceback" not in server.output()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to connect as another account")
@pytest.mark.parametrize("mode", ["gevent", "eventlet"])
def test_without_sharing_no_other_account_of_the_computer_may_add_a_command(tmp_path, model, mode):
    body = {"mcpServers": {"mine": {"command": "true"}}}
    with Server(tmp_path, model, "--threads", "1", "--async-mode", mode) as server:
        connection = HTTPConnection(server.url.removeprefix("http://"))
        os.seteuid(65534)
        try:
            connection.sock = socket.socket()  # which belongs to whoever makes it
        finally:
            os.seteuid(0)
        with closing(connection):
            connection.sock.connect((connection.host, connection.port))
            connection.request("POST", "/api/tool-servers", json.dumps(body), {"Content-Type": "application/json"})
            assert "Only the account that runs Fireside" in connection.getresponse().read().decode()
        assert server.api.get("/tool-servers") == []
        assert [added["name"] for added in server.api.post("/tool-servers", body)] == ["mine"]
