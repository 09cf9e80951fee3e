"""Pictures in conversations and in the OpenAI API, on a shared server."""

import json

import openai
import pytest

from tests.support.client import Chat, new_id
from tests.support.people import House
from tests.support.server import wait_for
from tests.support.vision import blotches, data_url, file_of, write_seeing


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    write_seeing(model := tmp_path_factory.mktemp("seeing"), "qwen3_5")
    with House(tmp_path_factory.mktemp("data"), model, "--threads", 1, "--context", 512) as house:
        assert house.owner
        yield house


def upload(person, seed, size=(80, 80)):
    return person.api.post("/attachments?name=a.png", data=file_of(blotches(*size, seed)))


def fetch(person, attachment):
    return person.api.call("GET", f"/pictures/{attachment['picture']['id']}")


def refusal(chat, attachment, **fields):
    body = {"id": new_id(), "content": "", "attachments": [attachment], **fields}
    return chat.api.call("POST", f"{chat.path}/messages", body).json()["error"]["message"]


def test_a_picture_stays_cached_through_later_turns_edits_and_forks(house):
    picture, chat = upload(house.ann, 1), Chat(house.ann)
    assert (picture["picture"]["width"], picture["text"], picture["tokens"]) == (80, "", 104)
    first = chat.ask("", attachments=[picture])
    assert first["usage"]["prompt_tokens"] > 100
    assert chat.reply(replaces=first["id"])["usage"]["cached_tokens"] > 100
    assert chat.ask("Why?")["usage"]["cached_tokens"] > 100
    chat.add("Look", replaces=first["parent"])
    assert "user\n[picture]Look<" in chat.prompt()
    fork = house.ann.api.post(f"{chat.path}/forks", {"id": new_id(), "message": first["id"]})["id"]
    house.ann.api.delete(chat.path)
    assert house.ann.api.get(f"/conversations/{fork}/messages")[0]["attachments"] == [picture]
    assert fetch(house.ann, picture).headers["Content-Type"] == "image/png"


@pytest.mark.parametrize("prompt_format", [None, "plain"])
def test_the_characters_of_a_scene_see_a_picture(house, prompt_format):
    house.ann.api.put("/characters/bo", {"name": "Bo"})
    chat = Chat(house.ann, prompt_format=prompt_format)
    chat.change(scene={"cast": [{"character": "bo"}]})
    assert chat.ask("Look, Bo", attachments=[upload(house.ann, 1)])["usage"]["prompt_tokens"] > 100
    assert chat.prompt().count("[picture]") == 1


def test_a_picture_that_cannot_fit_is_refused_and_the_draft_stays(house):
    picture, chat = upload(house.ann, 2, (400, 400)), Chat(house.ann)
    house.ann.api.put(f"{chat.path}/draft", {"attachments": [picture]})
    assert "leaves no room for a reply" in refusal(chat, picture)
    assert house.ann.api.get(f"{chat.path}/draft")["attachments"] == [picture]


def test_only_those_who_may_read_a_message_can_fetch_or_attach_its_picture(house):
    picture, chat, own = upload(house.ann, 3), Chat(house.ann), Chat(house.ben)
    house.ann.api.put(f"{chat.path}/draft", {"attachments": [picture]})
    chat.share(house.ben, "read")
    assert [fetch(each, picture).status_code for each in (house.ann, house.ben, house)] == [200, 404, 401]
    chat.add("See", attachments=[picture], whisper=[f"@{house.ann.id}"])
    assert fetch(house.ben, picture).status_code == 404
    chat.add("See", attachments=[picture])
    assert [fetch(each, picture).status_code for each in (house.ben, house.owner)] == [200, 404]
    chat.change(trashed=True)
    assert fetch(house.ben, picture).status_code == 404
    chat.change(trashed=False)
    house.ann.api.delete(f"{chat.path}/members/{house.ben.id}")

    assert "no longer on the server" in refusal(own, picture)
    assert house.ben.api.call("PUT", f"{own.path}/draft", {"attachments": [picture]}).status_code == 404
    own.add("", attachments=[{"name": "a.txt", "text": json.dumps(picture, separators=",:")}])
    exported = house.ann.api.get("/export", conversation=chat.id)
    exported["conversations"][0]["pictures"] = {}
    report = house.ben.api.post("/import", data=json.dumps(exported))
    assert report["skipped"] == ["A picture that is missing, damaged or too large"]
    assert fetch(house.ben, picture).status_code == 404


