"""What can only be checked with a model that makes sense."""

import pytest

from tests.support.client import Chat
from tests.support.server import wait_for

SENSIBLE = {"temperature": 0, "ignore_eos": False, "max_tokens": 24}


@pytest.fixture
def chat(talker):
    return Chat(talker, sampling=SENSIBLE)


def tokens_of(chat, message):
    tokens = chat.api.get(f"{chat.path}/messages/{message['id']}/tokens")
    assert "".join(token["text"] for token in tokens) == message["content"]
    return tokens


def test_it_answers_remembers_and_gives_a_title(talker):
    chat = Chat(talker, title="", sampling=SENSIBLE)
    first = chat.ask("What is the capital of France?")
    assert (first["status"], first["content"]) == ("done", "The capital of France is Paris.")
    title = wait_for(lambda: chat.conversation()["title"])
    assert "Paris" in title or "France" in title
    second = chat.ask("And of Spain?")
    assert "Madrid" in second["content"]
    assert second["usage"]["cached_tokens"] >= first["usage"]["prompt_tokens"] + first["usage"]["reply_tokens"]


def test_a_reply_starts_with_the_users_words_even_half_of_one(chat):
    chat.add("What is the capital of France?")
    reply = chat.reply(prefix="Arr, the capital be Par")
    assert reply["content"].startswith("Arr, the capital be Paris")
    typed, healed, *_ = tokens_of(chat, reply)
    assert (typed["text"], typed["probability"], healed["text"]) == ("Arr, the capital be", None, " Paris")


def test_choosing_another_token_branches_there(chat):
    first = chat.ask("What is the capital of France?")
    tokens = tokens_of(chat, first)
    assert tokens[1]["probability"] == tokens[1]["alternatives"][0]["probability"] > 0.5
    other = tokens[1]["alternatives"][2]
    second = chat.reply(replaces=first["id"], token={"index": 1, "id": other["id"]})
    branched = tokens_of(chat, second)
    assert [token["id"] for token in branched[:2]] == [tokens[0]["id"], other["id"]]
    assert (branched[1]["probability"], second["siblings"]) == (other["probability"], [first["id"], second["id"]])
    assert len(branched) > 2


def test_continuing_a_finished_reply_adds_to_it(chat):
    reply = chat.ask("What is the capital of France?")
    chat.api.post(f"{chat.path}/messages/{reply['id']}/continue")
    longer = chat.ended(reply["id"])
    assert longer["content"].removeprefix(reply["content"] + "\n\n")[:1].isalnum()
    assert len(tokens_of(chat, longer)) > 9


def test_a_reply_cut_inside_a_character_goes_on_with_the_whole_of_it(chat):
    chat.add("Repeat this: 🦔🦔🦔🦔🦔🦔")
    chat.configure(sampling={"max_tokens": 4})
    cut = chat.reply(prefix="🦔🦔🦔🦔🦔🦔 🦔🦔🦔")
    chat.api.post(f"{chat.path}/messages/{cut['id']}/continue")
    longer = chat.ended(cut["id"])["content"]
    assert longer.count("🦔") > cut["content"].count("🦔") > 9
    assert "\ufffd" not in longer


def test_stop_strings_and_the_prompt_format_are_the_conversations_own(chat):
    chat.configure(sampling={"stop": ["nce is"]})
    cut = chat.ask("What is the capital of France?")
    assert (cut["content"], tokens_of(chat, cut)[-1]["text"]) == ("The capital of Fra", " Fra")
    chat.configure(stop_at_newline=True, prompt_format="Plain")
    assert chat.conversation()["settings"]["prompt_format"] == "plain"
    chat.add("List three fruits, one on each line.")
    assert "User: List three" in chat.prompt()
    assert chat.reply(prefix="1. Apple")["content"].count("\n") == 0


def test_a_notepad_heals_the_word_at_the_cursor(talker):
    notepad = Chat(talker, kind="notepad", sampling=SENSIBLE)
    assert notepad.reply(before="Monday, Tuesday, Wed")["content"].startswith("nesday, Thursday")
