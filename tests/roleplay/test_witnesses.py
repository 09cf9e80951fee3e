"""What each character is given when some were away, joined late or were not whispered to."""

import json

from tests.support.client import Chat, new_id
from tests.support.scenes import Play, in_order, stock, unread
from tests.support.server import wait_for

CAST = ["Maren", "Odo", "Pip"]


def knowing(play, words):
    return [name for name, id in play.ids.items() if words in play.view(speaker=id)["text"]]


def test_a_whisper_is_given_to_its_hearer_alone_and_answered_in_a_whisper(house):
    lore = [{"keys": ["cellar"], "content": "It floods."}]
    play = Play(house.owner, CAST, order="fixed", lore=lore, note={"text": "Key: {{getvar::key}}."}, scan_depth=9)
    odo = play.ids["Odo"]
    (answer,) = play.answers("Try the cellar.{{setvar::key::brass}}", whisper=[odo])
    assert (answer["name"], set(answer["audience"]["whisper"])) == ("Odo", {odo, "@owner"})
    for secret in ("Sam: (whispering to Odo) Try the cellar.", "It floods.", "Key: brass"):
        assert knowing(play, secret) == ["Odo"]
    assert [play.view(speaker=each)["missed"] for each in (odo, play.ids["Pip"], "narrator", "player")] == [0, 2, 2, 0]

    (swipe,) = play.answers(replaces=answer["id"])
    assert swipe["audience"] == answer["audience"]
    turns = play.answers("Good evening.")
    assert [turn["audience"] for turn in turns] == [{}] * 3
    views = [play.view(message=turn["id"]) for turn in turns]
    assert ["cellar" in view["text"] for view in views] == [False, True, False]
    given = [(False, turn["usage"]["prompt_tokens"]) for turn in turns]
    assert [(view["changed"], view["tokens"]) for view in views] == given


def test_speaking_aloud_does_not_pass_on_the_lore_and_variables_that_a_whisper_set_off(house):
    lore = [{"keys": ["cellar"], "content": "It floods.{{setvar::key::brass}}", "sticky": 9}]
    play = Play(house.owner, CAST, order="manual", lore=lore, note={"text": "Key: {{getvar::key}}."})
    ben, odo = play.share(house.ben), play.ids["Odo"]
    play.add("Try the cellar.", whisper=[odo])
    aloud = play.reply(speaker=odo, whisper=[])
    for text in ("Good evening.", "And good night."):
        play.add(text)
    assert [knowing(play, secret) for secret in ("It floods.", "Key: brass")] == [["Odo"]] * 2
    assert [each.message(aloud["id"])["variables"] for each in (play, ben)] == [{"key": "brass"}, {}]


def test_one_who_was_away_does_not_set_the_others_counters_back(house):
    play = Play(house.owner, CAST, order="manual", note={"text": "Turn {{incvar::turn}}."})
    maren, odo, pip = play.ids.values()
    play.change(away=[odo])
    for speaker in (maren, pip):
        play.reply(speaker=speaker)
    play.change(away=[])
    play.reply(speaker=odo)
    assert [knowing(play, turn) for turn in ("Turn 2.", "Turn 3.")] == [["Odo"], ["Maren", "Pip"]]


def test_a_latecomer_has_the_variables_that_the_greeting_set_and_no_others(house):
    host, late = (
        house.owner.api.put(f"/characters/{new_id()}", {"name": name, "first_mes": "Hi.{{setvar::gold::12}}"})["id"]
        for name in ("Eel", "Otter")
    )
    chat, scene = Chat(house.owner), {"order": "manual", "note": {"text": "[{{getvar::gold}}, {{getvar::key}}]"}}
    chat.change(scene=scene | {"cast": [{"character": host}]})
    chat.add("Hello.{{setvar::key::brass}}")
    chat.change(scene=scene | {"cast": [{"character": host}, {"character": late}]})
    given = [chat.api.get(f"{chat.path}/prompt", speaker=each) for each in (host, late)]
    assert ("[12, brass]" in given[0]["text"], "[12, ]" in given[1]["text"], given[1]["missed"]) == (True, True, 2)


def test_the_model_chooses_only_among_those_who_heard(house):
    play = Play(house.owner, CAST, sampling={"temperature": 10, "seed": 1, "max_tokens": 1})
    hearers = [play.ids["Odo"], play.ids["Pip"]]
    play.add("Psst.", whisper=hearers)
    turns = play.answers(turns=4)
    assert {turn["name"] for turn in turns} == {"Odo", "Pip"}
    assert all(set(turn["audience"]["whisper"]) == {*hearers, "@owner"} for turn in turns)
    play.add("Psst.", whisper=hearers)
    assert play.answers(speaker=play.ids["Maren"])[0]["audience"] == {}
    play.add("Psst.", whisper=hearers)
    assert play.answers(speaker=play.ids["Odo"], whisper=[])[0]["audience"] == {}
    body = {"id": new_id(), "content": "Psst.", "whisper": ["nobody"]}
    assert play.api.call("POST", f"{play.path}/messages", body).status_code == 404


