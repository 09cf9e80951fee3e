"""Files that pass through the event loop in several pieces."""

import json

from fireside.chat.transfer.spool import PIECE_BYTES


def test_one_goes_in_and_comes_out_whole(either_house):
    api = either_house.newcomer().api
    said = {"id": "m", "parent": None, "role": "assistant", "content": "", "created": 1}
    reasonings = [letter * (PIECE_BYTES // 2) for letter in "abcde"]
    chats = [
        {"id": each[0], "title": "", "created": 1, "updated": 1, "messages": [said | {"reasoning": each}]}
        for each in reasonings
    ]
    data = json.dumps({"format": "fireside", "version": 1, "conversations": chats}).encode()
    assert len(api.post("/import", data=iter([data[:99], data[99:]]))["imported"]) == 5  # with no length given
    answer = api.call("GET", "/export")
    assert answer.headers["Transfer-Encoding"] == "chunked"
    assert sorted(each["messages"][0]["reasoning"] for each in answer.json()["conversations"]) == reasonings
