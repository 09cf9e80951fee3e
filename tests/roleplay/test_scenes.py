"""Scenes on the real server. The model is random, so whatever is orderly here is the server's doing."""

import itertools
import json
from contextlib import closing

import pytest

from fireside.chat.records import OWNER
from fireside.chat.store.database import Database
from fireside.chat.transfer.importing import import_file
from tests.support.client import ENDLESS, WORDS, Chat, new_id
from tests.support.history import exported
from tests.support.scenes import NAMES, Play, in_order, stock, unread
from tests.support.server import Server, wait_for
from tests.support.tiny import write_tiny_model

FORMATS = ["chatml", "mistral", "plain"]  # any order of roles; alternating roles and no system role; no template


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = write_tiny_model(tmp_path_factory.mktemp("models") / "tiny", context=4096)
    with Server(tmp_path_factory.mktemp("data"), model, "--threads", "1") as running:
        yield running
        assert "Traceback" not in running.output()


def test_a_card_is_honoured_and_its_greetings_are_swipes(server):
    card = {
        "name": "Annabel",
        "nickname": "Ann",
        "description": "{{char}} knows {{user}}. {{odd}}",
        "personality": "Bold",
        "scenario": "At sea",
        "system_prompt": "Be terse. {{original}}",
        "post_history_instructions": "End on a question.",
        "depth_prompt": {"text": "She is seasick.", "depth": 2},
        "mes_example": "<START>\n{{char}}: Ahoy",
        "first_mes": "Hello, {{user}}.{{comment: Wave!}}",
        "alternate_greetings": ["Go away."],
        "group_only_greetings": ["Hello, all."],
        "creator_notes": "Secret",
    }
    play = Play(server, [card], note={"text": "Night falls.", "depth": 1})
    (greeting,) = play.messages()
    assert (greeting["name"], greeting["content"]) == ("Ann", "Hello, Sam.{{comment: Wave!}}")
    assert [play.message(id)["content"] for id in greeting["siblings"][1:]] == ["Go away."]
    play.add("Hi, {{char}}.")
    text = play.prompt()
    opening = "Be terse. This is a roleplay", "Ann knows Sam. {{odd}}", "Bold", "Sam mends pots.", "At sea", "Ann: Ahoy"
    assert in_order(text, *opening, "seasick", "Ann: Hello, Sam.<", "Night falls.", "Sam: Hi, Ann.", "on a question")
    assert "Secret" not in text
    assert play.speakers("Well?") == ["Ann"]
    assert in_order(play.prompt(), "Sam: Hi, Ann.", "seasick", "Sam: Well?")


@pytest.mark.parametrize("prompt_format", FORMATS)
def test_the_model_chooses_among_the_names_and_a_change_of_speaker_reads_only_the_new_turn(server, prompt_format):
    play = Play(server, prompt_format=prompt_format, sampling={"temperature": 10, "seed": 1})
    turns = play.answers(turns=18)
    assert (len(turns), {turn["name"]: turn["speaker"] for turn in turns}) == (18, play.ids)
    assert all(before["name"] != turn["name"] for before, turn in itertools.pairwise(turns))
    for before, turn in itertools.pairwise(turns):
        added = turn["usage"]["prompt_tokens"] - before["usage"]["prompt_tokens"] - before["usage"]["reply_tokens"]
        assert unread(turn) <= added + 10  # the name is read twice if the model spelled it with other tokens


def test_the_model_may_hand_the_turn_back(server):
    play = Play(server, sampling={"temperature": 10, "max_tokens": 1})
    rounds = (play.speakers("Go on.") for _ in range(40))
    assert any(len(names) == 1 for names in rounds)
    assert any(len(names) > 1 for names in rounds)
    assert {turn["name"] for turn in play.messages() if turn["role"] == "assistant"} <= set(NAMES)


