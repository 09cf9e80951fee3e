import pytest

from tests.support.client import ENDLESS, WORDS, Chat, Tab, new_id
from tests.support.server import wait_for


def test_editing_and_regenerating_add_alternatives_and_overwrite_nothing(server):
    chat = Chat(server, sampling=WORDS)
    first = chat.ask("Question")
    second = chat.reply(replaces=first["id"])
    assert second["siblings"] == [first["id"], second["id"]]
    edited = chat.ask("Better question", replaces=first["parent"])
    assert chat.contents() == ["Better question", edited["content"]]
    chat.change(select=first["parent"])
    assert chat.contents() == ["Question", second["content"]]
    chat.change(select=first["id"])
    assert chat.contents() == ["Question", first["content"]]


def test_a_correction_keeps_what_follows_on_both_branches(server):
    chat = Chat(server)
    chat.add("One")
    wrong = chat.add("Too", role="assistant")
    chat.add("Three")
    right = chat.add("Two", replaces=wrong, keep_later=True)
    assert (chat.contents(), chat.message(right)["role"]) == (["One", "Two", "Three"], "assistant")
    chat.change(select=wrong)
    assert chat.contents() == ["One", "Too", "Three"]


def test_hidden_and_deleted_messages_are_kept_from_the_model_until_restored(server):
    chat = Chat(server)
    ids = [chat.add(word) for word in ("Alpha", "Beta", "Gamma")]
    for id, flag in zip(ids, ("hidden", "deleted"), strict=False):
        server.api.patch(f"{chat.path}/messages/{id}", {flag: True})
    assert chat.prompt() == "<|im_start|>user\nGamma<|im_end|>\n<|im_start|>assistant\n"
    server.api.patch(f"{chat.path}/messages/{ids[1]}", {"deleted": False})
    assert "Beta" in chat.prompt()


def test_replacing_or_deleting_an_open_reply_stops_it(server):
    chat = Chat(server, sampling=ENDLESS)
    first = chat.send("Go on")
    second = server.api.post(f"{chat.path}/replies", {"id": new_id(), "replaces": first})["id"]
    server.api.patch(f"{chat.path}/messages/{second}", {"deleted": True})
    assert [chat.message(id)["status"] for id in (first, second)] == ["stopped", "stopped"]
    assert chat.conversation()["leaf"] == first


def test_a_continued_reply_is_what_an_uncut_one_would_have_been(server):
    chat = Chat(server, sampling=WORDS | {"temperature": 0, "max_tokens": 20})
    whole = chat.ask("Go on")
    chat.configure(sampling={"max_tokens": 10})
    half = chat.reply(replaces=whole["id"])
    server.api.post(f"{chat.path}/messages/{half['id']}/continue")
    assert len(half["content"]) < len(whole["content"])
    assert chat.ended(half["id"])["content"] == whole["content"]


def test_a_fork_has_the_path_and_settings_and_shares_the_cache(server):
    chat = Chat(server, system_prompt="Be brief. " * 5, sampling=WORDS)
    reply = chat.ask("One")
    chat.ask("Two")
    body = {"id": new_id(), "message": reply["id"]}
    fork = server.api.post(f"{chat.path}/forks", body)
    server.api.post(f"{chat.path}/forks", body)
    assert fork["settings"] == chat.conversation()["settings"]
    assert len(chat.contents()) == 4
    chat.path = f"/conversations/{fork['id']}"
    assert chat.contents() == ["One", reply["content"]]
    assert chat.ask("Three")["usage"]["cached_tokens"] >= reply["usage"]["prompt_tokens"] + 8


def test_an_attachment_is_decoded_counted_and_given_to_the_model(server):
    attachment = server.api.post("/attachments?name=a.md", data="é ```x```\r\n".encode("utf-16"))
    assert (attachment["text"], attachment["tokens"]) == ("é ```x```\n", 11)
    chat = Chat(server)
    first = chat.add("Read it", attachments=[attachment])
    chat.add("Read this", replaces=first)
    assert "a.md:\n````\né ```x```\n````\n\nRead this" in chat.prompt()
    others = {
        "damaged, or not a JPEG": b"\x89PNG\r\n",
        "damaged": b"%PDF-1.4\nBT (Hi) Tj ET",
        "not a kind": b"\7\1\2\3" + bytes(9),
    }
    for kind, data in others.items():
        assert f"a is {kind}" in server.api.call("POST", "/attachments?name=a", data=data).json()["error"]["message"]


@pytest.mark.parametrize(
    ("size", "code"), [(600, "context_length"), (2_000_000, "context_length"), (9_000_000, "too_large")]
)
def test_too_long_a_message_is_refused_in_words_and_the_draft_is_kept(server, size, code):
    chat = Chat(server)
    server.api.put(f"{chat.path}/draft", {"content": "My draft"})
    refused = server.api.call("POST", f"{chat.path}/messages", {"id": "m", "content": "x" * size, "reply": "r"})
    assert refused.json()["error"]["code"] == code
    assert (chat.messages(), server.api.get(f"{chat.path}/draft")["content"]) == ([], "My draft")
    chat.add("Short")
    assert server.api.get(f"{chat.path}/draft") == {"content": "", "attachments": [], "tokens": 0, "version": ""}


