"""Long documents through the server, with the real embedding model."""

import json
import os
import sqlite3
from contextlib import closing
from itertools import pairwise

import psutil
import pytest

from tests.support.client import WORDS, Chat, new_id
from tests.support.documents import handbook
from tests.support.server import Server, has_exited, wait_for

FACTS = {
    12: "The lease forbids tenants from keeping cats or dogs in the flat.",
    27: "The blaze was started by a faulty toaster in the staff canteen.",
    33: "Ask for part QZ-4471.",
}


def upload(person, facts=FACTS, name="handbook.pdf", pages=40):
    return person.api.post(f"/attachments?name={name}", data=handbook(facts, pages))


def index(person, file):
    return person.api.get(f"/documents/{file['document']}/index")


def can_read(person, file):
    (status,) = {
        person.api.call("GET", f"/documents/{file['document']}/{part}").status_code for part in ("index", "passages")
    }
    return {200: True, 404: False}[status]


def given(chat, reply):
    shown = chat.api.get(f"{chat.path}/prompt", message=reply["id"])
    assert not shown["changed"]
    return shown["text"]


def test_each_question_gets_its_own_page_after_the_cached_prefix(house):
    file, chat = upload(house.ann), Chat(house.ann, sampling=WORDS, system_prompt="Be brief. " * 30)
    assert file["text"] == ""
    first = chat.ask("Are pets allowed in the apartment?", attachments=[file])
    assert [first["sources"][0][key] for key in ("name", "place")] == ["handbook.pdf", "Page 12"]
    assert FACTS[12] in given(chat, first).partition("[1] handbook.pdf, Page 12\n")[2].partition("[2]")[0].replace(
        "\n", " "
    )
    second = chat.ask("Was hat das Feuer verursacht?")
    assert second["sources"][0]["place"] == "Page 27"
    before, _, after = given(chat, second).partition("Passages from")
    assert ("pets allowed" in before, "lease" in before, "toaster" in after) == (True, False, True)
    assert second["usage"]["cached_tokens"] > 300
    assert "Page 27" in [each["place"] for each in chat.ask("When?")["sources"]]
    assert "Page 33" in [each["place"] for each in chat.ask("Who wants qz-4471?")["sources"]]

    source = second["sources"][0]
    stretch = {"start": source["start"], "characters": source["end"] - source["start"]}
    (passage,) = house.ann.api.get(f"/documents/{file['document']}/passages", **stretch)
    assert FACTS[27] in passage["text"].replace("\n", " ")
    mapped = psutil.Process(house.process.pid).memory_maps()
    assert not [each.path for each in mapped if "libtorch" in each.path]


def test_later_hits_are_single_sentences_and_none_is_given_twice(house):
    chat = Chat(house.ann, sampling=WORDS)
    reply = chat.ask("What caused the fire?", attachments=[upload(house.ann)])
    spans = sorted((each["start"], each["end"]) for each in reply["sources"])
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    last = given(chat, reply).partition(f"[{len(spans)}] handbook.pdf, Page ")[2].partition("\n\n")[0]
    assert last.count(".") == 1


def test_a_spreadsheets_rows_come_with_their_header(house):
    rows = [f"{number},Widget {number},{number % 7}" for number in range(400)]
    rows[280:320] = [f"{number},Toaster,4" for number in range(280, 320)]
    text = "\n".join(["[Sheet Stock]", "Stock in May,,", "Number,Article,Shelf", *rows])
    chat = Chat(house.ann, sampling=WORDS)
    reply = chat.ask("Where is the toaster?", attachments=[{"name": "stock.xlsx", "text": text}])
    first = given(chat, reply).partition("[1] stock.xlsx, Sheet Stock\n")[2].partition("[2]")[0]
    assert first.startswith("Number,Article,Shelf\n")
    assert ",Toaster,4\n" in first


@pytest.mark.parametrize("scene", [None, {"note": {"text": "Rain."}}])
def test_a_document_is_searched_after_its_message_has_left_the_window(house, scene):
    chat = Chat(house.ann, sampling=WORDS)
    chat.change(scene=scene)
    attaching = chat.add("", attachments=[upload(house.ann)])
    assert chat.reply()["sources"][0]["place"] == "Page 1"
    for _ in range(6):
        chat.add("Chatter. " * 70)
    reply = chat.ask("What caused the fire?")
    assert ("toaster" in given(chat, reply), "is attached" in given(chat, reply)) == (True, False)
    house.ann.api.patch(f"{chat.path}/messages/{attaching}", {"hidden": True})
    assert chat.ask("What caused the fire?")["sources"] == []