def test_one_who_is_away_neither_speaks_nor_hears_until_they_are_told(house):
    play = Play(house.owner, CAST, order="fixed")
    play.add("Before.")
    assert play.change(away=[play.ids["Odo"], "nobody"])["away"] == [play.ids["Odo"]]
    assert play.speakers("Meanwhile.") == ["Maren", "Pip"]
    play.add("Hush.", whisper=[play.ids["Pip"]])
    assert play.change(away=[])["absentees"] == [play.ids["Odo"]]
    assert play.speakers("After.") == CAST
    assert [knowing(play, each) for each in ("Before.", "Meanwhile.", "After.")] == [CAST, ["Maren", "Pip"], CAST]
    assert play.change(catch_up=play.ids["Odo"])["absentees"] == []
    assert [knowing(play, each) for each in ("Meanwhile.", "Hush.")] == [CAST, ["Pip"]]
    play.change(away=list(play.ids.values()))
    assert play.speakers("Anyone?") == []
    assert play.api.call("POST", f"{play.path}/replies", {"id": new_id()}).status_code == 409


def test_a_latecomer_knows_nothing_of_what_came_before(house):
    play = Play(house.owner, [{"name": "Maren", "first_mes": "Welcome."}], order="fixed")

    def cast(*names):
        play.ids |= {name: stock(house.owner, "characters", name=name) for name in names if name not in play.ids}
        play.rearrange(cast=[{"character": play.ids[name]} for name in names])

    cast("Maren", "Odo")
    play.answers("First.")
    cast("Maren", "Pip")
    play.answers("Second.")
    cast(*CAST)
    known = [knowing(play, each) for each in ("Welcome.", "First.", "Second.")]
    assert known == [["Maren", "Odo"], ["Maren", "Odo"], ["Maren", "Pip"]]
    cast("Quill")
    assert in_order(play.prompt(), "Welcome.", "First.", "Second.")


def test_an_audience_can_be_changed_and_lasts_through_edits_forks_and_exports(house):
    play = Play(house.owner, CAST)
    first = play.add("Oops.")
    play.api.patch(f"{play.path}/messages/{first}", {"audience": {"whisper": [play.ids["Pip"]]}})
    play.change(away=[play.ids["Maren"]])
    play.add("Later.")
    play.add("Mended.", replaces=first, keep_later=True)

    def check(person, id):
        play.api, play.path = person.api, f"/conversations/{id}"
        play.ids = {each["name"]: each["id"] for each in play.api.get(f"{play.path}/players") if each["name"] in CAST}
        assert [knowing(play, each) for each in ("Mended.", "Later.")] == [["Pip"], ["Odo", "Pip"]]
        assert (play.contents(), play.conversation()["away"]) == (["Mended.", "Later."], [play.ids["Maren"]])

    check(house.owner, play.id)
    check(
        house.owner, play.api.post(f"{play.path}/forks", {"id": new_id(), "message": play.messages()[-1]["id"]})["id"]
    )
    exported = json.dumps(play.api.get("/export", conversation=play.id))
    check(house.ann, house.ann.api.post("/import", data=exported)["imported"][0]["id"])  # where the cast has other ids


def test_each_view_keeps_its_own_window_and_cached_prefix(house):
    """Odo hears three times as much as the others, so his window steps long before theirs."""
    play, turns = Play(house.owner, CAST, order="fixed"), []
    for number in range(14):
        turns += play.answers(f"Secret {number}. " + "Keep it dark. " * 20, whisper=[play.ids["Odo"]])
        turns += play.answers(f"Round {number}. " + "Tell me more. " * 4)
    wait_for(lambda: not play.conversation()["replying"])
    assert (knowing(play, "Round 0."), knowing(play, "Secret 13.")) == (["Maren", "Pip"], ["Odo"])
    for name in CAST:
        own = [turn for turn in turns[4:] if turn["name"] == name]
        reused = 1 - sum(map(unread, own)) / sum(turn["usage"]["prompt_tokens"] for turn in own)
        print(f"{name}: {reused:.1%} reused; prefilled", [unread(turn) for turn in own])
        assert reused > 0.8
        assert len({turn["prompt"]["start"] for turn in own}) <= (5 if name == "Odo" else 1)


def test_a_view_stays_put_when_the_window_that_it_shared_steps_on(house):
    play = Play(house.owner, ["Odo", "Maren"], order="manual")

    def start(name, whisper):
        return play.reply(speaker=play.ids[name], whisper=whisper)["prompt"]["start"]

    for _ in range(24):
        play.add("Tell me more. " * 12)
    shared = start("Maren", [])
    whisper, own = [play.ids["Odo"]], shared
    while own == shared:
        play.add("Keep it dark. " * 12, whisper=whisper)
        own = start("Odo", whisper)
    assert 0 < shared == start("Maren", []) < own
