"""Presets, scripts, variables, filters and talkativeness, on the real server with a random model."""

import json
from itertools import pairwise

import pytest

from tests.roleplay.test_scenes import Play, in_order, server  # noqa: F401  (a fixture)
from tests.sillytavern.files import CHAT_COMPLETION, CONTEXT, INSTRUCT, SAMPLER, SYSTEM_PROMPT, script

ANN = {
    "name": "Ann",
    "description": "{{char}} sails.",
    "personality": "bold",
    "mes_example": "<START>\n{{char}}: Ahoy",
    "first_mes": "Hello.",
}
TIDES = [{"content": "Tides turn.", "constant": True}]


@pytest.fixture
def play(server):  # noqa: F811
    yield lambda *cards, **options: Play(server, cards, **options)
    server.api.put("/scripts", {"scripts": []})


def bring(scene, document):
    return scene.api.post("/import?name=Mine.json", data=json.dumps(document).encode())


def use(scene, document, kind, *fields):
    bring(scene, document)
    (preset,) = (each for each in scene.api.get("/presets") if each["kind"] == kind)
    scene.configure(**{name: preset["settings"][name] for name in fields})


def shown(scene, text, **fields):
    return scene.api.post(f"{scene.path}/display", {"texts": [{"text": text, "source": "character", **fields}]})


def test_instruct_context_system_prompt_and_samplers_shape_a_reply(play):
    scene = play(ANN | {"post_history_instructions": "{{original}} Briefly."}, lore=TIDES)
    use(scene, INSTRUCT, "instruct", "instruct")
    use(scene, CONTEXT, "context", "layout")
    use(scene, SYSTEM_PROMPT, "system_prompt", "system_prompt", "post_history")
    scene.configure(sampling={"logit_bias": {}})
    use(scene, SAMPLER | {"dry_multiplier": 0}, "sampler", "sampling")
    (reply,) = scene.answers("Sail on.")
    past = scene.view(message=reply["id"])
    assert (past["changed"], past["text"].removeprefix("<s>")) == (
        False,
        "### Story:\nSing as Ann.\nWorld: Tides turn.\nAnn is bold\nAnn sails.\nSam mends pots.\n\n"
        "### Player:\n~~~\nAnn: Ahoy\n\n### Teller:\nHello.\n\n### Player:\nSail on.\n\n"
        "### Aside:\nRhyme. Briefly.\n\n### Teller (as Ann, never Sam):\n",
    )
    tokens = scene.api.get(f"{scene.path}/messages/{reply['id']}/tokens")
    assert [each["id"] for each in tokens] == [270] * 3


def test_an_instruct_template_fills_in_before_a_greeting_and_serves_a_plain_chat(play):
    scene = play(ANN | {"mes_example": ""})
    use(scene, INSTRUCT, "instruct", "instruct")
    use(scene, CONTEXT, "context", "layout")
    assert "### Player:\nBegin.\n\n### Teller:\nHello." in scene.prompt()
    scene.change(scene=None)
    scene.add("Hi")
    assert scene.prompt().endswith("### Player:\nHi\n\n### Teller (as Assistant, never User):\n")


def test_a_chat_completion_preset_orders_the_prompt(play):
    scene = play(ANN, lore=TIDES, prompt_format="chatml")
    use(scene, CHAT_COMPLETION, "chat_completion", "layout", "system_prompt", "post_history")
    scene.add("A gull!{{setvar::style::stale}}")
    turns = scene.view(speaker=scene.ids["Ann"])["text"].split("<|im_start|>")[1:]
    assert [each.removesuffix("<|im_end|>\n") for each in turns] == [
        "system\nWrite purple prose.\n\n<mood>bold</mood>\n\n<lore>Tides turn.</lore>\n\nAnn sails.",
        "user\n[Sample]\nAnn: Ahoy\n\n[New]",
        "assistant\nAnn: Hello.",
        "user\nMind the tide.{{banned::x}}",
        "user\nSam: A tern!",
        "assistant\nReady.",
        "system\nStay Ann.",
        "assistant\nAnn:",
    ]
    assert "[Be Sam.]" in scene.view(speaker="player")["text"]