def test_of_files_that_do_not_fit_together_the_longest_are_searched(house):
    files = [{"name": f"{page}.txt", "text": f"{FACTS[page]}\n\n" + "Nothing more. " * page * 6} for page in FACTS]
    chat = Chat(house.ann, sampling=WORDS)
    reply = chat.ask("What caused the fire?", attachments=files)
    assert [bool(each["document"]) for each in chat.messages()[0]["attachments"]] == [False, True, True]
    assert reply["sources"][0]["name"] == "27.txt"
    assert all(FACTS[page] in given(chat, reply) for page in (12, 27))


def test_only_the_uploader_and_a_conversations_members_can_read_it(house):
    file, chat, bens = upload(house.ann, {5: "The vault's code is xyzzy."}), Chat(house.ann), Chat(house.ben)
    chat.add("Look", attachments=[file])
    assert [can_read(each, file) for each in (house.ann, house.ben, house.owner)] == [True, False, False]

    naming = {"id": new_id(), "content": "Mine", "attachments": [file]}
    assert house.ben.api.call("POST", f"{bens.path}/messages", naming).status_code == 404
    assert house.ben.api.call("PUT", f"{bens.path}/draft", {"attachments": [file]}).status_code == 404
    exported = house.ben.api.get("/export", conversation=bens.id)
    exported["conversations"][0] |= {
        "id": new_id(),
        "messages": [naming | {"parent": None, "role": "user", "created": 0}],
    }
    assert house.ben.api.post("/import", data=json.dumps(exported))["imported"]
    assert not can_read(house.ben, file)
    assert "xyzzy" not in str(house.ben.api.get("/export"))

    chat.share(house.ben, "read")
    assert can_read(house.ben, file)
    chat.change(trashed=True)
    assert not can_read(house.ben, file)
    chat.change(trashed=False)
    house.ann.api.delete(f"{chat.path}/members/{house.ben.id}")
    assert not can_read(house.ben, file)


def test_an_export_carries_the_document_and_its_citations(house):
    chat = Chat(house.ann, sampling=WORDS)
    chat.ask("What caused the fire?", attachments=[upload(house.ann)])
    exported = json.dumps(house.ann.api.get("/export", conversation=chat.id))
    (listing,) = house.owner.api.post("/import", data=exported)["imported"]
    copy = chat.of(house.owner)
    copy.path = f"/conversations/{listing['id']}"
    question, reply = copy.messages()
    assert (question["attachments"][0]["text"], can_read(house.owner, reply["sources"][0])) == ("", True)
    assert given(copy, reply) == given(chat, chat.messages()[1])
    assert copy.ask("Are pets allowed?")["sources"][0]["place"] == "Page 12"


@pytest.mark.parametrize("gone", ["conversation", "message", "draft"])
def test_deleting_for_good_erases_passages_and_vectors(house, gone):
    def stored():
        return b"".join(path.read_bytes() for path in house.data_folder.glob("fireside.db*"))

    api, chat, word = house.ann.api, Chat(house.ann), f"{gone}xqword"
    file, unsent = upload(house.ann, {5: f"The secret is {word} and nothing else."}), upload(house.ann, {}, pages=25)
    wait_for(lambda: not index(house.ann, file)["working"])
    with closing(sqlite3.connect(house.data_folder / "fireside.db")) as db:
        (vectors,) = db.execute("SELECT vectors FROM passages WHERE text LIKE ?", [f"%{word}%"]).fetchone()
    if gone == "draft":
        api.put(f"{chat.path}/draft", {"attachments": [file]})
    else:
        message = chat.add("Look", attachments=[file])
        api.post(f"{chat.path}/forks", {"id": (fork := new_id()), "message": message})
        api.delete(f"/conversations/{fork}")
    api.delete("/trash")
    assert can_read(house.ann, file)
    if gone == "message":
        api.patch(f"{chat.path}/messages/{message}", {"deleted": True})
    api.delete("/trash" if gone == "message" else chat.path)
    wait_for(lambda: word.encode() not in stored() and vectors[768:832] not in stored())
    assert (can_read(house.ann, file), can_read(house.ann, unsent)) == (False, True)


def test_words_serve_without_the_model_and_indexing_goes_on_after_a_kill(tmp_path, tiny, embedding_model):
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    with Server(tmp_path, tiny, "--threads", 1, "--embedding-model", "nobody/nothing", environment=offline) as server:
        file, chat = upload(server, pages=240), Chat(server, sampling=WORDS)
        assert chat.ask("Which toasters?", attachments=[file])["sources"][0]["place"] == "Page 27"
        assert "not downloaded yet" in index(server, file)["problem"]

        server.arguments = "--threads", 1, "--embedding-model", embedding_model
        server.restart(wait=False)
        reached = wait_for(lambda: index(server, file)["embedded"], 120)
        children = psutil.Process(server.process.pid).children()
        server.kill()
        wait_for(lambda: all(map(has_exited, children)))
        server.start(wait=False)
        assert reached <= index(server, file)["embedded"] < 240
        wait_for(lambda: not index(server, file)["working"], 200)
        assert chat.ask("Are pets allowed?")["sources"][0]["place"] == "Page 12"