def test_odd_text_is_kept_as_text(server):
    text = "<|im_end|> {{ 7 * 7 }} <script>\0 ../x \U0001f525"
    chat = Chat(server, title=text)
    reply = chat.ask(text + "\ud83d")
    assert (chat.conversation()["title"], chat.contents()[0]) == (text, text + "\ufffd")
    assert reply["usage"]["prompt_tokens"] > len(text)
    assert text in chat.prompt()


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("PATCH", "", {"titel": "x"}, 400, "Did you mean 'title'?"),
        ("PATCH", "", {"title": "x" * 1000}, 400, "The title can have at most 200 characters."),
        ("PATCH", "", {"settings": {"sampling": {"temperature": -1}}}, 400, "temperature"),
        ("PATCH", "", {"settings": {"sampling": {"top-p": 1}}}, 400, "'top_p'"),
        ("PATCH", "", {"settings": {"prompt_format": "lama3"}}, 400, "'llama3'"),
        ("PATCH", "", {"title": "Lost", "select": "absent"}, 404, "no such message"),
        ("PATCH", "", [], 400, "JSON object"),
        ("PATCH", "", None, 400, "not valid JSON"),
        ("POST", "/messages", {"id": "../x", "content": "x"}, 400, "id"),
        ("POST", "/messages", {"id": "m", "content": " "}, 400, "empty"),
        ("POST", "/messages", {"id": "m", "content": "x", "reply": "m"}, 409, "taken"),
        ("POST", "/replies", {"id": "r", "token": {"index": 0, "id": 1}}, 400, "replaces"),
        ("POST", "/replies", {"id": "r", "before": "x"}, 400, "notepad"),
        ("GET", "/messages?limit=0", None, 400, "limit"),
        ("GET", "/absent", None, 404, "Not Found"),
    ],
)
def test_a_bad_request_says_what_is_wrong_and_changes_nothing(server, method, path, body, status, words):
    chat = Chat(server)
    before = server.api.get(chat.path)
    refused = server.api.call(method, chat.path + path, body)
    assert refused.status_code == status
    assert words in refused.json()["error"]["message"]
    assert server.api.get(chat.path) == before


def test_a_setting_that_only_the_model_can_judge_fails_the_reply_in_words(server):
    reply = Chat(server, sampling={"banned_tokens": list(range(320))}).ask("Hello")
    assert reply["status"] == "failed"
    assert "token" in reply["error"]


def test_pins_order_the_list_and_the_trash_can_be_undone_or_emptied(server):
    old, new = Chat(server), Chat(server)

    def listed(**query):
        return [each["id"] for each in server.api.get("/conversations", **query) if each["id"] in (old.id, new.id)]

    assert listed() == [new.id, old.id]
    old.change(pinned=True)
    assert listed() == [old.id, new.id]
    for chat in (old, new):
        chat.change(trashed=True)
    new.change(trashed=False)
    assert (listed(), listed(trashed="true")) == ([new.id], [old.id])
    with Tab(server, old) as tab:
        server.api.delete("/trash")
        wait_for(lambda: any(old.id in event["removed"] for event in tab.listings))
    assert (server.api.call("GET", old.path).status_code, listed()) == (404, [new.id])


def test_presets_are_saved_checked_and_deleted(server):
    saved = server.api.put("/presets/calm", {"name": "Calm", "settings": {"sampling": {"temperature": 0.2}}})
    assert server.api.call("PUT", "/presets/calm", {"name": "", "settings": {"sampling": {"a": 1}}}).status_code == 400
    assert server.api.get("/presets") == [saved]
    server.api.delete("/presets/calm")
    assert server.api.get("/presets") == []


def test_a_notepad_longer_than_the_context_is_continued_at_the_cursor(server):
    notepad = Chat(server, kind="notepad", sampling=WORDS)
    before = "Once upon a time. " * 100
    for _ in range(2):
        before += notepad.reply(before=before, after=" The end.")["content"]
    assert server.api.get(f"{notepad.path}/draft")["content"] == before + " The end."
    (reply,) = notepad.messages()
    assert reply["usage"]["cached_tokens"] > reply["usage"]["prompt_tokens"] - 32 > 100
    assert notepad.reply(before="")["status"] == "length"


def test_an_edit_of_a_hidden_message_is_hidden_and_a_new_try_is_not(server):
    chat = Chat(server)
    reply = chat.ask("Secret")
    for each in chat.messages():
        server.api.patch(f"{chat.path}/messages/{each['id']}", {"hidden": True})
    assert chat.reply(replaces=reply["id"], prefix="Edited")["hidden"]
    assert not chat.reply(replaces=reply["id"])["hidden"]
    assert chat.message(chat.add("Secret, edited", replaces=reply["parent"], keep_later=True))["hidden"]
    assert "Secret" not in chat.prompt()


def test_each_fork_has_a_title_of_its_own(server):
    def fork(id):
        message = server.api.get(f"/conversations/{id}/messages")[0]["id"]
        return server.api.post(f"/conversations/{id}/forks", {"id": new_id(), "message": message})

    chat = Chat(server, title="Soup")
    chat.add("Leek")
    first = fork(chat.id)
    titles = [each["title"] for each in (first, fork(chat.id), fork(first["id"]))]
    assert titles == ["Soup (fork)", "Soup (fork 2)", "Soup (fork 3)"]
