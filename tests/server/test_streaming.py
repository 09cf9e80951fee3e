import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import requests
import websocket

from tests.support.client import ENDLESS, Chat, Tab, new_id
from tests.support.server import Server, wait_for


def wait_for_growth(chat, id, characters=50):
    """Until more of the reply is on disk."""
    length = len(chat.message(id)["content"])
    wait_for(lambda: len(chat.message(id)["content"]) > length + characters)


@pytest.mark.parametrize("transport", ["websocket", "polling"])
def test_a_reply_streams_and_is_what_is_stored(server, transport):
    chat = Chat(server, sampling={"max_tokens": 400})  # random bytes, so characters are split over tokens
    with Tab(server, chat, transport) as tab:
        id = chat.send("Hello")
        reply = tab.ended(id)
        assert reply == chat.message(id)
        assert (reply["status"], reply["model"], reply["usage"]["reply_tokens"]) == ("length", "tiny", 400)

        def pieces():
            return [growth["text"] for update in tab.updates for growth in update["growth"] if growth["message"] == id]

        # One with an end of its own could be over within a single update.
        chat.configure(sampling=ENDLESS)
        id = chat.send("Go on")
        wait_for(lambda: len(pieces()) > 1 and len(tab.text(id)) > 400)
        chat.stop()
        reply = tab.ended(id)
    assert reply == chat.message(id)
    assert len(pieces()) < reply["usage"]["reply_tokens"]
    assert all(piece in reply["content"] for piece in pieces())


@pytest.mark.parametrize("polls_first", [False, True])
def test_nothing_follows_a_websocket_on_its_connection(server, polls_first):
    """Its last frames would be read as HTTP, answered with a 400 and complained of in the terminal."""
    address = f"127.0.0.1:{server.port}/socket.io/?EIO=4&transport="
    session = "&sid=" + json.loads(requests.get(f"http://{address}polling").text[1:])["sid"] if polls_first else ""
    client = websocket.create_connection(f"ws://{address}websocket{session}", timeout=60)
    if polls_first:
        client.send("2probe")
        assert client.recv() == "3probe"
        client.send("5")
    client.send("1")  # Engine.IO's goodbye
    client.send_close()
    rest = b""
    with closing(client.sock), suppress(ConnectionError):
        while received := client.sock.recv(4096):
            rest += received
            assert b"HTTP/1.1" not in rest


