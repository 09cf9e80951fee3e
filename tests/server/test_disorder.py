"""Several clients do everything at once, in no sensible order."""

import random
from concurrent.futures import ThreadPoolExecutor

from tests.support.client import Chat, Tab, new_id
from tests.support.server import wait_for


def act(chat, chance, ids):
    some, new = chance.choice(ids[-6:]), new_id()
    method, path, body = chance.choice(
        [
            ("POST", "/messages", {"id": new, "content": "Hello " * chance.randint(1, 20), "reply": new_id()}),
            ("POST", "/messages", {"id": new, "content": "Edited", "replaces": some, "keep_later": True}),
            ("POST", "/replies", {"id": new, "replaces": some, "prefix": chance.choice(["", "Well, th"])}),
            ("POST", f"/messages/{some}/continue", None),
            ("PATCH", f"/messages/{some}", {"deleted": chance.random() < 0.6}),
            ("PATCH", f"/messages/{some}", {"hidden": chance.random() < 0.5}),
            ("PATCH", "", {"select": some}),
            ("PUT", "/draft", {"content": new}),
            ("POST", "/stop", None),
            ("GET", f"/messages/{some}/tokens", None),
            ("GET", "/prompt", None),
        ]
    )
    response = chat.api.call(method, chat.path + path, body)
    assert response.ok or response.status_code == 409, response.text
    if body and body.get("id"):
        ids += [new, *filter(None, [body.get("reply")])]


def test_every_reply_ends_and_a_watcher_agrees_with_the_disk(server):
    chat = Chat(server, title="", summarize=True, sampling={"max_tokens": 40})
    ids = [chat.add("Start")]
    with Tab(server, chat) as tab, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: act(chat, random.Random(seed), ids), range(150)))
        wait_for(lambda: not chat.conversation()["replying"])
        wait_for(lambda: tab.seq == server.api.get(chat.path)["seq"])
    stored = {id: chat.message(id) for id in {*ids, *tab.messages}}
    assert {message["status"] for message in stored.values()} <= {"done", "length", "stopped"}
    assert len(tab.messages) > 20
    assert tab.messages == {id: stored[id] for id in tab.messages}
