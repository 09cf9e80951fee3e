"""Three models, of which two may be loaded together. `first` is the current one."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import requests

from fireside.kernels.paging import PAGE_TOKENS
from tests.support.client import ENDLESS, WORDS, Chat, growing_reply, pages_of
from tests.support.people import House
from tests.support.server import wait_for
from tests.support.tiny import write_tiny_model

HELLO = [{"role": "user", "content": "Hello"}]
STORY = "Once upon a time there was a fire. " * 5
STORY_PAGES = 4  # at least


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    for seed, name in enumerate(["first", "second", "third"]):
        write_tiny_model(folder / "models" / name, seed=seed, context=2**16 if name == "first" else 512)
    write_tiny_model(folder / "models" / "lame", config={"num_hidden_layers": 3})
    environment = os.environ | {"HF_HUB_CACHE": str(folder / "no-hub")}
    arguments = "--threads", "1", "--max-models", "2"
    with House(folder, folder / "models" / "first", *arguments, environment=environment) as house:
        yield house
        assert "Traceback" not in house.output()


def path_of(house, name):
    return str(house.data_folder / "models" / name)


def change(house, name, **parts):
    return house.owner.api.patch("/model-profile", {"model": path_of(house, name), **parts})


def presences(house):
    status = house.owner.api.get("/status")
    return {each["name"].rpartition(os.sep)[2]: each["presence"] for each in [status["model"], *status["other_models"]]}


def call(person, route="/v1/chat/completions", **fields):
    body = {"messages": HELLO, "max_tokens": 3, **WORDS} | fields
    return requests.post(person.url + route, json=body, headers=person.api.headers)


def tell_story(house, chat, story):
    chat.ask(story)
    wait_for(lambda: len(pages_of(house, chat)) > STORY_PAGES)


def listed(person):
    return [each["id"] for each in requests.get(f"{person.url}/v1/models", headers=person.api.headers).json()["data"]]


def test_a_name_reaches_its_model_for_those_who_may_use_it(house):
    owner, ann, ben = house.owner, house.ann, house.ben
    assert (listed(owner), listed(ann)) == (["first", "lame", "second", "third"], ["first"])
    assert call(ann, model="gpt-4").json()["model"] == "first"
    assert call(ann, model="second").json()["error"]["code"] == "forbidden"
    chat = Chat(ann, model="second")
    assert chat.ask("Hello")["model"] == "first"
    assert presences(house) == {"first": "loaded"}

    change(house, "second", users={"people": [ann.id, "nobody"]}, options={"context": 400})
    assert (listed(ann), listed(ben)) == (["first", "second"], ["first"])
    assert [each["name"] for each in ann.api.get("/model-choices")] == ["first", "second"]
    assert call(ann, model="SECOND").json()["model"] == chat.ask("Hello")["model"] == "second"
    assert call(ben, model=path_of(house, "second")).status_code == 403
    assert call(ann).json()["model"] == "first"
    assert presences(house) == {"first": "loaded", "second": "loaded"}
    assert owner.api.get("/status")["other_models"][0]["info"]["context"] == 400

    guest = house.newcomer()
    assert change(house, "third", users={"people": [guest.id]})["users"]["people"] == [guest.id]
    owner.api.delete(f"/people/{guest.id}")
    assert owner.api.get("/model-profile", model=path_of(house, "third"))["users"]["people"] == []
    change(house, "third", users={"everyone": True})
    assert listed(ben) == ["first", "third"]


def test_a_managed_account_has_only_its_chosen_models_in_a_members_room_too(house):
    def names():
        return [each["name"] for each in kit.api.get("/model-choices")]

    kit, member = house.kit, house.newcomer()
    house.owner.api.put("/house", {"instructions": "Be gentle."})
    change(house, "third", users={"everyone": True})
    assert names() == ["first"]
    house.owner.api.patch(f"/people/{kit.id}", {"chosen": [{"kind": "model", "id": path_of(house, "second")}]})
    assert names() == ["second"]
    assert Chat(kit, model="first").ask("Hello")["model"] == "second"
    room = Chat(member).share(kit)
    assert room.api.call("POST", f"{room.path}/replies", {"id": "refused"}).status_code == 409
    change(house, "second", users={"people": [kit.id, member.id, house.ann.id]})
    assert room.reply()["model"] == "second"


def test_a_switch_waits_for_running_replies_and_each_model_keeps_its_cache_until_that_is_deleted(house):
    owner = house.owner
    kept, doomed = Chat(owner, model="second"), Chat(owner, model="second")
    tell_story(house, kept, STORY)
    tell_story(house, doomed, STORY.upper())
    busy = [Chat(owner, model=name, sampling=ENDLESS) for name in ("first", "second")]
    replies = [growing_reply(chat) for chat in busy]
    try:
        late = Chat(owner, model="third")
        asked = late.send("Hello")
        wait_for(lambda: presences(house).get("third") == "waiting")
        written = len(busy[1].message(replies[1])["content"])
        wait_for(lambda: len(busy[1].message(replies[1])["content"]) > written)
        busy[1].stop()
        assert late.ended(asked)["model"] == "third"
        assert [chat.message(id)["status"] for chat, id in zip(busy, replies, strict=True)] == ["writing", "stopped"]
    finally:
        for chat in busy:
            chat.stop()
    assert presences(house) == {"first": "loaded", "second": "unloaded", "third": "loaded"}

    doomed.api.delete(doomed.path)
    wait_for(lambda: not pages_of(house, doomed))
    assert len(pages_of(house, kept)) >= STORY_PAGES


def test_an_idle_model_unloads_and_comes_back_for_a_message_but_not_for_typing(house):
    chat = Chat(house.ann)
    tell_story(house, chat, STORY)
    change(house, "first", settings={"idle_minutes": 0.001})
    wait_for(lambda: presences(house)["first"] == "unloaded")
    change(house, "first", settings={})
    assert house.health() == 200
    assert chat.api.put(f"{chat.path}/draft", {"content": "Typing"})["tokens"]
    assert call(house.ann, "/tokenize", content="Typing").json()["count"]
    assert presences(house)["first"] == "unloaded"
    with ThreadPoolExecutor() as pool:
        called = pool.submit(call, house.ann)
        assert chat.ask("And then?")["usage"]["cached_tokens"] >= STORY_PAGES * PAGE_TOKENS
        assert called.result().json()["model"] == "first"


def test_a_model_that_cannot_load_fails_its_own_requests_and_unloads_nothing(house):
    before = presences(house)
    answer = call(house.owner, model="lame")
    assert (answer.status_code, "layers.2" in answer.json()["error"]["message"]) == (500, True)
    assert presences(house) == before | {"lame": "unloaded"}
    house.owner.api.delete("/model", model=path_of(house, "third"))
    assert presences(house) == before | {"lame": "unloaded", "third": "unloaded"}


def test_a_models_own_template_and_sampling_hold_at_once_and_a_bad_one_changes_nothing(house):
    template = "{% for message in messages %}[{{ message.role }}] {{ message.content }}\n{% endfor %}[assistant]"
    settings = {"chat_template": template, "sampling": {"max_tokens": 2, "logit_bias": {"260": 100}}}
    change(house, "first", settings=settings)
    assert house.owner.api.get("/status")["model"]["sampling"]["logit_bias"] == {"260": 100}
    for part in {"chat_template": "{% for"}, {"chat_template": "Hello"}, {"sampling": {"top_p": 2}}, {"idle": 1}:
        refused = house.owner.api.call("PATCH", "/model-profile", {"model": path_of(house, "first"), "settings": part})
        assert refused.status_code == 400
    assert house.owner.api.call("PATCH", "/model-profile", {"model": "no/such", "settings": {}}).status_code == 404
    answer = call(house.ann, max_tokens=None, return_prompt_text=True).json()
    assert (answer["prompt_text"], answer["usage"]["completion_tokens"]) == ("[user] Hello\n[assistant]", 2)
    (chat := Chat(house.ann)).add("Hello")
    assert chat.prompt() == answer["prompt_text"]
    change(house, "first", settings={})
    assert "[user]" not in chat.prompt()


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("/v1/chat/completions", {}),
        ("/v1/messages", {}),
        ("/v1/responses", {"input": "Hello"}),
        ("/v1/completions", {"prompt": "Hello"}),
        ("/completion", {"prompt": "Hello"}),
    ],
)
def test_every_api_gives_the_prompt_to_a_caller_who_asks(house, route, fields):
    assert "prompt_text" not in call(house.ann, route, **fields).json()
    prompt = call(house.ann, route, **fields, return_prompt_text=True).json()["prompt_text"]
    assert "Hello" in prompt
    lines = call(house.ann, route, **fields, return_prompt_text=True, stream=True).content.splitlines()
    first, *rest = [json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {")]
    assert (first["prompt_text"], any("prompt_text" in event for event in rest)) == (prompt, False)


def test_the_owner_sees_requests_without_their_text_and_cancels_one(house):
    def listed_as(state, route):
        records = house.owner.api.get("/requests")
        wanted = {"state": state, "route": route, "person": ben.id}
        return next((each for each in records if wanted.items() <= each.items() and each["reply_tokens"]), None)

    ben, route = house.ben, "/v1/completions"
    key = {"Authorization": f"Bearer {ben.make_key()['secret']}"}
    chat = Chat(ben, title="Secret", sampling=ENDLESS)
    reply = chat.send("Secret")
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(requests.post, house.url + route, json={"prompt": "Secret", **ENDLESS}, headers=key)
        for each in route, "page":
            running = wait_for(partial(listed_as, "running", each))
            assert ben.api.call("POST", f"/requests/{running['id']}/cancel").status_code == 403
            house.owner.api.post(f"/requests/{running['id']}/cancel")
            ended = wait_for(partial(listed_as, "ended", each))
            assert (ended["error"], ended["model"], ended["key"]) == (
                "cancelled",
                "first",
                "Test" * (each == route) or None,
            )
            assert ended["prompt_tokens"] >= len("Secret") / 2
        assert (endless.result().status_code, chat.ended(reply)["status"]) == (499, "stopped")

    for _ in range(2):
        usage = call(ben, messages=[{"role": "user", "content": STORY}]).json()["usage"]
    call(ben, messages=[{"role": "Secret", "content": "Secret"}])
    records = house.owner.api.get("/requests")
    refused, answered = [each for each in records if each["route"] == "/v1/chat/completions"][:2]
    assert refused["error"] == "invalid"
    assert answered["cached_tokens"] == usage["prompt_tokens_details"]["cached_tokens"] > 0
    assert (answered["prompt_tokens"], answered["reply_tokens"]) == (usage["prompt_tokens"], 3)
    assert not any(text in str(records) for text in ("Secret", chat.id))