@pytest.mark.parametrize("prompt_format", FORMATS)
def test_forty_turns_with_changing_speakers_and_lore_reuse_nine_tenths(server, prompt_format):
    topics = ["moon", "mill", "wolf", "bell"]
    lore = [{"keys": [topic], "content": f"The {topic} is older than the village."} for topic in topics]
    cards = [
        {"name": name, "description": "Born at {{time}}, aged {{roll:90}}. " + "A sailor. " * 30} for name in NAMES
    ]
    play = Play(server, cards, prompt_format=prompt_format, lore=lore, order="mention", note={"text": "{{roll:9}}"})
    turns, fired = [], set()
    for number in range(20):
        asked = f"{NAMES[number % 3]} and {NAMES[(number + 1) % 3]}, what of the {topics[number % 4]}? "
        play.add(asked + "Tell me more. " * 9)
        fired |= {each["title"] for each in play.view()["lore"]}
        turns += play.answers()
    assert (len(turns), fired) == (40, set(topics))
    assert play.conversation()["memory"]["start"], "the window has stepped"
    assert all(f"## {name}" in play.prompt() for name in NAMES)
    reused = 1 - sum(map(unread, turns)) / sum(turn["usage"]["prompt_tokens"] for turn in turns)
    print(f"{prompt_format}: {reused:.1%} reused")
    assert reused > 0.9


def test_the_other_orders_and_muting(server):
    play = Play(server, order="fixed")
    assert play.speakers("Hello.") == NAMES
    play.mute("Anna")
    assert play.speakers(turns=3) == ["Ann", "美咲", "Ann"]
    assert play.speakers(speaker=play.ids["Anna"]) == ["Anna"]
    play.mute()
    play.rearrange(order="mention")
    assert play.speakers("美咲さん? And you, anna? Not the annals.") == ["美咲", "Anna"]
    assert len(play.speakers("Anyone?")) == 1
    play.rearrange(order="manual")
    assert play.speakers("Ann?") == []
    play.mute(*NAMES)
    assert server.api.call("POST", f"{play.path}/replies", {"id": new_id()}).status_code == 409


def test_speaking_as_others_and_having_ones_turn_written(server):
    play = Play(server, prompt_format="plain")
    play.add("Aye.", speaker=play.ids["Ann"])
    play.add("Rain falls.", speaker="narrator")
    play.add("Hm.")
    assert play.view(speaker=play.ids["Anna"])["text"].endswith("\nAnn: Aye.\nNarrator: Rain falls.\nSam: Hm.\nAnna:")
    (mine,) = play.answers(speaker="player")
    (swipe,) = play.answers(replaces=mine["id"])
    assert (swipe["role"], swipe["name"], len(swipe["siblings"])) == ("user", "Sam", 2)
    assert swipe["content"]
    assert server.api.call("POST", f"{play.path}/replies", {"id": new_id(), "speaker": "nobody"}).status_code == 404


def test_a_character_stops_before_anothers_lines(server):
    letters = {str(3 + index): 100 for index in range(256) if index in (ord("X") - 33, ord(":") - 33, 198)}
    sampling = {"logit_bias": letters, "temperature": 3, "top_p": 1, "max_tokens": 900}
    play = Play(server, ["Ann", "X"], sampling=sampling)
    for _ in range(5):
        (turn,) = play.answers(speaker=play.ids["Ann"])
        assert (turn["status"], set(turn["content"]) - set("X:\n")) == ("done", set())
        assert "\nX:" not in turn["content"]


def test_a_run_ends_at_a_stop(server):
    play = Play(server, sampling=ENDLESS)
    server.api.post(f"{play.path}/replies", {"id": new_id(), "turns": 100})
    wait_for(lambda: play.contents()[0])
    play.stop()
    assert ([turn["status"] for turn in play.messages()], play.conversation()["replying"]) == (["stopped"], False)