def test_a_client_that_offers_http2_gets_its_empty_answer(server):
    """As Java's does by default, and `curl --http2`."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert requests.post(f"{server.url}/api{Chat(server).path}/stop", headers=offer).status_code == 204


def test_conversations_reply_at_once_and_each_tab_hears_only_its_own(server):
    chats = [Chat(server, sampling=ENDLESS) for _ in range(2)]
    with Tab(server, chats[0]) as first, Tab(server, chats[1]) as second:
        ids = [chat.send("Go on") for chat in chats]
        wait_for(lambda: len(first.text(ids[0])) > 100 and len(second.text(ids[1])) > 100)
        listed = {listing["id"]: listing["replying"] for listing in server.api.get("/conversations")}
        assert [listed[chat.id] for chat in chats] == [True, True]
        for chat, tab, id in zip(chats, (first, second), ids, strict=True):
            streamed = tab.text(id)
            chat.stop()
            assert chat.message(id)["status"] == "stopped"
            assert tab.ended(id)["content"].startswith(streamed)
            assert {update["id"] for update in tab.updates} == {chat.id}

        def marks():
            return [
                each["replying"] for event in first.listings for each in event["changed"] if each["id"] == chats[1].id
            ]

        wait_for(lambda: True in marks() and not marks()[-1])


def test_a_reply_outlives_its_tab_and_a_tab_that_returns_catches_up(server):
    chat = Chat(server, sampling=ENDLESS)
    earlier = chat.add("Earlier")
    with Tab(server, chat) as tab:
        id = chat.send("Go on")
        wait_for(lambda: tab.text(id))
    before = tab.text(id)
    wait_for_growth(chat, id)
    tab.updates.clear()
    with tab:
        wait_for(lambda: len(tab.updates) > 3)
        during = tab.text(id)
        chat.stop()
        assert tab.ended(id) == chat.message(id)
    assert tab.text(id).startswith(during)
    assert during.startswith(before)
    assert not tab.updates[0]["reset"]
    assert earlier not in [message["id"] for message in tab.updates[0]["messages"]]


def test_a_client_that_stops_reading_holds_up_nobody_and_is_queued_nothing(server):
    chat = Chat(server, sampling=ENDLESS)
    with Tab(server, chat) as stalled, Tab(server, chat) as lively:
        wait_for(lambda: stalled.updates)
        stalled.reading.clear()
        before = len(stalled.updates)  # opening it may have brought a second, with its token count
        id = chat.send("Go on")
        wait_for(lambda: len(lively.updates) > 20)
        chat.stop()
        whole = lively.ended(id)
        assert len(stalled.updates) <= before + 1
        stalled.reading.set()
        assert stalled.ended(id) == whole
        assert len(stalled.updates) < before + 5


def test_two_tabs_send_at_once_and_both_messages_are_answered(server):
    chat = Chat(server, sampling={"max_tokens": 60})
    together = threading.Barrier(2)

    def send(text):
        together.wait()
        return chat.send(text)

    with Tab(server, chat) as first, Tab(server, chat) as second, ThreadPoolExecutor(2) as pool:
        for id in pool.map(send, ["One", "Two"]):
            assert first.ended(id) == second.ended(id)
    path = chat.messages()
    assert [message["role"] for message in path] == ["user", "assistant"] * 2
    assert {path[0]["content"], path[2]["content"]} == {"One", "Two"}
    assert first.messages == second.messages == {message["id"]: message for message in path}
    assert path[3]["usage"]["cached_tokens"] >= path[1]["usage"]["prompt_tokens"]  # it waited, and saw the first


def test_sending_again_with_the_same_id_makes_no_double(server):
    chat = Chat(server)
    body = {"id": new_id(), "content": "Once", "reply": new_id()}
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: server.api.post(f"{chat.path}/messages", body), range(4)))
    chat.ended(body["reply"])
    assert answers == [answers[0]] * 4
    assert server.api.post("/conversations", {"id": chat.id})["title"] == "Named"
    assert [message["id"] for message in chat.messages()] == [body["id"], body["reply"]]


def test_a_long_conversation_opens_at_its_end_and_pages_upwards(server):
    chat = Chat(server)
    listed = [
        {"id": f"m{n}", "parent": f"m{n - 1}" if n else None, "role": "user", "content": f"Note {n}", "created": 1}
        for n in range(1000)
    ]
    whole = {"id": chat.id, "title": "", "created": 1, "updated": 1, "leaf": "m999", "messages": listed}
    server.api.post("/import", {"format": "fireside", "version": 1, "conversations": [whole]})
    with Tab(server, chat) as tab:
        wait_for(lambda: tab.messages)
    assert list(tab.messages) == [f"m{n}" for n in range(950, 1000)]
    above = server.api.get(f"{chat.path}/messages", until="m949", limit=3)
    assert [message["id"] for message in above] == ["m947", "m948", "m949"]
    assert chat.ask("And now?")["usage"]["prompt_tokens"] < 512


def test_a_bad_watch_is_answered_with_an_error(server):
    with Tab(server) as tab:
        assert tab.socket.call("watch", {"conversation": "absent"})["error"]["code"] == "not_found"
        for body in (None, "text", {"conversation": 3}, {"conversation": "a", "seq": -1}):
            assert tab.socket.call("watch", body)["error"]["code"] == "invalid"


def test_eventlet_streams_refuses_strangers_and_stops_cleanly(tmp_path, tiny):
    with Server(tmp_path, tiny, "--async-mode", "eventlet") as server:
        chat = Chat(server, sampling=ENDLESS)
        with Tab(server, chat) as tab:
            id = chat.send("Go on")
            wait_for(lambda: len(tab.updates) > 10)
            chat.stop()
            assert tab.ended(id) == chat.message(id)
        assert server.api.call("GET", "/status", headers={"Host": "other.test"}).status_code == 403
        assert server.api.call("POST", "/conversations", data=b"x" * 9_000_000).status_code == 413
        assert server.stop() == 0
        assert server.output().endswith("tiny is ready: 8 bits on cpu, context 512.\n")