def test_in_a_group_a_layout_is_the_same_for_every_speaker_up_to_the_end(play):
    scene = play(ANN, "Bo", prompt_format="chatml")
    use(scene, CHAT_COMPLETION, "chat_completion", "layout", "system_prompt", "post_history")
    scene.add("Hi all.")
    anns, bos = (scene.view(speaker=id)["text"] for id in scene.ids.values())
    assert anns.startswith(shared := bos.partition("[Only")[0])
    assert in_order(shared, "Ann sails.", "Bo sails.", "[New, with Ann, Bo]", "Sam: Hi all.")
    assert in_order(bos, "[Only Bo.]", "Ready.", "Stay Bo.")


def test_scripts_act_on_the_prompt_or_the_display_and_never_on_what_is_stored(play):
    box = {"find": r"/\[hp (\d+)\]/", "replacement": "<b>{{char}} $1 {{description}}</b>"}
    lore = [{"content": "A krakken!", "keys": ["squid"]}]
    scene = play(ANN | {"first_mes": "Hi. [hp 3]", "scripts": [box]}, lore=lore)
    bring(scene, [script(r"/ ?\[hp \d+\]/", "", promptOnly=True), script("fish", "squid", placement=[1])])
    bring(scene, script("kk", "k", placement=[5], promptOnly=True))
    scene.add("A fish?")
    assert in_order(text := scene.prompt(), "Ann: Hi.", "A kraken!", "Sam: A squid?")
    assert ("hp" in text, scene.contents()) == (False, ["Hi. [hp 3]", "A fish?"])
    assert shown(scene, "Hi. [hp 3]") == {"texts": ["Hi. <b>Ann 3 {{description}}</b>"], "depths": [], "problems": []}
    scene.change(scene=None)
    assert shown(scene, "[hp 3]") == {"texts": ["[hp 3]"], "depths": None, "problems": []}


def test_messages_pass_a_deep_limit_in_steps_so_that_most_turns_keep_the_prefix(play):
    scene = play(ANN, prompt_format="plain")
    bring(scene, script("/long .*/", "short", placement=[1], promptOnly=True, minDepth=8))
    prompts = []
    for number in range(24):
        scene.add(f"long {number}")
        prompts.append(scene.prompt())
    assert [prompt.count("long ") for prompt in prompts[11:]] == [8, 9, 10, 11] * 3 + [8]
    assert sum(not later.startswith(earlier) for earlier, later in pairwise(prompts)) == 4


def test_a_counter_in_a_note_goes_on_with_each_reply_and_not_with_a_swipe(play):
    scene = play(ANN, note={"text": "Turn {{incvar::turn}}.{{if {{.turn > 1}}}}Hurry.{{/if}}"})
    (first,), (second,) = scene.answers("One."), scene.answers("Two.")
    (swipe,) = scene.answers(replaces=second["id"])
    assert [each["variables"] for each in (first, second, swipe)] == [{"turn": "1"}, {"turn": "2"}, {"turn": "2"}]
    past = scene.view(message=swipe["id"])
    assert ("Turn 2.Hurry." in past["text"], past["changed"]) == (True, False)
    scene.add("{{.turn += 10}}Three.")
    assert "Turn 13." in scene.prompt()


def test_filtered_lore_is_for_one_speaker_and_stays_out_of_a_groups_cached_prefix(play):
    lore = [
        TIDES[0] | {"characters": ["default_Ann"]},
        {"content": "Sails tear.", "keys": ["bold"], "in_personality": True},
    ]
    scene = play(ANN, "Bo", lore=lore)
    scene.add("Hi all.")
    anns, bos = (scene.view(speaker=id) for id in scene.ids.values())
    assert [(each["why"], each["placed"]) for each in anns["lore"]] == [
        ("It is constant", "near the end"),
        ('The key "bold" is in a personality', "near the end"),
    ]
    assert [each["why"] for each in bos["lore"]] == ["It is constant, but its filter keeps it for other characters"]
    assert "Tides" not in bos["text"]
    assert play(ANN, lore=lore).view()["lore"][0]["placed"] == "before the character"


def test_the_silent_speak_when_named_and_the_talkative_in_every_round(play):
    scene = play(
        "Ann", {"name": "Mute", "talkativeness": 0}, {"name": "Loud", "talkativeness": 1}, sampling={"max_tokens": 1}
    )
    rounds = [scene.speakers("Well?") for _ in range(6)]
    assert all("Loud" in each and "Mute" not in each for each in rounds)
    scene.rearrange(order="mention")
    assert scene.speakers("Mute?") == ["Mute"]