def test_lore_is_explained_and_placed_near_the_end_or_as_its_file_asks(server):
    lore = [
        {"title": "Sky", "constant": True, "content": "Two suns."},
        {"keys": ["moon"], "content": "It is cheese.", "position": "after_character", "sticky": 3},
        {"keys": ["moon"], "content": "Never.", "probability": 0},
    ]
    play = Play(server, ["Ann"], lore=lore, scan_depth=1)
    play.answers("Look up.")
    play.add("The moon!")
    assert in_order(play.prompt(), "Two suns.", "Ann sails.", "Look up.", "It is cheese.", "The moon!")
    assert [(each["used"], each["placed"], each["why"]) for each in play.view()["lore"]] == [
        (True, "before the character", "It is constant"),
        (True, "near the end", 'The key "moon" is in a recent message'),
        (False, "near the end", 'The key "moon" is in a recent message, but its chance of 0% did not come up'),
    ]
    play.answers()
    play.rearrange(lore_placement="file")
    assert in_order(play.prompt(), "Two suns.", "Ann sails.", "It is cheese.", "Look up.")
    assert play.view()["lore"][1]["why"] == "It is sticky, and was set off earlier"


def test_lore_that_asks_for_a_depth_gets_it_by_default(server):
    play = Play(server, ["Ann"], lore=[{"constant": True, "content": "Two suns.", "position": "depth", "depth": 2}])
    for text in ("One.", "Two.", "Three."):
        play.add(text)
    assert in_order(play.prompt(), "Sam: One.", "Two suns.", "Sam: Two.")
    assert play.view()["lore"][0]["placed"] == "at depth 2"


def test_the_players_lore_lasts_the_round_and_each_reply_shows_what_it_was_given(server):
    cards = [{"name": name, "post_history_instructions": f"Rule of {name} at {{{{roll:999}}}}."} for name in NAMES]
    play = Play(server, cards, order="fixed", lore=[{"keys": ["moon"], "content": "It is cheese.", "cooldown": 9}])
    assert (play.view()["speaker"], "Rule of Ann " in play.prompt()) == (play.ids["Ann"], True)
    turns, later = play.answers("The moon!"), play.answers("The moon?")
    for turn in turns:
        view = play.view(message=turn["id"])
        assert (view["changed"], view["tokens"]) == (False, turn["usage"]["prompt_tokens"])
        assert in_order(view["text"], "It is cheese.", f"Rule of {turn['name']} ")
        assert view["text"].endswith(f"{turn['name']}:")
    assert "It is cheese." not in play.view(message=later[0]["id"])["text"]
    play.rearrange(scenario="A barn")
    assert play.view(message=turns[0]["id"])["changed"]


def test_a_past_reply_of_a_plain_chat_shows_the_window_that_it_had(server):
    chat = Chat(server, sampling=WORDS)
    first = chat.ask("Early. " * 200)
    for _ in range(3):
        last = chat.ask("Later. " * 200)
    views = [server.api.get(f"{chat.path}/prompt", message=each["id"]) for each in (first, last)]
    assert [(view["changed"], "Early." in view["text"]) for view in views] == [(False, True), (False, False)]


def test_a_greetings_variables_follow_its_swipe_and_its_words_the_persona(server):
    card = {
        "name": "Ann",
        "first_mes": "{{setvar::sea::calm}}Hi, {{user}}.",
        "alternate_greetings": ["{{setvar::sea::wild}}Hold on, {{user}}."],
        "post_history_instructions": "The sea is {{getvar::sea}}.",
    }
    play = Play(server, [card])
    first, second = play.messages()[0]["siblings"]
    assert "The sea is calm." in play.prompt()
    play.change(select=second)
    assert "The sea is wild." in play.prompt()
    play.change(persona=None)
    play.add("Why?")
    play.change(persona=stock(server, "personas", name="Kim"))
    assert [play.message(id)["content"] for id in (first, second)] == ["Hi, Kim.", "Hold on, Kim."]
    play.change(persona=stock(server, "personas", name="Lee"))  # the story has gone on under Kim
    assert in_order(play.prompt(), "Hold on, Kim.", "The sea is wild.")


