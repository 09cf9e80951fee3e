"""Every way in which a message can leave the server, tried by a person who did not witness it."""

import json
from types import SimpleNamespace

import pytest

from tests.support.client import Chat, Tab, new_id
from tests.support.scenes import Play
from tests.support.server import wait_for

SECRET = "xyzzy"
THE = {"logit_bias": {"261": 100}}  # which is the word "the"


@pytest.fixture(scope="module")
def room(house):
    """Ann has whispered to Odo, who has answered her and then spoken aloud. Neither Ben nor the owner heard."""
    lore = [{"title": "Found", "keys": [SECRET], "content": "It is magic.", "sticky": 9}]
    play = Play(house.owner, ["Odo", "Pip"], order="manual", lore=lore, scan_depth=9)
    ann, ben, odo = play.share(house.ann), play.share(house.ben), play.ids["Odo"]
    opening = play.add("Good evening.")
    document = house.ann.api.post(f"/attachments?name={SECRET}.txt", data=f"The word is {SECRET}.\n" * 300)
    whisper = ann.add(f"Say {SECRET}.{{{{setvar::word::{SECRET}}}}}", whisper=[odo], attachments=[document])
    answer = ann.reply(speaker=odo, prefix=SECRET, direction=SECRET)
    aloud = ann.reply(speaker=odo, whisper=[])
    assert (aloud["sources"][0]["name"], bool(aloud["lore"])) == (f"{SECRET}.txt", True)
    return SimpleNamespace(**locals())


@pytest.fixture(params=["play", "ben"], ids=["the owner", "a player"])
def outsider(request, room):
    return getattr(room, request.param)


def test_reading_gives_only_links(room, outsider):
    assert SECRET in str(room.ann.messages())
    for query in ({}, {"until": room.whisper}, {"through": room.whisper}):
        assert SECRET not in str(outsider.api.get(f"{outsider.path}/messages", **query))
    assert SECRET not in str([outsider.api.get(outsider.path), outsider.api.get("/conversations")])
    opening, *missed, aloud = outsider.messages()
    assert [(each["deleted"], each["author"], each["name"], each["usage"]) for each in missed] == [
        (True, None, None, None)
    ] * 2
    assert (opening["content"], aloud["content"]) == ("Good evening.", room.aloud["content"])
    assert [aloud[name] for name in ("usage", "prompt", "lore", "sources")] == [None, None, [], []]
    assert outsider.conversation()["memory"]["tokens"] == 0


def test_search_finds_it_for_its_witness_alone(room, outsider):
    def found(chat):
        return [hit for hit in chat.api.get("/search", q=SECRET) if hit["conversation"]["id"] == chat.id]

    assert (bool(found(room.ann)), found(outsider)) == (True, [])


@pytest.mark.parametrize("format", ["json", "markdown", "sillytavern"])
def test_exports_leave_it_out(room, outsider, format):
    def exported(chat):
        return chat.api.call("GET", "/export", params={"conversation": chat.id, "format": format}).text

    assert ("Good evening." in exported(outsider), SECRET in exported(room.ann)) == (True, True)
    assert SECRET not in exported(outsider).partition('"lorebooks":[{')[0]  # the owner's own has it as a key
    if format == "json":
        stored = json.loads(exported(outsider))["conversations"][0]["messages"]
        assert "tokens" not in next(each for each in stored if each["id"] == room.answer["id"])


def test_a_fork_leaves_it_out(room, outsider):
    fork = outsider.api.post(f"{outsider.path}/forks", {"id": new_id(), "message": room.aloud["id"]})["id"]
    copied = outsider.api.get(f"/conversations/{fork}/messages")
    assert ([each["content"] for each in copied], SECRET in str(copied)) == (
        ["Good evening.", room.aloud["content"]],
        False,
    )


def test_it_cannot_be_acted_on(room, outsider):
    id = room.answer["id"]
    tries = [
        ("GET", f"/messages/{id}/tokens", None),
        ("PATCH", f"/messages/{id}", {"audience": {}}),
        ("POST", f"/messages/{id}/continue", None),
        ("POST", f"/messages/{id}/approval", {"decision": "once"}),
        ("POST", "/replies", {"id": new_id(), "replaces": id}),
        ("POST", "/messages", {"id": new_id(), "content": "Mine", "replaces": id}),
    ]
    assert {outsider.api.call(verb, outsider.path + path, body).status_code for verb, path, body in tries} == {404}
    for path, body in (("messages", {"content": "Mine"}), ("replies", {})):  # a repeated id gives what it made before
        assert SECRET not in str(outsider.api.post(f"{outsider.path}/{path}", body | {"id": id}))


def test_its_document_cannot_be_read_or_attached(room, outsider):
    path = f"/documents/{room.document['document']}"
    assert {outsider.api.call("GET", f"{path}/{part}").status_code for part in ("index", "passages")} == {404}
    naming = {"id": new_id(), "content": "Mine", "attachments": [room.document]}
    assert outsider.api.call("POST", f"{outsider.path}/messages", naming).status_code == 404


