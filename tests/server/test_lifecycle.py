"""Starting, stopping, dying and coming back."""

import os
import signal
import socket
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support.client import ENDLESS, WORDS, Chat, Tab, growing_reply, pages_of
from tests.support.server import Server, has_exited, wait_for


def test_a_killed_server_leaves_no_engine_and_loses_nothing_acknowledged(tmp_path, tiny):
    with Server(tmp_path, tiny) as server:
        chat = Chat(server, sampling=ENDLESS)
        with Tab(server, chat) as tab:
            id = growing_reply(chat)
        saved, engine = chat.message(id)["content"], server.engine()
        other = Chat(server)
        other.add("Last words")
        server.kill()
        wait_for(lambda: has_exited(engine))

        server.model = None  # it remembers
        server.start(wait=False)
        assert other.contents() == ["Last words"]
        with tab:
            cut = tab.ended(id)
        assert (cut["status"], cut["content"][: len(saved)]) == ("interrupted", saved)
        chat.configure(sampling={"max_tokens": 5})
        server.api.post(f"{chat.path}/messages/{id}/continue")  # which waits for the model
        assert len(chat.ended(id)["content"]) > len(cut["content"])


def test_ctrl_c_saves_replies_and_pages_and_deleting_removes_them(tmp_path, tiny):
    with Server(tmp_path, tiny) as server:
        kept, early, late = (Chat(server, sampling=WORDS) for _ in range(3))
        first = kept.ask("Remember this. " * 12)
        for chat in (early, late):
            chat.ask(chat.id * 12)
        endless = Chat(server, sampling=ENDLESS)
        with Tab(server, endless) as tab:
            id = growing_reply(endless)
            seen, engine = tab.text(id), server.engine()
            assert server.stop(signal.SIGINT) == 0
        assert has_exited(engine)
        assert pages_of(server, early)
        assert pages_of(server, late)

        server.start(wait=False)
        server.api.delete(early.path)  # while the model loads
        assert endless.message(id)["status"] == "interrupted"
        assert endless.message(id)["content"].startswith(seen)
        assert kept.ask("Next")["usage"]["cached_tokens"] >= first["usage"]["prompt_tokens"]
        server.api.delete(late.path)
        wait_for(lambda: not pages_of(server, early) and not pages_of(server, late))
        assert "Traceback" not in server.output()


def test_a_dead_engine_interrupts_its_replies_and_is_replaced(server):
    chat = Chat(server, sampling=ENDLESS)
    with Tab(server, chat) as tab:
        id = growing_reply(chat)
        server.engine().kill()
        assert tab.ended(id)["status"] == "interrupted"
        wait_for(lambda: any("was killed" in (status["model"]["error"] or "") for status in tab.statuses))
        assert server.health() == 503
        (second,) = wait_for(children := psutil.Process(server.process.pid).children)
        killed = time.monotonic()
        second.kill()
        wait_for(lambda: set(children()) - {second})
        assert time.monotonic() - killed >= 2, "it backs off"
        chat.configure(sampling={"max_tokens": 5})
        assert chat.ask("Again")["status"] == "length"
    assert (server.health(), server.api.get("/status")["model"]["error"]) == (200, None)


def test_a_conversation_that_cannot_be_read_is_an_error_and_is_left_as_it_is(server):
    chat = Chat(server)
    chat.add("Precious")
    damage = "UPDATE messages SET attachments = ? WHERE conversation = ?"
    with closing(sqlite3.connect(server.data_folder / "fireside.db", isolation_level=None)) as db, Tab(server) as tab:
        db.execute(damage, ("[{", chat.id))
        assert tab.socket.call("watch", {"conversation": chat.id})["error"]["code"] == "storage"
        assert server.api.call("POST", f"{chat.path}/messages", {"id": "m", "content": "More"}).status_code == 507
        db.execute(damage, ("[]", chat.id))
    assert chat.contents() == ["Precious"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_web_process_never_loads_torch(server):
    Chat(server, title="").ask("Hello")
    server.api.get("/models")
    assert "libtorch" not in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "libtorch" in Path(f"/proc/{server.engine().pid}/maps").read_text()


def test_a_port_or_a_folder_in_use_is_one_line(server, tmp_path, tiny):
    assert f"Port {server.port} is in use" in Server(tmp_path, tiny, port=server.port).refusal()
    assert f"Open {server.url}" in Server(server.data_folder, tiny).refusal()


def test_a_wrong_model_or_an_unusable_folder_is_one_line(tmp_path, tiny):
    assert "There is no folder or file" in Server(tmp_path, tmp_path / "absent").refusal()
    assert "Cannot write to" in Server(tmp_path / "fireside.db" / "data", tiny).refusal()


def test_no_network_on_the_first_run_is_one_line(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        server = Server(tmp_path, None, environment=os.environ | hub | {"HF_HUB_OFFLINE": "0", "NO_PROXY": "*"})
        assert "SmolLM2-1.7B-Instruct is not downloaded yet and Hugging Face cannot be reached" in server.refusal()


def test_a_window_is_opened_in_the_browsers_app_mode(tmp_path, tiny):
    browser = tmp_path / "google-chrome"
    browser.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    server = Server(tmp_path, tiny, "--window", environment=os.environ | {"PATH": str(tmp_path)}).launch()
    try:
        wait_for(lambda: (tmp_path / "opened").exists() and (tmp_path / "opened").read_text())
        assert (tmp_path / "opened").read_text() == f"--app={server.url}\n"
    finally:
        assert server.stop() == 0
