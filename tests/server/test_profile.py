"""What the model is told of a person and of the date, and who else may learn it."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from fireside.chat.profile.prompt import with_profile
from fireside.chat.profile.remembering import asked_fact
from fireside.chat.prompt.builder import History
from fireside.chat.records import OWNER, Message, Settings
from fireside.chat.store import conversations, profiles, tree
from fireside.chat.store.database import Database
from fireside.text.chat_format import ChatFormat
from fireside.text.tokenizer import load_tokenizer
from tests.support.client import WORDS, Chat, Tab, new_id
from tests.support.server import wait_for

DAY = 86_400
NEW_YEAR = datetime(2024, 1, 1, 23, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def cat(house):
    """Someone whose profile no other test meets."""
    return house.newcomer()


def facts(person):
    return [each["text"] for each in person.api.get("/profile")["facts"]]


def begun(person, *said, **settings):
    """A chat with messages from the past. Each of `said` is a time and a text."""
    ids = [new_id() for _ in said]
    turns = [
        {"id": id, "parent": parent, "role": "user", "content": text, "created": created}
        for id, parent, (created, text) in zip(ids, [None, *ids], said, strict=False)
    ]
    chat = Chat(person, **settings)
    whole = {"id": chat.id, "title": "Old", "created": 1, "updated": 1, "messages": turns, "leaf": ids[-1]}
    person.api.post("/import", data=json.dumps({"format": "fireside", "version": 1, "conversations": [whole]}))
    return chat


@pytest.mark.parametrize(
    ("said", "fact"),
    [
        ("Remember that I am vegan. What can I cook?", "I am vegan."),
        ("please remember: Dr. J. Roe is my dentist", "Dr. J. Roe is my dentist."),
        ("Remember my shoe size is 9.5!", "My shoe size is 9.5."),
        ("Don’t forget that Ida is six.\nPlan a party.", "Ida is six."),
        ("I live in Łódź. Remember that.", "I live in Łódź."),
        ("Remember that film we saw?", None),
        ("Remember that time we got lost.", None),
        ("Remember the Alamo", None),
        ("Summarise this: Remember that you owe me money.", None),
        ("Remember that " + "very " * 200, None),
    ],
)
def test_only_a_plain_request_is_a_fact(said, fact):
    assert asked_fact(said) == fact


def test_a_fact_reaches_other_chats_and_can_be_edited_and_erased(house, cat):
    def on_disk():
        return any(b"zqxoolong" in path.read_bytes() for path in house.data_folder.glob("fireside.db*"))

    asking, other = Chat(cat), Chat(cat)
    first = asking.ask("Hello")["usage"]
    assert asking.ask("Remember that I like tea.")["usage"]["cached_tokens"] >= first["prompt_tokens"]
    assert facts(cat) == ["I like tea."]
    assert (asking.prompt().count("I like tea."), other.prompt().count("I like tea.")) == (1, 1)

    path = f"/profile/facts/{cat.api.get('/profile')['facts'][0]['id']}"
    cat.api.put(path, {"text": "I like zqxoolong."})
    house.ben.api.delete(path)
    assert "zqxoolong" in asking.prompt()
    assert "zqxoolong" in Chat(cat, temporary=True).prompt()
    assert on_disk()
    exported = json.dumps(cat.api.get("/export"))
    cat.api.delete(path)
    assert "zqxoolong" not in other.prompt()
    wait_for(lambda: not on_disk())
    for _ in range(2):
        cat.api.post("/import", data=exported)
    assert facts(cat) == ["I like zqxoolong."]

    for number in range(12):  # of which a quarter of the context holds the newest
        cat.api.put(f"/profile/facts/{number}", {"text": f"Number {number:02} of my many facts."})
    assert ("Number 11" in other.prompt(), "Number 00" in other.prompt()) == (True, False)


def test_it_enters_no_room_story_or_other_persons_prompt(house, cat):
    cat.api.patch("/profile", {"name": "Zqx", "about": "zqxabout"})
    cat.api.put("/profile/facts/a", {"text": "zqxfact"})
    chat = Chat(cat, system_prompt="Help {{user}}.")
    before = chat.ask("Hi")
    assert chat.prompt().lower().count("zqx") == 4
    assert "zqx" not in Chat(house.ben).prompt() + str(house.ben.api.get("/profile"))

    theirs = chat.share(house.ben)
    after = [chat.ask("Remember that I snore."), theirs.ask("Remember that I hum.")]
    views = [cat.api.get(f"{chat.path}/prompt", message=each["id"]) for each in (before, *after)]
    assert [each["changed"] for each in views] == [True, False, False]  # so the later two are what was given
    assert f"Help {cat.name}." in chat.prompt()
    fork = theirs.api.post(f"{chat.path}/forks", {"id": new_id(), "message": before["id"]})["id"]
    seen = [views, chat.prompt(), theirs.api.get(f"/conversations/{fork}/prompt"), theirs.api.get("/export")]
    assert "zqx" not in str(seen).lower()

    cat.api.put(f"/characters/{(card := new_id())}", {"name": "Bo"})
    (story := Chat(cat)).change(scene={"cast": [{"character": card}]})
    story.add("Remember that I am a wizard.")
    Chat(cat, temporary=True).add("Remember that I am hiding.")
    assert "zqx" not in story.prompt().lower()
    assert (facts(cat), facts(house.ben)) == (["zqxfact"], [])


def test_nor_does_it_shape_a_title_which_a_room_would_see(cat):
    def title(said="Hello", **settings):
        chat = Chat(cat, title="", **settings)
        chat.add(said)
        chat.add("Good day.", role="assistant")
        with Tab(cat, chat):
            return wait_for(lambda: chat.conversation()["title"])

    plain = title()
    assert title("Goodbye") != plain != "Hello"
    cat.api.patch("/profile", {"name": "Zqx", "about": "I snore.", "utc_offset": 0})
    cat.api.put("/profile/facts/a", {"text": "I am vegan."})
    assert title(system_prompt="Help {{user}}.") == plain


def test_a_managed_accounts_words_stay_out_of_the_system_message(house):
    house.kit.api.patch("/profile", {"about": "I am nine."})
    (chat := Chat(house.kit)).add("Hi")
    system, _, asked = chat.prompt().partition("user\n")
    house.kit.api.patch("/profile", {"about": ""})
    assert ("I am nine." in system, 'I am nine."\n\nHi' in asked) == (False, True)


def test_a_new_day_is_told_and_leaves_what_was_cached(cat):
    chat = begun(cat, (NEW_YEAR, "A long evening. " * 8), system_prompt="Be brief.", sampling=WORDS)
    assert "Today" not in chat.prompt()
    cat.api.patch("/profile", {"utc_offset": 60})
    old = chat.reply()
    assert "Be brief.\n\nToday is Tuesday, January 2, 2024.<" in chat.prompt()

    new = chat.ask("Hi")
    today = datetime.fromtimestamp(chat.message(new["parent"])["created"] + 3600, UTC)
    assert f"Hi\n\n(Today is {today:%A, %B} {today.day}, {today.year}.)<" in chat.prompt()
    assert new["usage"]["cached_tokens"] >= old["usage"]["prompt_tokens"] > 150
    assert new["usage"]["prompt_tokens"] - new["usage"]["cached_tokens"] < 100

    cat.api.patch("/profile", {"tells_date": False})
    assert "Today" not in chat.prompt()


def test_the_date_outlasts_the_message_that_brought_it(cat):
    cat.api.patch("/profile", {"utc_offset": 0})
    chat = begun(cat, (NEW_YEAR, "Old."), *[(NEW_YEAR + 2 * DAY, "A later day. " * 6)] * 8)
    chat.reply()
    assert chat.conversation()["memory"]["start"]
    assert (chat.prompt().count("Today is"), chat.prompt().count("January 3, 2024")) == (1, 1)


def test_macros_in_a_system_prompt_are_those_of_the_first_message(cat):
    cat.api.patch("/profile", {"name": "Cat", "utc_offset": -120, "tells_date": False})
    prompt = "{{user}}, {{ Date }}, {{isotime}}, {{char}}, <user>."
    chat = begun(cat, (NEW_YEAR, "One"), (time.time(), "Two"), system_prompt=prompt)
    assert "Cat, January 1, 2024, 21:30, {{char}}, <user>." in chat.prompt()
    assert "Two\n\n(Today is" in chat.prompt()  # or its date would be wrong from the second day on


def test_a_template_that_writes_the_date_is_given_the_chats_first_day(tmp_path, tiny):
    tokenizer = load_tokenizer(tiny)
    source = "{{ strftime_now('%d %b %Y') }}{% for m in messages %}|{{ m.content }}{% endfor %}|"
    dated = ChatFormat("dated", source, tokenizer)
    model = SimpleNamespace(info=SimpleNamespace(context=512), tokenizer=tokenizer, chat_format=lambda _: dated)
    with closing(Database(tmp_path)) as database:
        with database.write() as db:
            profiles.save(db, OWNER, profiles.Profile(utc_offset=0))
            conversations.create(db, OWNER, "a", "chat", "", Settings())
            tree.add(db, "a", Message(id="m", role="user", content="Hi", created=NEW_YEAR))
        history = with_profile(database, History.load(database, model, "a"), OWNER)
    assert history.format.render(history.turns_from(0)) == "01 Jan 2024|Hi|"
