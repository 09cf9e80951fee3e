"""Each person's use, and their limit."""

import requests

from tests.support.client import ENDLESS, Chat, new_id
from tests.support.people import offered_card, scene_with
from tests.support.server import wait_for


def limited(house, replies):
    guest = house.newcomer()
    house.ada.api.patch(f"/people/{guest.id}", {"daily_limit": replies})
    return guest


def test_the_page_and_the_api_share_one_limit_and_only_counts_are_shown(house):
    guest = limited(house, 4)
    chat, key = Chat(guest, title="Secret"), {"x-api-key": guest.make_key()["secret"]}

    def complete():
        body = {"prompt": "Secret", "n": 2, "max_tokens": 3, "ignore_eos": True}
        return requests.post(f"{house.url}/v1/completions", json=body, headers=key)

    def today():
        return next(each for each in house.ada.api.get("/accounts") if each["id"] == guest.id)["use"][-1]

    chat.ask("Secret")
    assert complete().ok
    Chat(guest, temporary=True).ask("Secret")
    refused = chat.api.call("POST", f"{chat.path}/messages", {"id": new_id(), "content": "More", "reply": new_id()})
    for answer in (refused, complete()):
        assert (answer.status_code, answer.json()["error"]["code"]) == (429, "daily_limit")
        assert 0 < int(answer.headers["Retry-After"]) <= 86_401
    assert len(chat.messages()) == 2
    wait_for(lambda: today()["replies"] == 4)
    assert today()["reply_tokens"] == 8 + 2 * 3 + 8
    seen = str([house.ada.api.get(path) for path in ("/accounts", "/requests", "/status", "/passes", "/people")])
    assert ("Secret" in seen, chat.id in seen) == (False, False)
    house.ada.api.patch(f"/people/{guest.id}", {"daily_limit": None})
    assert complete().ok


def test_an_open_reply_counts_and_a_round_ends_at_the_limit(house):
    guest = limited(house, 1)
    (endless := Chat(guest, sampling=ENDLESS)).send("Go on")
    other = Chat(guest)
    assert other.api.call("POST", f"{other.path}/replies", {"id": new_id()}).status_code == 429
    endless.stop()

    guest = limited(house, 2)
    scene = scene_with(guest, offered_card(house.ann))
    scene.reply(turns=10)
    wait_for(lambda: not scene.conversation()["replying"])
    assert len(scene.messages()) == 2


def test_sending_someone_away_gets_no_reply_past_the_limit(house):
    chat = Chat(limited(house, 0))
    chat.share(house.ben)
    chat.change(answers="round")
    chat.add("Only Ben is still to speak")
    chat.change(away=[f"@{house.ben.id}"])
    assert len(chat.messages()) == 1