def test_a_note_that_quotes_the_latest_messages_leaves_out_their_comments(server):
    note = {"text": "{{lastCharMessage}}|{{lastUserMessage}}|{{lastMessage}}|"}
    play = Play(server, [{"name": "Ann", "first_mes": "Hi.{{comment: She lies.}}"}], note=note)
    play.add("Ho.{{comment: So do I.}}")
    assert "Hi.|Ho.|Ho.|" in play.prompt()


def test_lore_works_in_an_ordinary_chat(server):
    play = Play(server, [], lore=[{"keys": ["moon"], "content": "It is cheese."}])
    play.add("The moon?")
    assert play.prompt().endswith(
        "It is cheese.<|im_end|>\n<|im_start|>user\nThe moon?<|im_end|>\n<|im_start|>assistant\n"
    )
    assert play.speakers() == [None]


def test_macros_do_not_change_the_past_even_in_a_fork(server):
    play = Play(server, [{"name": "Ann", "description": "{{roll:999999}} {{isotime}} {{setvar::gold::5}}"}])
    play.add("{{roll:999999}} {{getvar::gold}}{{setvar::gold::6}}")
    past = play.prompt().removesuffix("<|im_start|>assistant\n")
    last = play.add("{{getvar::gold}}")
    assert [text[-1] for text in play.contents()] == ["5", "6"]
    fork = server.api.post(f"{play.path}/forks", {"id": new_id(), "message": last})
    assert server.api.get(f"/conversations/{fork['id']}/prompt")["text"] == play.prompt()
    assert play.prompt().startswith(past)


def test_a_deleted_character_leaves_its_scenes_but_not_the_story(server):
    play = Play(server)
    play.answers(speaker=play.ids["Ann"])
    server.api.delete(f"/characters/{play.ids['Ann']}")
    assert [each["name"] for each in server.api.get(f"{play.path}/players")] == ["Anna", "美咲", "Sam"]
    assert ("## Ann\n" in play.prompt(), "\nAnn:" in play.prompt()) == (False, True)
    for cast, status in (([play.ids["Ann"]], 404), ([play.ids["Anna"]] * 2, 400), (map(str, range(17)), 400)):
        scene = {"cast": [{"character": id} for id in cast]}
        assert server.api.call("PATCH", play.path, {"scene": scene}).status_code == status


def test_the_starter_scene_plays_and_moves_whole_to_another_data_folder(server, tmp_path):
    id = server.api.post("/starter", {"id": new_id()})["id"]
    server.api.post("/starter", {"id": new_id()})
    cast = server.api.get("/characters", tag="starter")
    assert [item["name"] for item in cast] == ["Maren", "Odo", "Pip"]
    for player in (cast[0], server.api.get(f"/conversations/{id}/players")[0]):
        portrait = server.api.call("GET", player["portrait"].removeprefix("/api"))
        assert (portrait.content[8:12], "no-store" in portrait.headers["Cache-Control"]) == (b"WEBP", False)
    assert "fallen star" in server.api.get(f"/conversations/{id}/prompt")["text"]
    assert server.api.post("/tokens", {"texts": ["", "xyz"]}) == {"tokens": [0, 3]}

    written = server.api.call("GET", "/export", params={"conversation": id}).content
    with closing(Database(tmp_path)) as database:
        import_file(database, OWNER, "all.json", written)
        assert json.loads(exported(database, "json", id).data) == json.loads(written)
    assert [len(json.loads(written)[collection]) for collection in ("characters", "lorebooks")] == [3, 1]


@pytest.mark.parametrize("cleared", ["scene", "persona"])
def test_the_context_meter_follows_what_is_cleared(server, cleared):
    play = Play(server, ["Ann"])
    before = wait_for(lambda: play.conversation()["memory"]["tokens"])
    play.change(**{cleared: None})
    wait_for(lambda: play.conversation()["memory"]["tokens"] < before)