def test_an_export_carries_its_pictures(house):
    picture, chat = upload(house.ann, 4), Chat(house.ann)
    chat.add("See", attachments=[picture])
    data, exported = fetch(house.ann, picture).content, house.ann.api.get("/export", conversation=chat.id)
    (listing,) = house.ben.api.post("/import", data=json.dumps(exported))["imported"]
    (copy,) = house.ben.api.get(f"/conversations/{listing['id']}/messages")[0]["attachments"]
    assert fetch(house.ben, copy).content == data
    assert house.ben.api.post("/import", data=json.dumps(exported))["duplicates"] == 1
    markdown = house.ann.api.call("GET", f"/export?format=markdown&conversation={chat.id}").text
    assert f"]({data_url(data)})\n\n[Picture: a.png]\nSee" in markdown


@pytest.mark.parametrize("whole", [True, False], ids=["conversation", "message"])
def test_a_picture_that_is_deleted_for_good_leaves_the_database_file(house, whole):
    picture, unsent, chat = upload(house.ann, 5 + whole), upload(house.ann, 7), Chat(house.ann)
    message, sample = chat.add("See", attachments=[picture]), fetch(house.ann, picture).content[100:140]

    def is_on_disk():
        return any(sample in path.read_bytes() for path in house.data_folder.glob("fireside.db*"))

    assert is_on_disk()
    if whole:
        chat.change(trashed=True)
    else:
        house.ann.api.patch(f"{chat.path}/messages/{message}", {"deleted": True})
    house.ann.api.delete("/trash")
    wait_for(lambda: not is_on_disk())
    assert [fetch(house.ann, each).status_code for each in (picture, unsent)] == [404, 200]


def test_the_openai_client_sends_pictures_and_no_address_is_fetched(house):
    client = openai.OpenAI(base_url=f"{house.url}/v1", api_key=house.ann.make_key()["secret"], max_retries=0)

    def ask(url):
        content = [{"type": "image_url", "image_url": {"url": url, "detail": "low"}}, {"type": "text", "text": "Hm?"}]
        messages = [{"role": "user", "content": content}]
        return client.chat.completions.create(model="any", messages=messages, max_tokens=2).usage

    first, again, other = (ask(data_url(file_of(blotches(80, 80, seed)))) for seed in (8, 8, 9))
    assert first.prompt_tokens > again.prompt_tokens_details.cached_tokens > 100
    assert other.prompt_tokens_details.cached_tokens < 10
    for url, words in (f"{house.url}/static/icons/app.png", "fetches no address"), (data_url(b"Oak"), "is damaged"):
        with pytest.raises(openai.BadRequestError, match=words) as refused:
            ask(url)
        assert refused.value.param == "messages[0].content[0]"


def test_a_model_that_cannot_see_refuses_new_pictures_and_is_told_of_old_ones(house):
    picture, chat = upload(house.ann, 10), Chat(house.ann)
    message = chat.add("See", attachments=[picture])

    def load(vision):
        house.owner.api.put("/model", {"model": str(house.model), "options": {"vision": vision}})
        wait_for(lambda: (info := house.owner.api.get("/status")["model"]["info"]) and bool(info["vision"]) == vision)

    load(vision=False)
    assert "cannot see pictures" in refusal(chat, picture, reply=new_id())
    assert chat.ask("Look", replaces=message)["status"] == "length"
    assert "(a.png is attached. It is a picture, which you cannot see.)\nLook" in chat.prompt()
    load(vision=True)