def test_the_prompt_view_shows_its_owner_only_what_they_witnessed(room):
    for query in ({}, {"speaker": room.odo}, {"message": room.aloud["id"]}):
        view = room.play.view(**query)
        assert (SECRET in str(view), view["lore"], view["changed"]) == (False, [], False)
    assert (view["missed"], view["withheld"]) == (0, 2)
    assert room.play.api.call("GET", f"{room.play.path}/prompt?message={room.answer['id']}").status_code == 404


def test_an_import_over_the_conversation_cannot_confirm_a_guess(house):
    chat = Chat(house.owner)
    ann, _ = chat.share(house.ann), chat.share(house.ben)
    ann.add(SECRET, whisper=[f"@{house.ben.id}"])
    exported = chat.api.get("/export", conversation=chat.id)
    for guess in (SECRET, "wrong"):
        exported["conversations"][0]["messages"][0]["content"] = guess
        assert chat.api.post("/import", data=json.dumps(exported))["imported"]


def test_macros_and_a_turn_written_for_someone_do_not_draw_on_it(house):
    play = Play(house.owner, ["Odo"], order="manual")
    ann, ben = play.share(house.ann), play.share(house.ben)
    play.add(f"{SECRET}{{{{setvar::word::{SECRET}}}}}", whisper=[f"@{house.ann.id}"])
    assert ben.message(ben.add("[{{lastMessage}}{{getvar::word}}]"))["content"] == "[]"
    for chat, knows in ((ben, False), (ann, True)):
        written = chat.reply(speaker="player", whisper=[])
        view = play.view(message=written["id"])
        assert (SECRET in view["text"], view["changed"]) == (knows, False)


def test_sockets_stream_it_to_its_witnesses_alone_and_keep_the_reasoning_that_follows(house):
    play = Play(house.owner, ["Odo"], sampling=THE | {"max_tokens": 300})
    play.configure(reasoning_effort="high", reasoning_budget=200)
    ann, ben = play.share(house.ann), play.share(house.ben)
    opening = ben.add("Good evening.")
    with Tab(house.ann, ann) as hers, Tab(house.ben, ben) as his:
        answer = hers.ended(ann.send(SECRET, whisper=[play.ids["Odo"]]))
        aloud = ann.send("Aloud.")
        assert (bool(hers.ended(aloud)["reasoning"]), his.ended(aloud)["content"]) == (True, hers.text(aloud))
        assert (bool(answer["content"]), his.text(answer["id"]), SECRET in str(his.updates)) == (True, "", False)
        sent = [part for update in his.updates for part in (*update["messages"], *update["growth"])]
        assert not any(part.get("reasoning") or part.get("message") == answer["id"] for part in sent)
        assert not any(update["reading"] for update in his.updates)

        for id in (answer["id"], answer["parent"], ann.message(aloud)["parent"]):  # before a correction copies them
            ann.api.patch(f"{ann.path}/messages/{id}", {"deleted": True})
        ben.add("Good day.", replaces=opening, keep_later=True)
        assert [(each["deleted"], each["reasoning"]) for each in ben.messages()] == [
            (is_link, "") for is_link in (False, True, True, False)
        ]

        ann.api.patch(f"{ann.path}/messages/{answer['parent']}", {"audience": {}})
        wait_for(lambda: his.text(answer["parent"]) == SECRET)


def test_the_model_of_a_plain_room_hears_no_whisper_and_names_it_from_what_all_heard(house):
    chat = Chat(house.owner, title="", sampling=THE, reasoning_effort="none")
    ann, ben = chat.share(house.ann), chat.share(house.ben)
    chat.add(SECRET, whisper=[f"@{house.ann.id}"], reply=new_id())
    assert (ann.contents(), ben.contents()) == ([SECRET], [""])
    chat.ask("Hello.")
    assert SECRET not in chat.prompt() + wait_for(lambda: ben.conversation()["title"])
    body = {"id": new_id(), "content": "Psst.", "whisper": ["narrator"]}
    assert chat.api.call("POST", f"{chat.path}/messages", body).status_code == 404


def test_people_join_late_go_away_and_are_caught_up_by_the_owner_alone(house):
    chat, witness = Chat(house.owner, sampling=THE, reasoning_effort="none"), f"@{house.ben.id}"
    chat.add("Before.")
    chat.api.put(f"{chat.path}/members/{house.ben.id}", {"access": "play", "late": True})
    ben = chat.of(house.ben)
    chat.change(answers="round")
    chat.add("Together.", reply=new_id())
    chat.change(away=[witness])  # the round no longer waits for him
    assert chat.ended(chat.messages()[2]["id"])["audience"] == {"absent": [witness]}
    assert ben.contents() == ["", "Together.", ""]
    assert ben.api.call("POST", f"{ben.path}/messages", {"id": new_id(), "content": "Hey!"}).status_code == 409
    assert {ben.api.call("PATCH", ben.path, each).status_code for each in ({"away": []}, {"catch_up": witness})} == {
        403
    }
    chat.change(away=[], catch_up=witness)
    assert ben.contents() == chat.contents()

    reply = chat.messages()[2]["id"]
    ben.api.patch(f"{ben.path}/messages/{reply}", {"audience": {"whisper": [witness]}})
    assert chat.message(reply)["content"], "only its author can take a message from the owner"
